"""Selection of a subset by index."""


def select_evenly_spaced_indices(length: int, count: int) -> list[int]:
    """Returns the middle index of each of `count` equal parts of `range(length)`."""
    return [(2 * part + 1) * length // (2 * count) for part in range(count)]
