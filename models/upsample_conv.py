"""`fir_up` followed by a 3×3 convolution, fused on a CPU."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from .convolution import conv3x3
from .pointwise import contract_pixels, matmul_channels
from .resampling import fir_up


@jax.jit
def conv3x3_after_fir_up(x: Array, kernel: Array) -> Array:
    """Returns `conv3x3(fir_up(x), kernel)`, of shape (batch, 2 rows, 2 columns, out)."""
    if jax.default_backend() != "cpu":
        return conv3x3(fir_up(x), kernel)
    return upsample_conv3x3_cpu(x, kernel)


@jax.custom_vjp
def upsample_conv3x3_cpu(x: Array, kernel: Array) -> Array:
    """Mixes channels before upsampling, on a quarter of the pixels: the two operations commute."""
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    return _upsample_taps(
        [_upsample_taps([matmul_channels(padded, tap) for tap in row], 2) for row in kernel], 1
    )


def _upsample_conv3x3_backward(
    residuals: tuple[Array, Array], cotangent: Array
) -> tuple[Array, Array]:
    x, kernel = residuals
    padded = jnp.pad(cotangent, ((0, 0), (2, 2), (2, 2), (0, 0)))
    tap_cotangents = [
        part
        for row in _transpose_upsample_taps(padded, 1)
        for part in _transpose_upsample_taps(row, 2)
    ]
    taps = kernel.reshape(9, *kernel.shape[2:])
    first, *rest = (
        matmul_channels(part, tap.T) for part, tap in zip(tap_cotangents, taps, strict=True)
    )
    kernel_gradient = jnp.stack([contract_pixels(x, part) for part in tap_cotangents]).reshape(
        kernel.shape
    )
    return sum(rest, first), kernel_gradient


upsample_conv3x3_cpu.defvjp(
    lambda x, kernel: (upsample_conv3x3_cpu(x, kernel), (x, kernel)), _upsample_conv3x3_backward
)


def _upsample_taps(taps: Sequence[Array], axis: int) -> Array:
    """Upsamples three arrays along `axis`, and sums them at the offsets -1, 0 and 1.

    Each must have one zero of padding at both ends of that axis.
    """
    size = taps[0].shape[axis] - 2
    a, b, c = ([lax.slice_in_dim(x, k, k + size, 1, axis) for k in range(3)] for x in taps)
    not_first, not_last = _build_boundary_masks(size, axis, a[0].dtype)
    even = 3 * (a[0] + b[1] + c[1]) + not_first * a[1] + b[0] + c[2]
    odd = 3 * (a[1] + b[1] + c[2]) + a[0] + b[2] + not_last * c[1]
    pairs = jnp.stack([even / 4, odd / 4], axis + 1)
    return pairs.reshape(*even.shape[:axis], -1, *even.shape[axis + 1 :])


def _transpose_upsample_taps(padded: Array, axis: int) -> list[Array]:
    """Maps a cotangent with two zeros at both ends of `axis` to those of the unpadded taps."""
    size = padded.shape[axis] // 2 - 2
    g = [lax.slice_in_dim(padded, k, k + 2 * size - 1, 2, axis) for k in range(6)]
    not_first, not_last = _build_boundary_masks(size, axis, padded.dtype)
    return [
        (not_first * g[2] + 3 * (g[3] + g[4]) + g[5]) / 4,
        (g[1] + 3 * (g[2] + g[3]) + g[4]) / 4,
        (g[0] + 3 * (g[1] + g[2]) + not_last * g[3]) / 4,
    ]


def _build_boundary_masks(size: int, axis: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Masks the FIR filter's tails outside the image, where the convolution must read zeros."""
    index = np.arange(size).reshape(-1, *[1] * (3 - axis))
    return (index > 0).astype(dtype), (index < size - 1).astype(dtype)
