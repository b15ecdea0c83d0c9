"""Correlated, spatially varying noise as in CT scans, and random instances for training."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .sde_lib import Image

FREQUENCIES = np.linspace(0, 0.5**0.5, 16)
"""The knots of a spectrum, in cycles per pixel."""


def compute_radial_frequency(shape: tuple[int, ...]) -> np.ndarray:
    """Returns each coefficient's frequency in cycles per pixel, in the layout of `fft2`."""
    return np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.fftfreq(shape[1]))


def interpolate_spectrum(
    values: ArrayLike, frequency: np.ndarray | Array, max_frequency: float = FREQUENCIES[-1]
) -> Array:
    """Interpolates `values`, which are evenly spaced from 0 to `max_frequency`, linearly.

    `jnp.interp` would search for each knot in a loop, which is slow to compile and to run.
    """
    knots = jnp.asarray(values)
    last_index = len(knots) - 1
    position = (frequency * (last_index / max_frequency)).clip(0, last_index)
    index = position.astype(np.int32)
    slopes = jnp.diff(knots, append=knots[-1:])
    return knots[index] + (position - index).astype(np.float32) * slopes[index]


class CorrelatedNoise(NamedTuple):
    """A noise model: n = σ · level ⊙ F⁻¹(amplitude ⊙ F z), with z ~ N(0, I) and F the 2D DFT.

    Attributes:
        amplitude: The radial amplitude spectrum at `FREQUENCIES`, interpolated linearly, and
            normalised so that the filtered noise has variance 1.
        level: Each pixel's standard deviation relative to σ, of shape (rows, columns). It should
            be near 1 in the body: networks with `textured_noise` are trained on 0.4 to 2.
    """

    amplitude: Float[Array, " knots"]
    level: Image

    @classmethod
    def white(cls, shape: tuple[int, ...]) -> CorrelatedNoise:
        return cls(jnp.ones(len(FREQUENCIES)), jnp.ones(shape))

    @classmethod
    def normalized(cls, amplitude: Array, level: Image) -> CorrelatedNoise:
        """Returns the noise model with `amplitude` rescaled to unit variance."""
        return cls(amplitude * jnp.mean(cls(amplitude, level).filter() ** 2) ** -0.5, level)

    def filter(self) -> Image:
        """Returns the amplitude spectrum on the image's grid, in the layout of `fft2`."""
        return interpolate_spectrum(self.amplitude, compute_radial_frequency(self.level.shape))

    def shape_noise(self, white: Image) -> Image:
        """Returns white noise filtered by `amplitude` and scaled by `level`."""
        half_filter = self.filter()[:, : white.shape[-1] // 2 + 1]
        return self.level * jnp.fft.irfft2(jnp.fft.rfft2(white) * half_filter, white.shape[-2:])

    def attenuate_correction(self, correction: Image) -> Image:
        """Attenuates `correction` at frequencies where this noise is weaker than white noise."""
        attenuation = self._replace(amplitude=jnp.minimum(self.amplitude, 1))
        return attenuation.shape_noise(correction / self.level)

    def draw(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Image:
        return self.shape_noise(jax.random.normal(key, shape))


def sample_correlated_noise(key: PRNGKeyArray, white: Image) -> tuple[CorrelatedNoise, Image]:
    """Draws a noise model typical of filtered back-projection, and applies it to `white`.

    The noise is also anisotropic (streaks), which the model does not describe: the direction varies
    across a real slice, so the network must infer it from the image.

    Args:
        key: The random key.
        white: Standard normal noise of shape (rows, columns).

    Returns:
        The noise model, and the correlated noise at σ = 1.
    """
    spectrum_key, level_key, streak_key = jax.random.split(key, 3)
    noise_model = CorrelatedNoise.normalized(
        _sample_amplitude(spectrum_key), _sample_level_map(level_key, white.shape)
    )
    return noise_model, noise_model.shape_noise(_add_streaks(streak_key, white))


def _sample_amplitude(key: PRNGKeyArray) -> Array:
    """Draws a spectrum from a ramp, a reconstruction kernel's roll-off, a white floor and ripple.

    Back-projection makes the power proportional to frequency, as it is in most draws.
    """
    shape_key, ripple_key = jax.random.split(key)
    low, high = jnp.array(
        [[0.0, 0.0, 1.5, -9.0, np.log(0.003)], [3.0, 1.0, 4.0, -2.0, np.log(0.02)]]
    )
    ramp, cutoff_quantile, sharpness, log_floor, log_offset = jax.random.uniform(
        shape_key, (5,), float, low, high
    )
    # Cutoffs below 0.14 cycles per pixel are rare: they come from interpolation to fine pixels.
    log_cutoff = jnp.interp(cutoff_quantile, jnp.array([0, 0.08, 1]), np.log([0.07, 0.14, 0.8]))
    roll_off = jnp.exp(-((FREQUENCIES / jnp.exp(log_cutoff)) ** sharpness))
    power = (FREQUENCIES + jnp.exp(log_offset)) ** jnp.minimum(ramp, 1) * roll_off
    ripple = 0.08 * jax.random.normal(ripple_key, power.shape)
    return jnp.sqrt(power + jnp.exp(log_floor) * power.max()) * jnp.exp(ripple)


def _sample_level_map(key: PRNGKeyArray, shape: tuple[int, ...]) -> Image:
    offset_key, field_key = jax.random.split(key)
    field = jax.image.resize(jax.random.normal(field_key, (3, 3)), shape, "cubic")
    return jnp.exp(jax.random.uniform(offset_key, (), float, -0.8, 0.6) + 0.12 * field)


def _add_streaks(key: PRNGKeyArray, white: Image) -> Image:
    """Concentrates power around a random direction, and preserves its mean over directions."""
    direction, strength = jax.random.uniform(key, (2,))
    angle = np.arctan2(np.fft.fftfreq(white.shape[0])[:, None], np.fft.fftfreq(white.shape[1]))
    concentration = 2.5 * strength**2
    power = jnp.exp(concentration * jnp.cos(2 * (angle - jnp.pi * direction)))
    return jnp.fft.ifft2(jnp.fft.fft2(white) * jnp.sqrt(power / jnp.i0(concentration))).real
