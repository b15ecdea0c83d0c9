"""Separates noise from anatomy in a slice's patches.

A patch's power is modelled as (a smooth variance map) × (one radial spectrum), plus anatomy.
Anatomy lies mostly at low frequencies and in some patches only. So the spectrum comes from the
flattest patches, and the map from the frequencies with the least anatomy, in alternation.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from .patches import Patches

_ITERATIONS = 3
_FLAT_FRACTION = 0.2
_MIN_POWER = 1e-6
_LOW_PASS_KNOT = 2.5456  # 0.12 cycles per pixel in the default patch. Anatomy dominates below it.

_MAX_SOFT_TISSUE_HU = 200.0
_OTHER_TISSUE_WEIGHT = 0.03  # Bone, lung and stool have noise-like texture; air is often smoothed.

_ENVELOPE_EXPONENT, _ENVELOPE_WIDTH = -4, 4.0  # The width is relative to that of the level map.
_MAX_ENVELOPE_RATIO = 3.0
_MIN_ENVELOPE_QUANTILE = 0.02  # A small smoothed region must not lower the envelope around it.
_MIN_NOISE_VARIANCE = 1.0  # In HU². No scan is as quiet, but fill is after interpolation.


class Separation(NamedTuple):
    """The noise power of a patch at a knot is `variance[patch] * power[knot]`.

    Attributes:
        power: The spectrum, of shape (knots,).
        variance: The smooth map, on the grid of patches.
        knot_weights: Each knot's number of coefficients, reduced where anatomy adds to its power.
        is_flat: The parts that gave the spectrum, of shape (rows, columns, parities).
    """

    power: np.ndarray
    variance: np.ndarray
    knot_weights: np.ndarray
    is_flat: np.ndarray


def exclude_edge_patches(patches: Patches, smoothing_width: float) -> Patches:
    """Invalidates the patches with far more power than the quietest tissue around them.

    `separate_noise` selects patches by the shape of their spectrum, and assumes that a fifth are
    flat. In a chest or a thin patient fewer are, and under a soft kernel it would take edges for
    noise. The lower envelope of the power is a local power mean with a negative exponent.
    """
    power = patches.energy[..., 1:].sum((2, 3), float) / patches.coefficient_counts[:, 1:].sum()
    noisy = patches._replace(is_valid=patches.is_valid & (power > _MIN_NOISE_VARIANCE))
    if not noisy.is_tissue.any():
        return noisy
    power = np.maximum(power, np.quantile(power[noisy.is_tissue], _MIN_ENVELOPE_QUANTILE))
    weights = noisy.is_tissue * _compute_tissue_weights(noisy)
    envelope = _smooth_map(
        power[..., None] ** _ENVELOPE_EXPONENT,
        weights[..., None],
        _ENVELOPE_WIDTH * smoothing_width,
    ) ** (1 / _ENVELOPE_EXPONENT)
    return noisy._replace(is_valid=noisy.is_valid & (power < _MAX_ENVELOPE_RATIO * envelope))


def separate_noise(patches: Patches, smoothing_width: float) -> Separation:
    """Fits the model. `smoothing_width` is the σ of the map's Gaussian filter, in patches."""
    counts, is_tissue = patches.coefficient_counts, patches.is_tissue
    energy = patches.energy + _MIN_POWER * counts
    tissue_energy = energy[is_tissue]
    prior_weights = _compute_tissue_weights(patches)
    low_pass = 1 / (1 + (np.arange(counts.shape[1]) / _LOW_PASS_KNOT) ** 4)

    def compute_band_power(gain: np.ndarray, expected_energy: np.ndarray) -> np.ndarray:
        return np.einsum("...k,k", energy, gain.astype(energy.dtype)) / expected_energy

    power, reliability = np.ones_like(low_pass), 1 - low_pass
    expected = compute_band_power(reliability, counts @ reliability)
    for _ in range(_ITERATIONS):
        low_band = compute_band_power(low_pass / power, counts @ low_pass) / expected
        # Each parity is judged by the other, unless it is far rougher itself: an edge through the
        # patch's centre shows in one parity only.
        roughness = np.maximum(low_band[..., ::-1], low_band / 3)
        threshold = np.quantile(roughness[is_tissue], _FLAT_FRACTION, axis=0)
        weights = prior_weights[..., None] / (1 + (roughness / (2 * threshold)) ** 4)
        local = compute_band_power(reliability, (counts * power) @ reliability)
        variance = _smooth_map(local, weights, smoothing_width)
        # A textured organ must not raise the variance against which its own roughness is measured.
        regional = np.exp(_smooth_map(np.log(local), weights, 2.5 * smoothing_width))
        expected = np.minimum(variance, 1.2 * regional)[..., None]
        is_flat = (roughness <= threshold) & is_tissue[..., None]
        power, weighted_power = (
            pool_power(tissue_energy, variance[is_tissue], selection[is_tissue], counts)
            for selection in (is_flat, weights)
        )
        reliability = np.minimum(power / weighted_power, 1) ** 4
    return Separation(power, variance, reliability * counts.sum(axis=0), is_flat)


def pool_power(
    energy: np.ndarray, variance: np.ndarray, weights: np.ndarray, coefficient_counts: np.ndarray
) -> np.ndarray:
    """Returns the weighted mean of power ÷ variance at each knot.

    Args:
        energy: Of shape (patches, parities, knots).
        variance: Of shape (patches,).
        weights: Of shape (patches, parities).
        coefficient_counts: Of shape (parities, knots).
    """
    total = np.einsum("np,npk->k", weights / variance[:, None], energy)
    return total / (weights.sum(axis=0) @ coefficient_counts)


def _compute_tissue_weights(patches: Patches) -> np.ndarray:
    is_soft_tissue = np.abs(patches.mean_hu) < _MAX_SOFT_TISSUE_HU
    return patches.is_valid * np.where(is_soft_tissue, 1, _OTHER_TISSUE_WEIGHT)


def _smooth_map(values: np.ndarray, weights: np.ndarray, width: float) -> np.ndarray:
    """Returns a local weighted mean over both parities. It widens where the weights are small."""
    sums = np.stack([(weights * values).sum(axis=-1), weights.sum(axis=-1)])
    narrow, wide = _apply_gaussian(sums, width), _apply_gaussian(sums, 3 * width)
    total, weight = narrow + 0.02 * wide + 1e-5 * sums.mean(axis=(1, 2), keepdims=True)
    return total / weight


def _apply_gaussian(maps: np.ndarray, width: float) -> np.ndarray:
    for _ in range(2):
        maps = np.matvec(_build_gaussian_matrix(maps.shape[-1], width), maps).mT.copy()
    return maps


@lru_cache(maxsize=32)
def _build_gaussian_matrix(size: int, width: float) -> np.ndarray:
    """Returns a Gaussian filter as a matrix: a product is faster than so wide a convolution."""
    return ndimage.gaussian_filter1d(np.eye(size), width, axis=0)
