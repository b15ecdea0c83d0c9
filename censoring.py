"""Noisy images that were clipped at the bottom of the HU scale, as scanners store them.

A clipped pixel says only that y ≤ floor. Read as a value, it raises the mean of air and lung by up
to 0.4 σ. So it is imputed from the noise model, in alternation with the denoiser:
expectation-maximisation for a censored Gaussian.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from .morphology import open_mask

_MAX_FLOOR_HU = -990.0  # Scanners clip at -1024, -1023 or -1000 HU.
_MIN_CLIPPED_PIXELS = 8  # Rounding alone leaves fewer pixels tied at the minimum.
_FILL_SIZE = 7  # Noise does not clip a whole square of this side.
_ITERATIONS = 3  # Each leaves about a fifth of the bias.


def find_censored(hu: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Returns the mask of `valid` pixels that were clipped at a floor, which may be empty."""
    floor_hu = hu.min(where=valid, initial=_MAX_FLOOR_HU)
    censored = valid & (hu == floor_hu)
    return censored & (censored.sum() >= _MIN_CLIPPED_PIXELS)


def impute_censored(
    denoise: Callable[[np.ndarray], np.ndarray],
    hu: np.ndarray,
    censored: np.ndarray,
    noise_hu: float | np.ndarray,
    rng: np.random.Generator | None,
) -> np.ndarray:
    """Returns `hu` with its censored pixels imputed from N(D(y), σ²), truncated above at the floor.

    Args:
        denoise: Maps a noisy image in HU to its posterior mean D(y).
        hu: The clipped image, of shape (rows, columns).
        censored: The mask from `find_censored`. A constant region in it is fill, not a
            measurement, and its noise is not truncated.
        noise_hu: The standard deviation σ of the noise before clipping: a scalar or an image.
        rng: Draws one quantile a pixel, which all iterations share. With None, each pixel takes
            its expectation instead: independent draws would whiten correlated noise.
    """
    if not censored.any():
        return hu
    floor_hu, std_hu = hu[censored], np.broadcast_to(noise_hu, hu.shape)[censored]
    is_fill = open_mask(censored, _FILL_SIZE)[censored]
    log_quantiles = None if rng is None else -rng.exponential(size=len(floor_hu))

    def impute(mean_hu: np.ndarray) -> np.ndarray:
        bound = np.where(is_fill, np.inf, (floor_hu - mean_hu) / std_hu)
        log_mass = special.log_ndtr(bound)
        if log_quantiles is None:
            z = -np.exp(-(bound**2) / 2 - log_mass) / np.sqrt(2 * np.pi)
        else:
            z = special.ndtri_exp(log_quantiles + log_mass)
        completed = hu.copy()
        completed[censored] = np.where(is_fill, floor_hu, mean_hu) + std_hu * z
        return completed

    completed = impute(floor_hu)
    for _ in range(_ITERATIONS):
        completed = impute(denoise(completed)[censored])
    return completed
