"""Dropout whose mask is cheap enough to recompute wherever it is used."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from .random_bits import draw_bits


def dropout(x: Array, rate: float, keys: PRNGKeyArray) -> Array:
    """Applies dropout with one key per image, so masks are independent of the batch's sharding."""
    bits = jax.vmap(lambda key: draw_bits(key, x.shape[1:]))(keys)
    return jnp.where(bits >= np.uint32(rate * 2**32), x * (1 / (1 - rate)), 0)
