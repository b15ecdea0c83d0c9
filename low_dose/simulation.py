"""Simulates a lower dose: photon noise is reconstructed, and added to a clean slice.

Only the noise passes through the reconstruction, so the slice keeps its resolution and stays the
truth. The beam is parallel and monoenergetic, with no bowtie filter and no electronic noise.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import jax
import numpy as np
from scipy import fft

from ..errors import require
from ..metrics import compute_body_mask
from ..operators.geometry import Geometry, even_angles
from ..operators.noise import PhotonNoise
from ..operators.radon import Radon, radon

VIEWS = 480

KERNELS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "soft": lambda frequency: np.cos(np.pi * frequency) ** 2,
    "sharp": np.ones_like,
}
"""Windows on the ramp filter, over cycles per pixel: Hann's, and none."""

_project, _reconstruct = jax.jit(Radon.apply), jax.jit(Radon.reconstruct)


def simulate(
    hu: np.ndarray, pixel_mm: float, photons: float, kernel: str, rng: np.random.Generator
) -> np.ndarray:
    """Returns the slice plus the noise of `photons` incident on each ray, one pixel wide."""
    dose = PhotonNoise(photons)
    projector, sinogram = _project_slice(hu, pixel_mm, kernel)
    return hu + _reconstruct_noise(projector, sinogram, dose, kernel, rng)


def simulate_level(
    hu: np.ndarray, pixel_mm: float, noise_hu: float, kernel: str, rng: np.random.Generator
) -> np.ndarray:
    """Returns the slice plus photon noise of RMS `noise_hu` in the body, or everywhere if none.

    The noise is drawn at about the dose that gives this level, then scaled to meet it exactly.
    """
    require(0 < noise_hu < math.inf, f"The noise level is {noise_hu} HU. Give a positive one.")
    projector, sinogram = _project_slice(hu, pixel_mm, kernel)
    noise = _reconstruct_noise(
        projector, sinogram, _estimate_dose(noise_hu, projector, sinogram, kernel), kernel, rng
    )
    body = compute_body_mask(hu)
    return hu + noise * (noise_hu / np.sqrt(np.mean((noise[body] if body.any() else noise) ** 2)))


@lru_cache(maxsize=4)
def _build_unit_projector(shape: tuple[int, int]) -> Radon:
    return radon(Geometry(shape, 1.0, even_angles(VIEWS)))


def _project_slice(hu: np.ndarray, pixel_mm: float, kernel: str) -> tuple[Radon, np.ndarray]:
    """Returns the projector and the noiseless line integrals. `pixel_mm` only scales its gain."""
    require(kernel in KERNELS, f"The kernel is {kernel!r}. Give {' or '.join(KERNELS)}.")
    require(0 < pixel_mm < math.inf, f"The pixel is {pixel_mm} mm. Give a positive length.")
    require(
        hu.ndim == 2 and hu.size and np.isfinite(hu).all(),
        f"The slice has shape {hu.shape} or values that are not finite. Give one slice in HU.",
    )
    unit = _build_unit_projector(hu.shape)
    projector = unit.replace(gain=unit.gain * np.float32(pixel_mm))
    above_air = np.maximum(hu - Radon.zero_hu, 0).astype(np.float32)
    return projector, np.asarray(_project(projector, above_air), float)


def _reconstruct_noise(
    projector: Radon, sinogram: np.ndarray, dose: PhotonNoise, kernel: str, rng: np.random.Generator
) -> np.ndarray:
    error = dose.corrupt(rng, sinogram) - sinogram
    window = KERNELS[kernel](fft.rfftfreq(error.shape[1]))
    windowed = fft.irfft(fft.rfft(error) * window, error.shape[1])
    return np.asarray(_reconstruct(projector, windowed.astype(np.float32)))


def _estimate_dose(
    noise_hu: float, projector: Radon, sinogram: np.ndarray, kernel: str
) -> PhotonNoise:
    """FBP's variance is π²/views · ∫ |filter|² · a ray's variance, which is exp(integral)/photons.

    Each ray counts by its integral, which is about its length in the body.
    """
    frequency = np.linspace(0, 0.5, 64)
    interpolation = (2 + np.cos(2 * np.pi * frequency)) / 3
    filter_gain = np.mean((frequency * KERNELS[kernel](frequency)) ** 2 * interpolation)
    ray_variance = np.average(np.exp(np.minimum(sinogram, 30)), weights=sinogram + 1e-9)
    photons = (
        np.pi**2 / VIEWS * filter_gain * ray_variance / (float(projector.gain) * noise_hu) ** 2
    )
    return PhotonNoise(float(np.clip(photons, 10, 1e12)))
