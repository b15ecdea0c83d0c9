"""Groups of pixels that share a margin. None is read from the slice's own truth."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ..errors import UserError

TISSUES = ("lung or gas", "fat", "soft tissue", "bone or contrast")
TISSUE_EDGES_HU = (-300.0, -30.0, 200.0)


def classify_tissues(mean_hu: NDArray) -> NDArray:
    """Indices into `TISSUES`, from the posterior mean."""
    return np.digitize(mean_hu, TISSUE_EDGES_HU).astype(np.uint8)


def format_group_name(grouping: str, group: int) -> str:
    if grouping == "tissue":
        return TISSUES[group]
    return f"label {group}" if grouping == "labels" else f"pixel group {group}"


def require_shape(shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if shape != expected:
        raise UserError(
            f"Groups by pixel need slices of one shape; got {expected} and {shape}. "
            "Group by tissue instead."
        )


def assign_pixel_groups(slices: Iterable[tuple[NDArray, NDArray]], count: int) -> NDArray:
    """Splits positions into at most `count` groups, by quantiles of how often they are missed.

    Each slice is a mask and, for the pixels in it, whether they were missed. Positions that
    no mask holds join the group of the average rate.
    """
    sums = None
    for mask, missed in slices:
        sums = np.zeros((2, *mask.shape)) if sums is None else sums
        require_shape(mask.shape, sums.shape[1:])
        sums[0][mask] += missed
        sums[1] += mask
    if sums is None:
        raise UserError("The patients set apart have no body pixels. Check the masks.")
    misses, visits = sums
    rates = np.where(visits > 0, misses / np.maximum(visits, 1), misses.sum() / visits.sum())
    edges = np.unique(np.quantile(rates[visits > 0], np.arange(1, count) / count))
    return np.searchsorted(edges, rates).astype(np.uint8)
