"""Pairs of a reference scan and a lower dose, with noise from scikit-image's projector.

The noise is scaled to each slice's own, so that in uniform soft tissue a dose fraction f multiplies
the variance by 1/f.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage
from skimage.measure import block_reduce
from skimage.transform import iradon, radon

from ctsde.low_dose.series import SeriesEstimator
from ctsde.metrics import compute_body_mask
from ctsde.storage import archive
from ctsde.storage.hashes import compute_digest
from ctsde.units import AIR_HU

KERNELS = ("soft", "sharp", "mixed")
"""How the pair is reconstructed.

`soft`: the reference is the scan, and the added noise has a Hann window.
`sharp`: both have the bare ramp, so the reference also gets the noise that the window removed.
`mixed`: the reference is the scan, and the added noise has the bare ramp. No scanner does this.
"""

_ANGLES_DEG = np.linspace(0, 180, 360, endpoint=False)
_WATER_PER_MM = 0.02
_UNIFORM_MM = 10.0
_DOWNSAMPLING = 4  # Of the projection, which only sets each ray's variance.


class NoiseFields(NamedTuple):
    """Noise images at one dose, at which `soft` has an RMS of 1 in the body.

    `complement` is independent of the others. Its power is that of `sharp` less that of `soft`.
    """

    soft: np.ndarray
    sharp: np.ndarray
    complement: np.ndarray


def load_noise_fields(directory: Path, hu: np.ndarray, pixel_mm: float) -> NoiseFields:
    """Returns the noise of a square slice, which is simulated once and cached in `directory`."""
    digest = compute_digest(hu, pixel_mm)
    path = directory / f"noise-{digest}.npz"
    if not archive.is_intact(path):
        directory.mkdir(parents=True, exist_ok=True)
        fields = _simulate_noise_fields(hu, pixel_mm, np.random.default_rng(int(digest[:8], 16)))
        archive.save(path, fields._asdict())
    return NoiseFields(**archive.load(path, "Delete it.")[0])


def measure_own_noise(
    hu: np.ndarray, padding: np.ndarray, pixel_mm: float, fields: NoiseFields
) -> float:
    """Returns the multiple of `fields.soft` that equals the slice's noise in uniform tissue."""
    smooth, size = ndimage.gaussian_filter(hu, 2), round(_UNIFORM_MM / pixel_mm)
    local_range = ndimage.morphological_gradient(smooth, size)
    is_soft_tissue = (smooth > 0) & (smooth < 200)
    is_uniform = is_soft_tissue & (local_range <= np.quantile(local_range[is_soft_tissue], 0.25))
    noise = SeriesEstimator(hu[None], padding[None], pixel_mm).estimate_slice(0)
    variance_ratio = np.mean(noise.level[is_uniform] ** 2) / np.mean(fields.soft[is_uniform] ** 2)
    return float(noise.std_hu * np.sqrt(variance_ratio))


def build_pair(
    hu: np.ndarray, fields: NoiseFields, own_noise_hu: float, kernel: str, dose_fraction: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the reference and the low-dose slice, rounded and clipped as scanners store them."""
    added = fields.soft if kernel == "soft" else fields.sharp
    if kernel == "mixed":
        added = added / _compute_body_rms(added, hu)
    reference = hu + own_noise_hu * fields.complement * (kernel == "sharp")
    low_dose = reference + own_noise_hu * np.sqrt(1 / dose_fraction - 1) * added
    stored = np.float32(np.rint(np.maximum([reference, low_dose], AIR_HU)))
    return stored[0], stored[1]  # type: ignore[index]


def _simulate_noise_fields(
    hu: np.ndarray, pixel_mm: float, rng: np.random.Generator
) -> NoiseFields:
    """A ray's variance is exp(line integral): Poisson noise, without a bowtie filter."""
    attenuation = _WATER_PER_MM * np.maximum(1 + block_reduce(hu, _DOWNSAMPLING, np.mean) / 1000, 0)
    integrals = radon(attenuation * pixel_mm * _DOWNSAMPLING, _ANGLES_DEG, circle=False)
    std = np.exp(ndimage.zoom(integrals, (_DOWNSAMPLING, 1), order=1) / 2)
    first, second = rng.normal(0, std), rng.normal(0, std)
    hann = np.cos(np.pi * fft.rfftfreq(len(std)))[:, None] ** 2
    second = fft.irfft(fft.rfft(second, axis=0) * np.sqrt(1 - hann**2), len(std), axis=0)
    images = [
        iradon(sinogram, _ANGLES_DEG, len(hu), window, circle=False).astype(np.float32)
        for sinogram, window in ((first, "hann"), (first, "ramp"), (second, "ramp"))
    ]
    scale = _compute_body_rms(images[0], hu)
    return NoiseFields(*(image / scale for image in images))


def _compute_body_rms(image: np.ndarray, hu: np.ndarray) -> float:
    return float(np.sqrt(np.mean(image[compute_body_mask(hu)] ** 2)))
