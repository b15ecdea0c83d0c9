"""Whether a slice can be a real scan plus white noise of a stated level."""

import math

import numpy as np

from ..correlated_noise import FREQUENCIES
from .patches import DEFAULT_PATCH_SIZE, compute_patches

_BANDS = np.digitize(FREQUENCIES, (0.16, 0.3, 0.42, 0.54))[:, None] == np.arange(5)
_MIN_PATCHES = 4
_MIN_PATCHES_FOR_EXCESS = 24
_TOLERANCE_FACTOR = 1.5
_MAX_SCAN_NOISE_HU = 80.0
"""More than a scan's own noise reaches in its quietest band, even after subsampling."""


def find_contradiction(hu: np.ndarray, padding: np.ndarray, noise_hu: float) -> str | None:
    """Returns why the slice cannot be a scan plus white noise of `noise_hu`, or None if it can.

    White noise puts its variance into every band of frequencies, and the scan only adds to that.
    So no band may hold much less, and the quietest may not hold much more.
    """
    if min(hu.shape) < DEFAULT_PATCH_SIZE:
        return None
    patches = compute_patches(hu, padding, DEFAULT_PATCH_SIZE)
    energy = patches.energy[patches.is_tissue].sum(axis=1)
    if len(energy) < _MIN_PATCHES:
        return None
    bands = np.sqrt((energy @ _BANDS) / (patches.coefficient_counts.sum(axis=0) @ _BANDS))
    median, low_decile = np.quantile(bands, (0.5, 0.1), axis=0)
    prefix = f"The noise was given as white noise of {noise_hu:g} HU, but"
    # Five standard errors of the log of a median, in the band with the fewest cosines.
    sampling_margin = math.exp(5 * 0.2 / math.sqrt(len(energy)))
    if median.min() * max(_TOLERANCE_FACTOR, 1.2 * sampling_margin) < noise_hu:
        if median[1:].max() * _TOLERANCE_FACTOR < noise_hu:
            return f"{prefix} the scan holds at most about {median[1:].max():.0f} HU."
        return (
            f"{prefix} the scan's is not white: it is as strong as {median[1:].max():.0f} HU at "
            f"some frequencies and {median.min():.0f} HU at others."
        )
    if len(energy) >= _MIN_PATCHES_FOR_EXCESS and low_decile.min() > math.hypot(
        _TOLERANCE_FACTOR * noise_hu, _MAX_SCAN_NOISE_HU
    ):
        return f"{prefix} the scan holds about {median.min():.0f} HU or more."
    return None
