"""Noise models, in the units of the data: HU for images, line integrals for sinograms."""

import math
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ..errors import require
from .registry import DEFAULT_PHOTONS


def numpy_generator(key: PRNGKeyArray) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


@dataclass(frozen=True)
class GaussianNoise:
    """Independent Gaussian noise of one standard deviation."""

    std: float

    def __post_init__(self) -> None:
        require(
            0 < self.std < math.inf,
            f"The noise level is {self.std}. Give a positive one, small if the data are clean.",
        )

    def corrupt(self, rng: np.random.Generator, clean: np.ndarray) -> np.ndarray:
        return rng.normal(clean, self.std)

    def std_of(self, data: np.ndarray) -> np.ndarray:
        return np.asarray(self.std)


@dataclass(frozen=True)
class PhotonNoise:
    """Poisson counts N of `photons` sent along each ray, stored as -ln((N + ½) / photons).

    The half cancels the logarithm's bias to second order, and keeps a ray with no count finite.
    """

    photons: float = DEFAULT_PHOTONS

    def __post_init__(self) -> None:
        require(
            10 <= self.photons <= 1e12,
            f"The dose is {self.photons} photons a ray. Give 10 to 1e12; 1e5 is usual.",
        )

    def corrupt(self, rng: np.random.Generator, clean: np.ndarray) -> np.ndarray:
        """Counts are drawn in float64: float32 is too coarse for Poisson draws at high doses."""
        counts = rng.poisson(self.photons * np.exp(-clean.astype(float)))
        return -np.log((counts + 0.5) / self.photons)

    def std_of(self, data: np.ndarray) -> np.ndarray:
        """1/√count, for each ray."""
        require(
            data.min() > -3 and data.max() < 40,
            f"The sinogram runs from {data.min():.4g} to {data.max():.4g}, but line integrals of "
            "attenuation lie in about 0 to 10. Give -ln(counts / photons), not counts or HU sums.",
        )
        return np.exp(data / 2) / math.sqrt(self.photons)


type Noise = GaussianNoise | PhotonNoise
