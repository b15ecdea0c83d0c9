"""Random numbers from a hash that XLA fuses into their consumer. On a CPU, threefry is a loop."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray


def draw_bits(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """Returns a keyed 32-bit hash of each element's index, by MurmurHash3's finaliser."""
    stride, start = jax.random.bits(key, (2,), jnp.uint32)
    h = jnp.arange(np.prod(shape), dtype=jnp.uint32).reshape(shape) * (stride | 1) + start
    h = (h ^ (h >> 16)) * np.uint32(0x85EBCA6B)
    return (h ^ (h >> 13)) * np.uint32(0xC2B2AE35)


def draw_uniform_noise(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """Returns uniform noise with mean 0 and variance 1."""
    return draw_bits(key, shape).astype(jnp.int32) * np.float32(3**0.5 / 2**31)


def draw_normal_noise(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """Returns standard normal noise, by inverting the distribution function."""
    odd_integers = (draw_bits(key, shape).astype(jnp.int32) >> 8) | 1  # Exact in float32.
    return np.float32(2**0.5) * jax.lax.erf_inv(odd_integers * np.float32(2**-23))
