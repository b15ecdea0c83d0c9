"""Fixed filters and rearrangements of NHWC feature maps.

The filters are sums of shifted slices, because a depthwise convolution is much slower on a CPU.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array


def _pad_axis(x: Array, axis: int, mode: str = "constant") -> Array:
    return jnp.pad(x, [(int(a == axis),) * 2 for a in range(x.ndim)], mode=mode)


def _downsample_axis(x: Array, axis: int) -> Array:
    size, x = x.shape[axis], _pad_axis(x, axis)
    a, b, c, d = (lax.slice_in_dim(x, k, k + size - 1, 2, axis) for k in range(4))
    return (a + d + 3 * (b + c)) / 8


def _upsample_axis(x: Array, axis: int) -> Array:
    size, padded = x.shape[axis], _pad_axis(x, axis)
    neighbours = [lax.slice_in_dim(padded, k, k + size, 1, axis) for k in (0, 2)]
    pairs = jnp.stack([(3 * x + neighbour) / 4 for neighbour in neighbours], axis + 1)
    return pairs.reshape(*x.shape[:axis], 2 * size, *x.shape[axis + 1 :])


@jax.custom_vjp
def fir_down(x: Array) -> Array:
    """Halves the resolution with the FIR filter (1, 3, 3, 1)/8 and zero padding."""
    return _downsample_axis(_downsample_axis(x, 1), 2)


@jax.custom_vjp
def fir_up(x: Array) -> Array:
    """Doubles the resolution: four times the transpose of `fir_down`."""
    return _upsample_axis(_upsample_axis(x, 2), 1)


fir_down.defvjp(lambda x: (fir_down(x), None), lambda _, g: (fir_up(g) / 4,))
fir_up.defvjp(lambda x: (fir_up(x), None), lambda _, g: (fir_down(g) * 4,))


def resample(x: Array, direction: str, fir: bool) -> Array:
    """Resamples "down", "up", or not at all. Without `fir`, uses 2×2 means or repeats pixels."""
    if direction == "down":
        n, h, w, c = x.shape
        return fir_down(x) if fir else x.reshape(n, h // 2, 2, w // 2, 2, c).mean((2, 4))
    if direction == "up":
        return fir_up(x) if fir else x.repeat(2, 1).repeat(2, 2)
    return x


def binomial_blur(x: Array) -> Array:
    """Applies the filter (1, 2, 1)/4 along axes 1 and 2, with edge padding."""
    for axis in (1, 2):
        size, padded = x.shape[axis], _pad_axis(x, axis, "edge")
        a, b, c = (lax.slice_in_dim(padded, k, k + size, 1, axis) for k in range(3))
        x = (a + 2 * b + c) / 4
    return x


def compute_regional_mean(image: Array, region_size: int) -> Array:
    """Low-pass filters a 2D image by resampling it to a grid spacing of about `region_size`."""
    coarse_shape = [-(-side // region_size) for side in image.shape]
    return jax.image.resize(
        jax.image.resize(image, coarse_shape, "lanczos3"), image.shape, "lanczos3"
    )


def space_to_depth(x: Array, factor: int) -> Array:
    n, h, w, c = x.shape
    blocks = x.reshape(n, h // factor, factor, w // factor, factor * c)
    return blocks.swapaxes(2, 3).reshape(n, h // factor, w // factor, factor**2 * c)


def depth_to_space(x: Array, factor: int) -> Array:
    n, h, w, c = x.shape
    blocks = x.reshape(n, h, w, factor, c // factor)
    return blocks.swapaxes(2, 3).reshape(n, h * factor, w * factor, c // factor**2)
