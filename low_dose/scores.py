"""What a ground truth adds to a low-dose result: noise power spectra, and a classical baseline."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import metrics
from ..correlated_noise import FREQUENCIES
from .estimation import MIN_SLICE_SIZE, fit_slice
from .patches import DEFAULT_PATCH_SIZE, compute_patches
from .separation import pool_power

_MAX_SPECTRUM_SAMPLES = 4
_NOISE_KNOTS = slice(3, 10)
_TUNING_CROP_SIZE, _ITERATIONS = 192, 40
_WEIGHT_RANGE = (0.1, 4.0)  # Of total variation, relative to the input's RMS error.
_LOG_WEIGHT_TOLERANCE = 0.1

type Spectra = dict[str, list[float]]
"""`frequency_per_mm`, then the noise power of each image at those frequencies, in HU² mm²."""


def compute_noise_power(
    truth: np.ndarray,
    noisy: np.ndarray,
    mean: np.ndarray,
    samples: np.ndarray,
    valid: np.ndarray,
    pixel_mm: float,
) -> Spectra | None:
    """Returns the spectra of the images in the truth's flattest tissue, or None without tissue."""
    fit = (
        fit_slice(truth, ~valid, DEFAULT_PATCH_SIZE) if min(truth.shape) >= MIN_SLICE_SIZE else None
    )
    if fit is None:
        return None
    is_flat = fit.separation.is_flat.reshape(-1, 2)

    def compute_power(image: np.ndarray) -> np.ndarray:
        patches = compute_patches(image, ~valid, fit.stride, clipped=~valid)
        energy = patches.energy.reshape(*is_flat.shape, -1)
        return pool_power(energy, np.ones(len(energy)), is_flat, patches.coefficient_counts)

    stacks: dict[str, Any] = {
        "input": [noisy],
        "mean": [mean],
        "samples": samples[:_MAX_SPECTRUM_SAMPLES],
        "truth": [truth],
    }
    return {"frequency_per_mm": (FREQUENCIES / pixel_mm).tolist()} | {
        name: (pixel_mm**2 * np.mean([compute_power(image) for image in images], axis=0)).tolist()
        for name, images in stacks.items()
        if len(images)
    }


def average_noise_power(slice_spectra: Sequence[Spectra | None]) -> Spectra | None:
    """Returns the mean over the slices that have spectra, or None if none has."""
    if not (measured := [spectra for spectra in slice_spectra if spectra]):
        return None
    return {name: np.mean([s[name] for s in measured], axis=0).tolist() for name in measured[0]}


def measure_dose_fraction(spectra: Spectra) -> float:
    """Returns the truth's noise power ÷ the input's, at the frequencies where noise dominates."""
    return sum(spectra["truth"][_NOISE_KNOTS]) / sum(spectra["input"][_NOISE_KNOTS])


def denoise_total_variation(noisy: np.ndarray, truth: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Returns Chambolle's solution, at the weight with the best PSNR on a crop of the body."""
    from scipy.optimize import minimize_scalar  # Both are slow to import.
    from skimage.restoration import denoise_tv_chambolle

    crop = metrics.find_body_crop(truth, _TUNING_CROP_SIZE)
    error_hu = float(np.std((noisy - truth)[crop]))
    if not error_hu:
        return noisy

    def denoise(image: np.ndarray, log_weight: float) -> np.ndarray:
        return denoise_tv_chambolle(image, error_hu * math.exp(log_weight), 0, _ITERATIONS)

    def compute_loss(log_weight: float) -> float:
        return -(metrics.psnr(denoise(noisy[crop], log_weight), truth[crop], valid[crop]) or 0.0)

    bounds, options = np.log(_WEIGHT_RANGE), {"xatol": _LOG_WEIGHT_TOLERANCE}
    return denoise(noisy, minimize_scalar(compute_loss, bounds=bounds, options=options).x)
