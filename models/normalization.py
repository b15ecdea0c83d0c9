"""Normalisation of NHWC feature maps, concatenated along channels, with float32 statistics."""

from collections.abc import Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

_EPSILON = 1e-6


def choose_group_count(channel_count: int, max_group_count: int = 0) -> int:
    """Returns C's largest divisor up to `max_group_count`, or for 0 up to min(C // 4, 32)."""
    limit = max_group_count or max(min(channel_count // 4, 32), 1)
    return max(count for count in range(1, limit + 1) if channel_count % count == 0)


def group_norm(
    parts: Sequence[Array],
    scale: Array,
    bias: Array,
    epsilon: float = _EPSILON,
    max_group_count: int = 0,
) -> Array:
    """GroupNorm, from per-channel sums and one multiply-add."""
    x, channel_count = jnp.concatenate(parts, -1), len(scale)
    group_count = choose_group_count(channel_count, max_group_count)
    # Pooling by a matrix product keeps XLA from repeating this arithmetic at every pixel.
    membership = np.eye(group_count, dtype=np.float32).repeat(channel_count // group_count, axis=0)
    matmul = partial(jnp.matmul, precision="highest")

    moments = jnp.concatenate([_compute_moments(part.astype(jnp.float32)) for part in parts], -1)
    mean, mean_square = matmul(moments, membership * group_count / channel_count)
    inverse_std = lax.rsqrt(jnp.maximum(mean_square - mean**2, 0.0) + epsilon)
    mean, inverse_std = matmul(jnp.stack([mean, inverse_std]), membership.T)[:, :, None, None]
    return ((x - mean) * (inverse_std * scale) + bias).astype(x.dtype)


def _compute_moments(x: Array) -> Array:
    return jnp.stack([x.mean((1, 2)), (x * x).mean((1, 2))])


def pixel_norm(
    parts: Sequence[Array], scale: Array, bias: Array, epsilon: float = _EPSILON
) -> Array:
    """Normalises each pixel's channels to unit mean square, independently of the image size."""
    x = jnp.concatenate(parts, -1, dtype=jnp.float32)
    gain = lax.rsqrt((x * x).mean(-1, keepdims=True) + epsilon)
    return (x * gain * scale + bias).astype(parts[0].dtype)
