"""The stationary Gaussian approximation of a data set: its mean and radial power spectrum."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from ..correlated_noise import compute_radial_frequency, interpolate_spectrum

_BIN_COUNT = 363  # Bins of 1/512 cycles per pixel, up to the spectrum's corner at √½.
_MIN_NOISE_TO_SIGNAL_RATIO = 3.0
_FREQUENCIES = np.linspace(0, 0.5**0.5, _BIN_COUNT)


class Stationary(NamedTuple):
    """A stationary, isotropic Gaussian prior. Channels are independent and share its parameters.

    Attributes:
        mean: The scalar mean of the pixels.
        power: The mean of |fft2(x - mean, norm="ortho")|², at evenly spaced radial frequencies
            from 0 to √½ cycles per pixel.
    """

    mean: ArrayLike
    power: ArrayLike

    @classmethod
    def fit(cls, images: Iterable[np.ndarray]) -> Stationary:
        """Estimates `mean` and `power` from images of shape (rows, columns, *channels)."""
        slices = [plane for image in images for plane in np.moveaxis(np.atleast_3d(image), 2, 0)]
        mean = float(np.mean([np.mean(image) for image in slices]))
        total, count = np.zeros(_BIN_COUNT), np.zeros(_BIN_COUNT)
        for image in slices:
            bins = (
                np.rint(compute_radial_frequency(image.shape) / _FREQUENCIES[1]).astype(int).ravel()
            )
            power = np.abs(np.fft.fft2(image - mean, norm="ortho")) ** 2
            total += np.bincount(bins, power.ravel(), _BIN_COUNT)
            count += np.bincount(bins, minlength=_BIN_COUNT)
        is_populated = count > 0
        power = np.interp(
            _FREQUENCIES, _FREQUENCIES[is_populated], total[is_populated] / count[is_populated]
        )
        return cls(mean, power.astype(np.float32))

    def spectrum(self, shape: tuple[int, ...]) -> Array:
        """Returns the variance of each Fourier coefficient, in the layout of `fft2`."""
        return interpolate_spectrum(self.power, compute_radial_frequency(shape))

    def draw(self, key: PRNGKeyArray, shape: tuple[int, ...], sigma: ArrayLike) -> Array:
        """Returns x + σ z, with x drawn from this prior and z ~ N(0, I)."""
        coefficients = jnp.fft.fft2(jnp.atleast_3d(jax.random.normal(key, shape)), axes=(0, 1))
        coefficients *= jnp.sqrt(self.spectrum(shape)[..., None] + sigma**2)
        return jnp.fft.ifft2(coefficients, axes=(0, 1)).real.reshape(shape) + self.mean

    def log_density(self, x: Array, sigma: ArrayLike) -> Array:
        """Returns the log density of `draw`'s distribution at `x`, in nats."""
        coefficients = jnp.fft.fft2(jnp.atleast_3d(x - self.mean), axes=(0, 1), norm="ortho")
        variance = self.spectrum(x.shape)[..., None] + sigma**2
        return -jnp.sum(jnp.abs(coefficients) ** 2 / variance + jnp.log(2 * jnp.pi * variance)) / 2

    def get_minimum_sigma_max(self, channel_count: int) -> float:
        """Returns the σ at which the signal is a tenth of the strongest Fourier mode's variance.

        It assumes the worst case of perfectly correlated channels.
        """
        return _MIN_NOISE_TO_SIGNAL_RATIO * float(np.sqrt(channel_count * np.max(self.power)))
