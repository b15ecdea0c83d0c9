"""The 1×1 convolution."""

import jax
from jax import lax
from jaxtyping import Array

LAYOUT = ("NHWC", "HWIO", "NHWC")


def conv1x1(x: Array, matrix: Array) -> Array:
    """Returns `x @ matrix`, for `x` of shape (..., in) and `matrix` of shape (in, out)."""
    is_memory_bound = x.ndim == 4 and x.shape[1] * x.shape[2] >= 128**2 and len(matrix) > 1
    on_cpu = jax.default_backend() == "cpu"
    return (conv1x1_unflattened if on_cpu and is_memory_bound else matmul_channels)(x, matrix)


def matmul_channels(x: Array, matrix: Array) -> Array:
    """Flattens the pixel axes, so that the gradient is one matmul without a transposition."""
    return (_flatten_pixels(x) @ matrix).reshape(*x.shape[:-1], -1)


def contract_pixels(x: Array, cotangent: Array) -> Array:
    """Returns Σ x[p, i] cotangent[p, j] over all pixels p, of shape (in, out)."""
    return _flatten_pixels(x).T @ _flatten_pixels(cotangent)


@jax.custom_vjp
def conv1x1_unflattened(x: Array, matrix: Array) -> Array:
    """Avoids the reshape, for which XLA would compute and store `x` a second time."""
    return lax.conv_general_dilated(x, matrix[None, None], (1, 1), "SAME", dimension_numbers=LAYOUT)


conv1x1_unflattened.defvjp(
    lambda x, matrix: (conv1x1_unflattened(x, matrix), (x, matrix)),
    lambda residuals, cotangent: (
        conv1x1_unflattened(cotangent, residuals[1].T),
        contract_pixels(residuals[0], cotangent),
    ),
)


def _flatten_pixels(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])
