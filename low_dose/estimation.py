"""Estimates the noise of one slice, or the spectrum of a uniform phantom."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..correlated_noise import FREQUENCIES
from ..errors import require
from ..metrics import compute_body_mask
from .patches import DEFAULT_PATCH_SIZE, compute_patches
from .separation import Separation, exclude_edge_patches, separate_noise
from .spectra import Spectrum, compute_std, from_spectrum, resample_knots

LEVEL_RANGE = (0.4, 2.0)
"""The range of the relative level that a network is trained on."""

MIN_SLICE_SIZE = 2 * DEFAULT_PATCH_SIZE
TOO_LITTLE_TISSUE = (
    "holds too little tissue to estimate its noise from: that takes about 32 x 32 pixels that "
    "are neither constant nor clipped."
)

_RAMP_KNOTS, _HIGH_KNOTS = slice(3, 6), slice(-3, None)
_MIN_RAMP_FREQUENCY = 0.007  # Cycles per pixel. Streaks and a finite field leave power at 0.
_STREAK_GAIN = 1.025  # Flat patches hold fewer streaks: they read 1 to 5% low on training scans.

_MIN_PATCHES = 16
_MIN_VALID_FRACTION = 0.02  # Of tissue. Fewer unclipped patches are a sample of the quietest ones.
_MAX_PHANTOM_SLICES = 16


class NoiseEstimate(NamedTuple):
    """The noise is `std_hu` × `CorrelatedNoise(amplitude, level).shape_noise(white)`.

    Attributes:
        std_hu: The RMS inside the body.
        amplitude: The filter at `FREQUENCIES`, with unit variance.
        level: Each pixel's standard deviation divided by `std_hu`, within `LEVEL_RANGE`.
    """

    std_hu: float
    amplitude: np.ndarray
    level: np.ndarray


class SliceFit(NamedTuple):
    """A slice's `Separation` on patches of `patch_size` pixels, `stride` apart.

    `rms` is the root of the variance map's mean over the body.
    """

    separation: Separation
    rms: float
    patch_size: int
    stride: int

    def fit_std(self, amplitude: np.ndarray, has_ramp: bool) -> float:
        """Returns the noise's RMS in the body, if its filter is proportional to `amplitude`."""
        power, _, weights, _ = self.separation
        expected = resample_knots(amplitude / compute_std(amplitude), len(power)) ** 2
        return self.scale_std(math.sqrt((weights @ power) / (weights @ expected)), has_ramp)

    def scale_std(self, std: float, has_ramp: bool) -> float:
        """Converts the standard deviation of `separation.power` to the RMS in the body, in HU."""
        return std * self.rms * (_STREAK_GAIN if has_ramp else 1)

    def compute_level_map(self, shape: tuple[int, ...]) -> np.ndarray:
        variance = _upsample_map(self.separation.variance, shape, self.patch_size, self.stride)
        return np.clip(np.sqrt(variance) / self.rms, *LEVEL_RANGE)


def estimate(
    hu: np.ndarray,
    padding: np.ndarray,
    amplitude: np.ndarray | None = None,
    ramp: bool = True,
    patch_size: int = DEFAULT_PATCH_SIZE,
) -> NoiseEstimate:
    """Returns all the noise in a slice, from that slice alone, for phantoms and the threshold rule.

    For anatomy, `SeriesEstimator` is more accurate.

    Args:
        hu: The slice, of shape (rows, columns).
        padding: True outside the field of view.
        amplitude: The filter at `FREQUENCIES`, if it is known. Only the level is fitted then.
        ramp: Whether the noise is back-projected, which bounds its lowest frequencies.
        patch_size: The side of a patch, in pixels.
    """
    fit = fit_slice(hu, padding, patch_size, exclude_edges=False)
    require(
        fit is not None,
        f"The slice {TOO_LITTLE_TISSUE} Leave it out with --slices, or give measurement.noise_hu.",
    )
    assert fit is not None
    if amplitude is None:
        std, amplitude = Spectrum.from_power(bound_low_frequencies(fit.separation.power, ramp))
        std_hu = fit.scale_std(std, ramp)
    else:
        amplitude = Spectrum.from_power(np.square(amplitude)).amplitude
        std_hu = fit.fit_std(amplitude, ramp)
    return NoiseEstimate(std_hu, amplitude, fit.compute_level_map(hu.shape))


def fit_slice(
    hu: np.ndarray,
    excluded: np.ndarray,
    patch_size: int,
    clipped: np.ndarray | None = None,
    exclude_edges: bool = True,
) -> SliceFit | None:
    """Returns None if too few patches of tissue are valid.

    `exclude_edges` applies `exclude_edge_patches`. The other arguments are `compute_patches`'.
    """
    require(
        hu.ndim == 2 and min(hu.shape) >= MIN_SLICE_SIZE and excluded.shape == hu.shape,
        f"The slice has shape {hu.shape}, but estimating its noise takes {MIN_SLICE_SIZE} x "
        f"{MIN_SLICE_SIZE} pixels or more. Give a larger one, or measurement.noise_hu.",
    )
    require(np.isfinite(hu).all(), "The slice has values that are not finite. Give it in HU.")
    # Patches overlap more in a small slice, which has few flat regions.
    base_stride = int(np.clip(math.sqrt(hu.size) // 80, 2, DEFAULT_PATCH_SIZE))
    stride = base_stride * patch_size // DEFAULT_PATCH_SIZE
    patches = compute_patches(hu, excluded, stride, patch_size, clipped)
    if patches.is_tissue.sum() < _MIN_PATCHES:
        return None
    body = compute_body_mask(hu) & ~excluded
    if (
        clipped is not None
        and patches.is_tissue.sum() * stride**2 < _MIN_VALID_FRACTION * body.sum()
    ):
        return None
    if exclude_edges:
        edge_free = exclude_edge_patches(patches, patch_size / stride)
        patches = edge_free if edge_free.is_tissue.sum() >= _MIN_PATCHES else patches
    separation = separate_noise(patches, patch_size / stride)
    variance = _upsample_map(separation.variance, hu.shape, patch_size, stride)
    rms = math.sqrt(variance.mean(where=body if body.any() else ~excluded, dtype=float))
    return SliceFit(separation, rms, patch_size, stride)


def bound_low_frequencies(power: np.ndarray, has_ramp: bool) -> np.ndarray:
    """Caps the first knots, whose waves are as long as a patch, and where anatomy is strongest.

    Toward zero, the spectrum may rise no faster than a Gaussian through the next two knots.
    """
    second = min(power[1], power[2] * max(power[2] / power[3], 1) ** 0.6)
    bounded = np.array([second * min(second / power[2], 1) ** 2, second, *power[2:]])
    return _apply_ramp_bound(bounded) if has_ramp else bounded


def estimate_phantom_spectrum(
    hu: np.ndarray,
    padding: np.ndarray,
    phantom_pixel_mm: float,
    pixel_mm: float,
    ramp: bool = True,
    patch_size: int = DEFAULT_PATCH_SIZE,
) -> Spectrum:
    """Returns the spectrum of a uniform phantom's slices, for a scan with pixels of `pixel_mm`."""
    require(
        0 < pixel_mm / 3 <= phantom_pixel_mm <= 3 * pixel_mm,
        f"The phantom's pixels are {phantom_pixel_mm:g} mm and the scan's {pixel_mm:g} mm. They "
        "may differ by a factor of 3: reconstruct the phantom with the scan's field of view.",
    )
    indices = np.linspace(0, len(hu) - 1, min(len(hu), _MAX_PHANTOM_SLICES)).round().astype(int)
    uniform_indices = [index for index in indices if _is_uniform(hu[index], padding[index])]
    require(
        len(uniform_indices),
        "No slice of the phantom is uniform: most of it must lie within 25 HU of one value. "
        "Give a scan of a water phantom, or of a phantom's uniform section.",
    )
    estimates = [estimate(hu[i], padding[i], None, ramp, patch_size) for i in uniform_indices]
    power = np.mean([(noise.std_hu * noise.amplitude) ** 2 for noise in estimates], axis=0)
    return from_spectrum(FREQUENCIES / phantom_pixel_mm, power * phantom_pixel_mm**2, pixel_mm)


def _is_uniform(hu: np.ndarray, padding: np.ndarray) -> bool:
    body_hu = ndimage.gaussian_filter(hu, 4, output=float)[compute_body_mask(hu) & ~padding]
    is_large = body_hu.size >= 4 * DEFAULT_PATCH_SIZE**2
    return is_large and np.mean(np.abs(body_hu - np.median(body_hu)) < 25) > 0.6


def _apply_ramp_bound(power: np.ndarray) -> np.ndarray:
    """Back-projected noise has the power f · MTF(f)², whatever the scanner (Riederer et al. 1978).

    A Gaussian MTF is fitted where anatomy is weak, and caps the knots below. Without that cap,
    anatomy there would count as noise, and faint lesions would be removed with it. White noise has
    no ramp, and is recognised by its power at the highest knots. Frequencies are those of the
    default patch: the fit does not depend on their scale.
    """
    low, fitted = FREQUENCIES[: _RAMP_KNOTS.start], FREQUENCIES[_RAMP_KNOTS]
    log_response = np.log(power[_RAMP_KNOTS] / fitted)
    slope = min(np.polyfit(fitted**2, log_response, 1)[0], 0)
    response = np.exp(log_response[0] + slope * (low**2 - fitted[0] ** 2))
    ramp = np.maximum(low, _MIN_RAMP_FREQUENCY) * response
    high_power, middle_power = power[_HIGH_KNOTS].mean(), power[_RAMP_KNOTS].mean()
    white_power = high_power * np.interp(high_power / middle_power, (0.25, 0.55), (0, 1))
    capped = np.minimum(power[: len(low)], np.maximum(ramp, white_power))
    return np.concatenate([capped, power[len(low) :]])


def _upsample_map(
    grid: np.ndarray, shape: tuple[int, ...], patch_size: int, stride: int
) -> np.ndarray:
    """Interpolates bilinearly from the patches' centres to every pixel."""
    image = grid.astype(np.float32)
    for size in reversed(shape):  # Only the small intermediate image is transposed.
        image = np.ascontiguousarray(image.T)
        position = np.clip((np.arange(size) - (patch_size - 1) / 2) / stride, 0, len(image) - 1)
        index, fraction = position.astype(int), np.float32(position % 1)[:, None]
        image = image[index] + fraction * np.diff(image, axis=0, append=image[-1:])[index]
    return image
