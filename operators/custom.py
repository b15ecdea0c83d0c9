"""A user's own operator: a dense matrix, or any linear JAX function."""

import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import field
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from ..errors import require
from ..sde_lib import Image, Scalar
from .base import LinearOperator, Shape, SVDOperator
from .krylov import LinearMap

MAX_MATRIX_SIDE = 64 * 64
"""The most rows or columns of a dense matrix: its SVD takes time of the third power of this."""


def _times(matrix: Array, vector: Array) -> Array:
    return jnp.matmul(matrix, vector.ravel(), precision="highest")


class Matrix(SVDOperator):
    """A dense matrix, kept as its SVD, that acts on the image read row by row."""

    left: Float[Array, "measurements pixels"]
    values: Image
    right: Float[Array, "pixels pixels"]
    inner_iterations = 30

    @property
    def shape(self) -> Shape:
        return self.values.shape[0], self.values.shape[1]

    @property
    def singular_values(self) -> Array:
        return self.values

    def apply(self, x: Image) -> Array:
        return _times(self.left, self.values * self.vt(x))

    def v(self, coefficients: Array) -> Image:
        return _times(self.right, coefficients).reshape(self.shape)

    def vt(self, x: Image) -> Array:
        return _times(self.right.T, x).reshape(self.shape)

    def ut(self, y: Array) -> Array:
        return _times(self.left.T, y).reshape(self.shape)

    def preconditioner(self, spectrum: Image, noise_variance: Array) -> LinearMap:
        """Exact for a white prior, on the range of H. The rest of y says nothing about x."""
        power = noise_variance.mean() + self.values**2 * spectrum.mean()
        return lambda y: _times(self.left, self.ut(y) / power)


class Function(LinearOperator):
    """A linear function, transposed by automatic differentiation."""

    function: LinearMap
    gain: Scalar
    """A typical singular value, of those that are not zero."""
    image_shape: Shape = field(pytree_node=False)
    inner_iterations = 30

    @property
    def shape(self) -> Shape:
        return self.image_shape

    def apply(self, x: Image) -> Array:
        return self.function(x)

    def adjoint(self, y: Array) -> Image:
        return jax.vjp(self.function, jnp.zeros(self.shape))[1](y)[0]

    def preconditioner(self, spectrum: Image, noise_variance: Array) -> LinearMap:
        return lambda y: y / (noise_variance + self.gain**2 * spectrum.mean())


def from_matrix(shape: Shape, matrix: ArrayLike) -> Matrix:
    """y = matrix @ image.ravel()."""
    matrix, pixels = np.asarray(matrix), shape[0] * shape[1]
    require(
        matrix.ndim == 2 and matrix.shape[1] == pixels,
        f"The matrix has shape {matrix.shape}, but an image of {shape} needs {pixels} columns.",
    )
    require(
        max(matrix.shape) <= MAX_MATRIX_SIDE,
        f"The matrix has shape {matrix.shape}, but at most {MAX_MATRIX_SIDE} rows and columns are "
        "allowed. Give the operator as a JAX function instead.",
    )
    require(
        np.isrealobj(matrix) and np.isfinite(matrix).all() and matrix.any(),
        "The matrix is complex, all zero or not finite. Give real, finite entries.",
    )
    left, values, right = np.linalg.svd(matrix.astype(float), full_matrices=len(matrix) < pixels)
    missing = (0, pixels - len(values))
    factors = np.pad(left, ((0, 0), missing)), np.pad(values, missing).reshape(shape), right.T
    return Matrix(*(jnp.asarray(factor, jnp.float32) for factor in factors))


def from_function(shape: Shape, function: LinearMap) -> Function:
    """y = function(image). Bind arrays with `jax.tree_util.Partial`: they stay arguments."""
    a, b = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    of_a, of_b, of_both = (np.asarray(function(jnp.asarray(x))) for x in (a, b, 2 * a - 3 * b))
    require(
        np.isrealobj(of_both),
        "The function returns complex numbers. Stack their real and imaginary parts.",
    )
    require(
        np.linalg.norm(of_both - 2 * of_a + 3 * of_b) < 1e-2 * np.linalg.norm(of_both),
        "The function is zero or not linear: f(2a - 3b) must equal 2 f(a) - 3 f(b). Remove any "
        "offset, clipping or other non-linear step.",
    )
    operator = Function(jax.tree_util.Partial(function), jnp.ones(()), shape)
    gain = jnp.linalg.norm(operator.adjoint(jnp.asarray(of_a))) / np.linalg.norm(of_a)
    return operator.replace(gain=gain)
