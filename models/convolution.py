"""The 3×3 convolution of every layer. Its implementation depends on the backend and shape."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from .pointwise import LAYOUT, contract_pixels, matmul_channels

# The transforms of Winograd's F(4, 3) at the points 0, ±1, ±2 and ∞.
# Lavin and Gray 2016, https://arxiv.org/abs/1509.09308.
_INPUT_TRANSFORM = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL_TRANSFORM = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_OUTPUT_TRANSFORM = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)


@jax.jit  # Layers of equal shape share one trace.
def conv3x3(x: Array, kernel: Array) -> Array:
    """Returns the zero-padded 3×3 convolution of `x`, of shape (batch, rows, columns, out).

    Other backends than the CPU use XLA's convolution, which is cuDNN's on a GPU.

    Args:
        x: Features of shape (batch, rows, columns, in).
        kernel: Weights of shape (3, 3, in, out).
    """
    if jax.default_backend() != "cpu":
        return conv_xla(x, kernel)
    return (conv3x3_im2col if _should_use_im2col(x, kernel) else conv3x3_cpu)(x, kernel)


def _should_use_im2col(x: Array, kernel: Array) -> bool:
    """Returns whether there are so few pixels that reading the weights dominates the time."""
    return x.size // x.shape[-1] <= min(kernel.shape[2:]) // 2


def conv3x3_im2col(x: Array, kernel: Array) -> Array:
    """Uses one matrix product. Neither it nor its gradient rearranges the weights."""
    patches = _concatenate_neighbours(_concatenate_neighbours(x, 2), 1)
    return matmul_channels(patches, kernel.reshape(-1, kernel.shape[-1]))


def conv_xla(x: Array, kernel: Array, column_stride: int = 1) -> Array:
    return lax.conv_general_dilated(x, kernel, (1, column_stride), "SAME", dimension_numbers=LAYOUT)


@jax.custom_vjp
def conv3x3_cpu(x: Array, kernel: Array) -> Array:
    """Has a custom VJP, because XLA's gradient is 30 to 70 times slower inside a loop."""
    if kernel.shape[-1] == 1:
        return _conv3x3_single_output(x, kernel)
    if max(kernel.shape[2:]) <= 16 and x.shape[2] % 2 == 0:
        is_narrow = kernel.shape[3] <= 4 and x.shape[2] % 4 == 0
        return _conv3x3_grouped_pixels(x, kernel, 4 if is_narrow else 2)
    return _conv3x3_winograd(x, kernel) if _should_use_winograd(x, kernel) else conv_xla(x, kernel)


def _conv3x3_backward(residuals: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, kernel = residuals
    if _should_use_winograd(x, kernel):
        pairs = zip(
            _transform_row_tiles(x),
            _apply_transform(_OUTPUT_TRANSFORM.T, [cotangent[:, i::4] for i in range(4)]),
            strict=True,
        )
        kernel_gradient = jnp.stack(
            _apply_transform(
                _KERNEL_TRANSFORM.T, [_correlate_columns(tile, part) for tile, part in pairs]
            )
        )
    else:
        kernel_gradient = _correlate_columns(_concatenate_neighbours(x, 1), cotangent)
    kernel_gradient = kernel_gradient.reshape(3, kernel.shape[2], 3, -1).swapaxes(1, 2)[:, ::-1]
    return conv3x3_cpu(cotangent, kernel[::-1, ::-1].swapaxes(2, 3)), kernel_gradient


conv3x3_cpu.defvjp(lambda x, kernel: (conv3x3_cpu(x, kernel), (x, kernel)), _conv3x3_backward)


def _should_use_winograd(x: Array, kernel: Array) -> bool:
    """Returns whether the layer is compute-bound, and large enough to justify the compile time.

    Memory bandwidth limits layers with few channels, and reading the weights those with few pixels.
    In bfloat16 the transforms would lose too much precision.
    """
    pixel_count = x.size // x.shape[-1]
    is_large = (
        min(kernel.shape[2:]) >= 32 and pixel_count >= 1024 and pixel_count * kernel.size >= 2**27
    )
    return is_large and x.shape[1] % 4 == 0 and x.dtype == jnp.float32


def _conv3x3_winograd(x: Array, kernel: Array) -> Array:
    """Computes four output rows from six 1×3 convolutions, which halves the multiplications.

    Transforming the columns too would halve them again, but costs more in memory traffic.
    """
    pairs = zip(
        _transform_row_tiles(x), _apply_transform(_KERNEL_TRANSFORM, list(kernel)), strict=True
    )
    rows = _apply_transform(_OUTPUT_TRANSFORM, [conv_xla(tile, taps[None]) for tile, taps in pairs])
    return jnp.stack(rows, 2).reshape(*x.shape[:3], -1)


def _transform_row_tiles(x: Array) -> list[Array]:
    padded = jnp.pad(x, ((0, 0), (1, 1), (0, 0), (0, 0)))
    return _apply_transform(
        _INPUT_TRANSFORM, [padded[:, i : i + x.shape[1] - 3 : 4] for i in range(6)]
    )


def _apply_transform(matrix: np.ndarray, parts: Sequence[Array]) -> list[Array]:
    """Returns `matrix @ parts`, as sums that skip the zero coefficients."""
    terms = [[c * part for c, part in zip(row, parts, strict=True) if c] for row in matrix.tolist()]
    return [sum(rest, first) for first, *rest in terms]


def _conv3x3_grouped_pixels(x: Array, kernel: Array, group_size: int) -> Array:
    """Computes adjacent pixels as the channels of one: XLA is slower with few channels."""
    margins = [(offset, group_size - 1 - offset) for offset in range(group_size)]
    shifted_kernels = [jnp.pad(kernel, ((0, 0), margin, (0, 0), (0, 0))) for margin in margins]
    return conv_xla(x, jnp.concatenate(shifted_kernels, -1), group_size).reshape(*x.shape[:3], -1)


def _conv3x3_single_output(x: Array, kernel: Array) -> Array:
    _, rows, columns, _ = x.shape
    taps = jnp.pad(x @ kernel.reshape(9, -1).T, ((0, 0), (1, 1), (1, 1), (0, 0)))
    shifted = [taps[:, k // 3 :, k % 3 :, k, None][:, :rows, :columns] for k in range(9)]
    return sum(shifted[1:], shifted[0])


def _concatenate_neighbours(x: Array, axis: int) -> Array:
    """Concatenates the pixels at offsets -1, 0 and 1 along `axis` on the channel axis."""
    padded = jnp.pad(x, [(int(a == axis),) * 2 for a in range(4)])
    return jnp.concatenate(
        [lax.slice_in_dim(padded, i, i + x.shape[axis], 1, axis) for i in range(3)], -1
    )


def _correlate_columns(x: Array, cotangent: Array) -> Array:
    """Sums x times `cotangent` over pixels at column offsets -1, 0 and 1, in one matmul."""
    return contract_pixels(x, _concatenate_neighbours(cotangent, 2))
