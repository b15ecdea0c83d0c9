"""Priors with a closed-form denoiser and posterior: the ground truth for testing samplers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ..sde_lib import Image, Scalar


class PixelMixture(NamedTuple):
    """A prior of independent pixels, each with the density Σₖ wₖ N(μₖ, sₖ²).

    The last axis indexes the components. Any leading axes broadcast against the image.
    """

    weights: Float[Array, "... components"]
    means: Float[Array, "... components"]
    stds: Float[Array, "... components"]

    @classmethod
    def gaussian(cls, mean: float, std: float) -> PixelMixture:
        return cls(jnp.ones(1), jnp.array([mean]), jnp.array([std]))

    def posterior(self, y: Image, sigma: Scalar) -> PixelMixture:
        """Returns p(x | y) for y = x + σ z, which is also a pixelwise Gaussian mixture.

        With gₖ = sₖ² / (sₖ² + σ²), component k has the mean μₖ + gₖ (y - μₖ), the variance gₖ σ²,
        and a weight proportional to wₖ N(y; μₖ, sₖ² + σ²).
        """
        residual = y[..., None] - self.means
        variance = self.stds**2 + sigma**2
        log_evidence = jnp.log(self.weights) - (residual**2 / variance + jnp.log(variance)) / 2
        gain = self.stds**2 / variance
        stds = jnp.broadcast_to(sigma * jnp.sqrt(gain), residual.shape)
        return PixelMixture(jax.nn.softmax(log_evidence), self.means + gain * residual, stds)

    def mean(self) -> Array:
        return jnp.sum(self.weights * self.means, axis=-1)

    def std(self) -> Array:
        offsets = self.means - self.mean()[..., None]
        return jnp.sqrt(jnp.sum(self.weights * (self.stds**2 + offsets**2), axis=-1))

    def denoise(self, x: Image, sigma: Scalar) -> Image:
        """Returns E[x₀ | x₀ + σ z = x]."""
        return self.posterior(x, sigma).mean()

    def draw(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Image:
        component_key, noise_key = jax.random.split(key)
        component = jax.random.categorical(component_key, jnp.log(self.weights), shape=shape)
        values = self.means + self.stds * jax.random.normal(noise_key, (*shape, 1))
        return jnp.take_along_axis(values, component[..., None], axis=-1)[..., 0]
