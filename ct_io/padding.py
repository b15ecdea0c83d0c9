"""Finding the fill that scanners put outside the field of view."""

import numpy as np

from ..units import AIR_HU

# Ten voxels in a triangle: too many for noise to make equal, and outside any inscribed circle.
_CORNER = np.nonzero(np.add.outer(np.arange(4), np.arange(4)) < 4)
_TOP_OF_SCALE_HU = 3071


def find_padding(image: np.ndarray, tagged: np.ndarray | None = None) -> np.ndarray:
    """Marks the voxels of one slice that are outside the field of view.

    They hold the value that the header names (`tagged` marks those), or a constant below
    -1024 HU that spreads from a corner. A named value that air or tissue can take too, as
    when it is the scanner's floor, also counts only where it spreads from a corner.
    """
    padding = np.zeros(image.shape, bool)
    fills = {c[0] for c in _list_corners(image) if -np.inf < c.min() == c.max() < AIR_HU}
    candidates = [image == value for value in fills]
    if tagged is not None:
        padding = tagged & ((image < AIR_HU) | (image >= _TOP_OF_SCALE_HU))
        candidates.append(tagged)
    for mask in candidates:
        if (mask & ~padding).any() and any(corner.all() for corner in _list_corners(mask)):
            padding |= _reaching_the_edge(mask)
    return padding


def _list_corners(image: np.ndarray) -> list[np.ndarray]:
    if min(image.shape) < 4:
        return []
    return [image[::down, ::right][_CORNER] for down in (1, -1) for right in (1, -1)]


def _reaching_the_edge(mask: np.ndarray) -> np.ndarray:
    from scipy import ndimage  # Slow to import, and most scans have no fill.

    regions, count = ndimage.label(mask)
    reaches = np.zeros(count + 1, bool)
    reaches[regions[[0, -1]]] = reaches[regions[:, [0, -1]]] = True
    return reaches[regions] & mask
