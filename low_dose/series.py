"""Estimates the noise of a series: one spectrum, and a level that is smooth from slice to slice.

A slice's estimate depends on the volume alone, not on which slices are requested or in what order.
"""

import math
import threading

import numpy as np

from ..errors import UserError
from .estimation import (
    TOO_LITTLE_TISSUE,
    NoiseEstimate,
    SliceFit,
    bound_low_frequencies,
    fit_slice,
)
from .patches import find_constant_regions, find_extreme_pixels, select_patch_size
from .spectra import Spectrum, compute_std
from .variogram import estimate_excess_power

_MAX_SPECTRUM_SLICES = 8
_SMOOTHING_KERNEL = {-2: 1, -1: 4, 0: 6, 1: 4, 2: 1}  # Weights by slice offset.
_LOG_LEVEL_TOLERANCE = 0.1  # A larger step between slices is real, and is not smoothed.


class SeriesEstimator:
    """Fits each slice once, when it is first needed. Threads may share an instance.

    Args:
        hu: The noisy volume, of shape (slices, rows, columns).
        padding: True outside the field of view, of the same shape.
        pixel_mm: The pixel spacing, which sets the size of the patches.
        amplitude: The filter at `FREQUENCIES`, if it is known. Only levels are fitted then.
        has_ramp: Whether the noise is back-projected, which bounds its lowest frequencies.
        slice_spacing_mm: The distance between slices. Thin slices can raise that bound.
        exclude_edges: Whether to leave out patches with far more power than the tissue nearby.
    """

    def __init__(
        self,
        hu: np.ndarray,
        padding: np.ndarray,
        pixel_mm: float,
        amplitude: np.ndarray | None = None,
        has_ramp: bool = True,
        slice_spacing_mm: float = math.inf,
        exclude_edges: bool = True,
    ) -> None:
        self._slice_spacing_mm, self._exclude_edges = slice_spacing_mm, exclude_edges
        self._hu, self._padding, self._has_ramp = hu, padding, has_ramp
        self._patch_size = select_patch_size(pixel_mm, hu.shape[1:])
        self._amplitude, self._amplitude_lock = amplitude, threading.Lock()
        self._fits: dict[int, SliceFit | None] = {}
        self._fit_locks = [threading.Lock() for _ in range(len(hu))]

    def estimate_slice(self, slice_index: int) -> NoiseEstimate:
        """A slice with too little tissue takes the estimate of the nearest one with enough.

        Raises:
            UserError: If no slice has enough.
        """
        amplitude = self._get_amplitude()
        index, fit = self._find_nearest_fit(slice_index)
        log_levels, weights = [], []
        for offset, weight in _SMOOTHING_KERNEL.items():
            if 0 <= index + offset < len(self._hu) and (neighbour := self._get_fit(index + offset)):
                log_levels.append(np.log(neighbour.fit_std(amplitude, self._has_ramp)))
                weights.append(weight)
        steps = np.array(log_levels) - np.log(fit.fit_std(amplitude, self._has_ramp))
        similarity = np.exp(-((steps / _LOG_LEVEL_TOLERANCE) ** 2) / 2)
        return NoiseEstimate(
            float(np.exp(np.average(log_levels, weights=similarity * weights))),
            Spectrum.from_power(amplitude**2).amplitude,
            fit.compute_level_map(self._hu.shape[1:]),
        )

    def _get_amplitude(self) -> np.ndarray:
        with self._amplitude_lock:
            if self._amplitude is None:
                self._amplitude = self._estimate_amplitude()
            return self._amplitude

    def _estimate_amplitude(self) -> np.ndarray:
        """Returns the median spectrum of evenly spaced slices, on the patches' own knots."""
        bins = np.array_split(range(len(self._hu)), min(len(self._hu), _MAX_SPECTRUM_SLICES))
        fits = dict(self._find_nearest_fit(int(indices[len(indices) // 2])) for indices in bins)
        powers = [fit.separation.power for fit in fits.values()]
        power = np.median([power / compute_std(np.sqrt(power)) ** 2 for power in powers], axis=0)
        bounded = bound_low_frequencies(power, self._has_ramp)
        excess = estimate_excess_power(
            self._hu, self._padding, fits, self._slice_spacing_mm, self._patch_size, bounded
        )
        bounded[:2] = np.minimum(bounded[:2] + excess, power[:2])
        return np.sqrt(bounded)

    def _find_nearest_fit(self, slice_index: int) -> tuple[int, SliceFit]:
        for index in sorted(range(len(self._hu)), key=lambda index: abs(index - slice_index)):
            if fit := self._get_fit(index):
                return index, fit
        raise UserError(
            f"The scan {TOO_LITTLE_TISSUE} Give it as it was reconstructed, not clipped to a "
            "window, or give measurement.noise_hu if its noise is white."
        )

    def _get_fit(self, index: int) -> SliceFit | None:
        with self._fit_locks[index]:
            if index not in self._fits:
                hu, padding = self._hu[index], self._padding[index]
                excluded = padding | find_constant_regions(hu)
                clipped = find_extreme_pixels(hu, ~excluded)
                self._fits[index] = fit_slice(
                    hu, excluded, self._patch_size, clipped, self._exclude_edges
                )
            return self._fits[index]
