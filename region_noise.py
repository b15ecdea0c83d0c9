"""The variance of a weighted sum of noisy pixels, from the noise model alone.

For weights w, wᵀy is an unbiased estimate of wᵀx whatever the prior, with variance wᵀΣw. The noise
is n = σ ℓ · (A z), with a level map ℓ and a filter A. Between slices k apart, Σ is scaled by ρₖ.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from .correlated_noise import FREQUENCIES, compute_radial_frequency
from .morphology import compute_box_mean
from .units import BODY_HU

COVERAGE = 0.9
INTERVAL_HALF_WIDTH = 1.6448536269514722
"""Of a normal interval with `COVERAGE`, in standard deviations."""

_MAX_LAG = 8
_MAX_SLICE_PAIRS = 12
_MIN_CORRELATION = 0.03

type Box = tuple[slice, slice]


class Weights(NamedTuple):
    """Weight maps of shape (maps, rows, columns) that are zero outside `box`."""

    box: Box
    values: np.ndarray

    def embed(self, box: Box) -> np.ndarray:
        """Returns the values on a box that contains this one."""
        pairs = zip(self.box, box, strict=True)
        margins = [(own.start - outer.start, outer.stop - own.stop) for own, outer in pairs]
        return np.pad(self.values, [(0, 0), *margins])


@dataclass(frozen=True)
class InputNoise:
    """All the noise in one slice.

    Attributes:
        std_hu: The level σ.
        amplitude: The filter A at `FREQUENCIES`, with unit variance. None stands for white noise.
        level: The map ℓ, of shape (rows, columns). It accompanies `amplitude`.
    """

    std_hu: float
    amplitude: np.ndarray | None = None
    level: np.ndarray | None = None

    def compute_std(self, weights: np.ndarray) -> float:
        """Returns σ ‖A · F(ℓ w)‖, the standard deviation of Σ w n, for a whole slice of weights."""
        box = (slice(0, weights.shape[0]), slice(0, weights.shape[1]))
        scaled = self.scale_weights(Weights(box, weights[None]))
        return float(np.sqrt(self.compute_covariance(scaled, scaled)[0, 0]))

    def scale_weights(self, weights: Weights) -> Weights:
        """Returns σ ℓ w: the weights on the stationary noise A z."""
        level = 1.0 if self.level is None else self.level[weights.box]
        return Weights(weights.box, self.std_hu * level * weights.values.astype(float))

    def compute_covariance(self, first: Weights, second: Weights) -> np.ndarray:
        """Returns the covariance matrix of the sums of A z under two sets of scaled weights."""
        rows, columns = (
            slice(min(a.start, b.start), max(a.stop, b.stop))
            for a, b in zip(first.box, second.box, strict=True)
        )
        left, right = first.embed((rows, columns)), second.embed((rows, columns))
        if self.amplitude is not None:
            # A circular convolution on twice the box, where no two pixels' lags wrap around.
            row_count, column_count = left.shape[1:]
            shape = [fft.next_fast_len(2 * size, real=True) for size in (row_count, column_count)]
            sides = zip(shape, self._autocovariance.shape, strict=True)
            lags = np.ix_(*(fft.ifftshift(np.arange(n) - n // 2) % period for n, period in sides))
            spectrum = fft.rfft2(right, shape) * fft.rfft2(self._autocovariance[lags])
            right = fft.irfft2(spectrum, shape)[:, :row_count, :column_count]
        return np.einsum("irc,jrc->ij", left, right)

    @cached_property
    def _autocovariance(self) -> np.ndarray:
        assert self.amplitude is not None and self.level is not None
        gain = np.interp(compute_radial_frequency(self.level.shape), FREQUENCIES, self.amplitude)
        return np.fft.ifft2(gain**2).real


def estimate_slice_correlation(
    read_slice: Callable[[int], np.ndarray], slice_count: int
) -> Sequence[float]:
    """Returns ρₖ for k = 1, 2, ..., up to the first that is negligible.

    Overlapping slice profiles correlate the noise alike at all in-plane frequencies. So ρₖ is
    measured on the Laplacian, where anatomy is weakest, with a median-based estimator that ignores
    edges: ρ = (s₊² - s₋²)/(s₊² + s₋²), with s± the scale of two slices' sum or difference.

    Args:
        read_slice: Returns a noisy slice in HU.
        slice_count: The number of slices.
    """
    correlations = []
    for lag in range(1, min(_MAX_LAG, slice_count - 1) + 1):
        starts = np.unique(np.linspace(0, slice_count - 1 - lag, _MAX_SLICE_PAIRS).astype(int))
        pairs = np.hstack([_extract_detail(read_slice(i), read_slice(i + lag)) for i in starts])
        if not pairs.size:
            break
        variances = np.median(np.abs([pairs[0] + pairs[1], pairs[0] - pairs[1]]), axis=1) ** 2
        correlation = (variances[0] - variances[1]) / max(variances.sum(), np.finfo(float).tiny)
        if correlation < _MIN_CORRELATION:
            break
        correlations.append(float(correlation))
    return correlations


def _extract_detail(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns both slices' Laplacians in their common tissue, of shape (2, pixels)."""
    is_tissue = compute_box_mean(np.minimum(first, second), 5) > BODY_HU
    return np.array([ndimage.laplace(image)[is_tissue] for image in (first, second)])
