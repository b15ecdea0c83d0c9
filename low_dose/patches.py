"""A slice as overlapping square patches, each with its energy in rings of spatial frequency.

Products here and in `separation.py` are batches of small ones. BLAS would split a large one over
its own threads, which takes several times the CPU time when slices already run in parallel.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from ..correlated_noise import FREQUENCIES
from ..morphology import open_mask
from ..units import BODY_HU

DEFAULT_PATCH_SIZE = 16
_PATCH_SIZE_RANGE = (10, 64)
_PATCH_MM_RANGE = (12.8, 15.5)  # Smaller patches miss noise, and larger ones are rarely flat.
_MAX_FLOOR_HU = -990.0
_MAX_CLIPPED_FRACTION = 1 / 32  # Clipping this many pixels lowers a standard deviation by 3%.
_CONSTANT_SIZE = 5  # Noise does not leave a whole square of this side at one value.


class Patches(NamedTuple):
    """The first two axes of each field are the rows and columns of the grid of patches.

    Attributes:
        energy: Sums of squared DCT coefficients, of shape (rows, columns, parities, knots). For
            white noise, its expectation is the variance times `coefficient_counts`.
        is_valid: Whether a patch is free of excluded pixels, and nearly free of clipped ones.
        mean_hu: Each patch's mean.
        coefficient_counts: The number of coefficients in each ring, of shape (parities, knots).
    """

    energy: np.ndarray
    is_valid: np.ndarray
    mean_hu: np.ndarray
    coefficient_counts: np.ndarray

    @property
    def is_tissue(self) -> np.ndarray:
        """Whether a patch is valid, and denser than lung or air."""
        return self.is_valid & (self.mean_hu > BODY_HU)


def select_patch_size(pixel_mm: float, shape: tuple[int, ...]) -> int:
    """Returns the side of a patch in pixels, for a slice of `shape`."""
    size = np.clip(DEFAULT_PATCH_SIZE, *np.divide(_PATCH_MM_RANGE, pixel_mm))
    return round(np.clip(min(size, min(shape) // 2), *_PATCH_SIZE_RANGE))


def compute_patches(
    hu: np.ndarray,
    excluded: np.ndarray,
    stride: int,
    size: int = DEFAULT_PATCH_SIZE,
    clipped: np.ndarray | None = None,
) -> Patches:
    """Returns the patches of a slice, which must have at least `size` rows and columns.

    Args:
        hu: The slice.
        excluded: The pixels that hold no measurement.
        stride: The distance between patches, in pixels.
        size: The side of a patch, in pixels.
        clipped: The pixels that were clipped. None takes those at each patch's minimum, if that
            is the floor of the HU scale.
    """

    def count_pixels(mask: np.ndarray) -> np.ndarray:
        by_column = sliding_window_view(mask, size, 0)[::stride].sum(-1, np.int16)
        return sliding_window_view(by_column, size, 1)[:, ::stride].sum(-1)

    hu = np.asarray(hu, np.float32)
    if clipped is None:
        pixels = sliding_window_view(hu, (size, size))[::stride, ::stride]
        minimum = pixels.min(axis=(2, 3), keepdims=True)
        clipped_counts = ((pixels == minimum) & (minimum < _MAX_FLOOR_HU)).sum(axis=(2, 3))
    else:
        clipped_counts = count_pixels(clipped)
    is_valid = (count_pixels(excluded) == 0) & (clipped_counts < _MAX_CLIPPED_FRACTION * size**2)
    # The DCT is separable, so overlapping patches share the transform of their columns.
    basis = fft.dct(np.eye(size, dtype=np.float32), norm="ortho")
    strips = basis.T @ sliding_window_view(hu, size, 0)[::stride].mT
    windows = sliding_window_view(strips, size, 2)[:, :, ::stride].swapaxes(1, 2)
    weights = _build_ring_weights(size)
    energy = np.empty((*is_valid.shape, *weights.shape[1:]), np.float32)
    mean_hu = np.empty(is_valid.shape, np.float32)
    for row, row_windows in enumerate(windows):  # One row's coefficients fit in the CPU's cache.
        coefficients = (row_windows.reshape(-1, size) @ basis).reshape(-1, size**2)
        energy[row] = np.tensordot(np.square(coefficients), weights, 1)
        mean_hu[row] = coefficients[:, 0] / size
    return Patches(energy, is_valid, mean_hu, weights.sum(axis=0))


def find_constant_regions(hu: np.ndarray) -> np.ndarray:
    """Returns the mask of squares that hold a single value: fill, masks and saturation."""
    is_constant = np.zeros(hu.shape, bool)
    corner = hu[:-1, :-1]
    is_constant[1:, 1:] = (corner == hu[1:, :-1]) & (corner == hu[:-1, 1:]) & (corner == hu[1:, 1:])
    return open_mask(is_constant, _CONSTANT_SIZE)


def find_extreme_pixels(hu: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Returns the mask of the `valid` pixels' minimum and maximum, where clipping collects them."""
    low, high = hu.min(where=valid, initial=math.inf), hu.max(where=valid, initial=-math.inf)
    return (hu == low) | (hu == high)


@cache
def _build_ring_weights(size: int) -> np.ndarray:
    """Returns each DCT coefficient's weight in each ring, as (coefficients, parities, knots).

    The knots span the range of `FREQUENCIES`, and their number grows with `size`. The parities are
    the basis functions that are even and odd under a rotation by 180°. Stationary noise has the
    same covariance after that rotation, so its two parts are uncorrelated: patches can be selected
    by one and measured on the other, without selection bias.
    """
    knot_count = round((len(FREQUENCIES) - 1) * size / DEFAULT_PATCH_SIZE) + 1
    knots = np.linspace(0, FREQUENCIES[-1], knot_count)
    row, column = np.indices((size, size)).reshape(2, -1, 1, 1)
    frequency = np.hypot(row, column) / (2 * size)
    triangle = np.maximum(1 - np.abs(frequency - knots) / knots[1], 0)
    has_parity = (row + column) % 2 == np.arange(2)[:, None]
    return (triangle * has_parity * (frequency > 0)).astype(np.float32)
