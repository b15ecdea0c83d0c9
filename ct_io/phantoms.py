"""Generated abdomen-like slices, for trying the tool and for tests that need many patients."""

import numpy as np
from scipy import ndimage

from ..units import AIR_HU

# Centre (down, right) and half-axes as fractions of the body's, then the range of HU.
_ORGANS = (
    ((0.0, 0.0), (0.86, 0.9), (35, 60)),  # Muscle.
    ((-0.05, 0.0), (0.7, 0.8), (-115, -85)),  # Visceral fat.
    ((-0.15, -0.42), (0.5, 0.36), (55, 125)),  # Liver.
    ((0.2, 0.6), (0.28, 0.14), (50, 135)),  # Spleen.
    ((-0.35, 0.3), (0.24, 0.24), (10, 45)),  # Stomach.
    ((-0.45, 0.3), (0.09, 0.14), (-1000, -950)),  # Gas.
    ((0.4, -0.33), (0.17, 0.11), (35, 200)),  # Kidneys.
    ((0.4, 0.33), (0.17, 0.11), (35, 200)),
    ((0.1, 0.06), (0.08, 0.06), (45, 260)),  # Aorta.
    ((0.45, 0.0), (0.19, 0.14), (500, 900)),  # Vertebra, and its marrow.
    ((0.45, 0.0), (0.14, 0.1), (130, 260)),
    ((-0.2, -0.45), (0.06, 0.045), (20, 150)),  # A lesion.
)


def abdomen(seed: int, size: int, slices: int = 1) -> np.ndarray:
    """One patient, in whole HU, shaped (slices, size, size)."""
    rng = np.random.default_rng(seed)
    body = rng.uniform((0.5, 0.7), (0.7, 0.92))
    fat, noise = rng.uniform(-120, -90), rng.uniform(6, 16)
    tissues = [rng.uniform(*limits) for _, _, limits in _ORGANS]
    rows, columns = np.ogrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    u, v = rows / body[0], columns / body[1]

    volume = np.full((slices, size, size), -1000.0, np.float32)
    for hu in volume:
        hu[u**2 + v**2 < 1] = fat
        for (centre, axes, _), tissue in zip(_ORGANS, tissues, strict=True):
            (u0, v0), (a, b) = rng.normal(centre, 0.015), axes * rng.uniform(0.9, 1.05, 2)
            hu[((u - u0) / a) ** 2 + ((v - v0) / b) ** 2 < 1] = tissue
        # The blur is the scanner's resolution. It also shrinks white noise about 2.5 times.
        hu[:] = ndimage.gaussian_filter(hu + rng.normal(0, 2.5 * noise, hu.shape), 0.7)
    return np.rint(np.maximum(volume, AIR_HU))
