"""A patient's loss at every candidate margin."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

MARGINS = np.sinh(np.linspace(-7.5, 10.0, 2048))
"""The candidates, −904 to 11,013 in steps of about 1%. Losses are exact at each of them, so the
grid costs up to one step of length and nothing of a guarantee."""

OVERALL = -1
"""Stands for all pixels, where a group is expected."""


def compute_miss_curve(scores: NDArray, offset: float = 0.0) -> NDArray:
    """The share of `scores` above each of `MARGINS + offset`."""
    covered = np.searchsorted(np.sort(scores), MARGINS + offset, side="right")
    return (scores.size - covered) / scores.size


def compute_group_curves(
    scores: NDArray, groups: NDArray, offsets: Mapping[int, float]
) -> dict[int, NDArray]:
    """One slice's miss curves, for each group that it has and `OVERALL`."""
    areas = np.bincount(groups)
    curves = {
        group: compute_miss_curve(scores[groups == group], offsets.get(group, 0.0))
        for group in np.flatnonzero(areas).tolist()
    }
    missed = sum(curve * areas[group] for group, curve in curves.items())
    return {**curves, OVERALL: np.asarray(missed) / scores.size}


def average_by_key[Key: Hashable](items: Iterable[Mapping[Key, NDArray]]) -> dict[Key, NDArray]:
    """For each key, the mean over the items that have it: over slices, or over patients."""
    totals: dict[Key, NDArray] = {}
    counts: dict[Key, int] = defaultdict(int)
    for item in items:
        for key, value in item.items():
            totals[key] = totals.get(key, 0) + value
            counts[key] += 1
    return {key: total / counts[key] for key, total in totals.items()}
