"""Families of intervals around an ensemble, each widened by one margin."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from ..errors import UserError

MIN_STD_HU = 0.5
"""Spreads count as at least this, so that a margin can widen even a collapsed ensemble."""

BASE_ALPHA = 0.1
"""Before calibration, both families aim to miss this share of pixels."""


def compute_band_sample_count(alpha: float) -> int:
    """The fewest samples whose range holds a fresh one with probability 1 − α."""
    return math.ceil(2 / alpha) - 1


def compute_band_rank(num_samples: int, alpha: float) -> int:
    """⌊(M + 1) α / 2⌋, counted from either end; 1, the range, if the samples are too few."""
    return max(1, math.floor((num_samples + 1) * alpha / 2))


def _compute_order_statistics(samples: NDArray, alpha: float) -> tuple[NDArray, NDArray]:
    ordered, rank = np.sort(samples, axis=0), compute_band_rank(len(samples), alpha)
    return ordered[rank - 1], ordered[-rank]


def sample_band(samples: NDArray, alpha: float) -> tuple[NDArray, NDArray]:
    """Order statistics that hold a fresh sample's pixel with probability at least 1 − α."""
    if len(samples) < (min_count := compute_band_sample_count(alpha)):
        raise UserError(
            f"A band at alpha = {alpha:g} requires {min_count} samples; got {len(samples)}. "
            "Draw more, or raise alpha."
        )
    return _compute_order_statistics(samples, alpha)


class Family(NamedTuple):
    """Intervals centre ± (base + margin · unit), where a map `size` gives base and unit."""

    centre_and_size: Callable[[NDArray], tuple[NDArray, NDArray]]
    additive: bool
    uncalibrated_margin: float

    def get_base_and_unit(self, size: NDArray) -> tuple[NDArray, NDArray]:
        size = size.astype(float)
        return (size, np.ones_like(size)) if self.additive else (np.zeros_like(size), size)

    def compute_half_width(self, size: NDArray, margin: ArrayLike) -> NDArray:
        base, unit = self.get_base_and_unit(size)
        return np.maximum(base + np.asarray(margin) * unit, 0)

    def score(self, error: NDArray, size: NDArray) -> NDArray:
        """The smallest margin that covers each error, rounded up to float32."""
        base, unit = self.get_base_and_unit(size)
        return _round_towards((np.abs(error) - base) / unit, np.inf)

    def bounds(self, samples: NDArray, margin: ArrayLike) -> tuple[NDArray, NDArray]:
        """Lower and upper maps, rounded outwards to float32."""
        centre, size = self.centre_and_size(samples)
        half = self.compute_half_width(size, margin)
        return _round_towards(centre - half, -np.inf), _round_towards(centre + half, np.inf)


def _round_towards(values: NDArray, limit: float) -> NDArray:
    return np.nextafter(values.astype(np.float32), np.float32(limit))


def _compute_midpoint_and_half_range(samples: NDArray) -> tuple[NDArray, NDArray]:
    lower, upper = (end.astype(float) for end in _compute_order_statistics(samples, BASE_ALPHA))
    return (lower + upper) / 2, (upper - lower) / 2


def _compute_mean_and_std(samples: NDArray) -> tuple[NDArray, NDArray]:
    """The variance is smoothed over one pixel: from few samples it is noisy, which costs length."""
    variance = ndimage.gaussian_filter(samples.var(axis=0, ddof=1, dtype=float), 1.0)
    return samples.mean(axis=0, dtype=float), np.maximum(np.sqrt(variance), MIN_STD_HU)


FAMILIES = {
    "std": Family(_compute_mean_and_std, additive=False, uncalibrated_margin=1.645),
    "quantile": Family(_compute_midpoint_and_half_range, additive=True, uncalibrated_margin=0.0),
}
