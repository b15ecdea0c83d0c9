"""What every linear operator offers, and what an SVD adds."""

from abc import ABC, abstractmethod
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax.struct import PyTreeNode, field
from jaxtyping import Array

from ..sde_lib import Image
from .krylov import LinearMap, conjugate_gradients

type Shape = tuple[int, int]

SINGULAR_VALUE_CUTOFF = 0.05
"""A pseudo-inverse drops singular values below this share of the largest: they amplify noise."""


class LinearOperator(PyTreeNode, ABC):
    """H, as a pytree: arrays are leaves and only shapes are static."""

    kind: type | None = field(pytree_node=False, default=None, kw_only=True, repr=False)
    """The operator's own class. JAX 0.10 takes dataclasses with the same fields for equal, and
    without this `jit` would now and then run one operator's program for another."""

    zero_hu: ClassVar[float] = 0.0
    """The uniform image that reads zero: a scan's data are H(HU - zero_hu)."""

    inner_iterations: ClassVar[int] = 8
    """Conjugate-gradient steps that `preconditioner` needs to give a rough inverse."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", type(self))

    @property
    @abstractmethod
    def shape(self) -> Shape:
        """The image's rows and columns."""

    @abstractmethod
    def apply(self, x: Image) -> Array:
        """H x."""

    @abstractmethod
    def adjoint(self, y: Array) -> Image:
        """Hᵀ y."""

    @property
    def data_shape(self) -> tuple[int, ...]:
        return jax.eval_shape(self.apply, jax.ShapeDtypeStruct(self.shape, jnp.float32)).shape

    def observed(self) -> Array:
        """Which entries of y hold a measurement. The others are zero."""
        return jnp.ones(self.data_shape, bool)

    @abstractmethod
    def preconditioner(self, spectrum: Image, noise_variance: Array) -> LinearMap:
        """A cheap, symmetric, positive stand-in for (Σ + H C Hᵀ)⁻¹.

        C is the stationary covariance whose eigenvalues are `spectrum`, in `fft2`'s layout.
        """

    def pseudo_inverse(self, y: Array) -> Image:
        """H⁺ y, by conjugate gradients. However early they stop, I - H⁺H does not expand."""
        weigh = self.preconditioner(jnp.ones(self.shape), jnp.zeros(()))
        return conjugate_gradients(
            lambda x: self.adjoint(weigh(self.apply(x))),
            self.adjoint(weigh(y)),
            self.inner_iterations,
        )

    def reconstruct(self, y: Array) -> Image:
        """The plain reconstruction, which uses no prior."""
        return self.pseudo_inverse(y)


class SVDOperator(LinearOperator):
    """H = U S Vᵀ, with V square. Columns of U whose singular value is zero are arbitrary."""

    @property
    @abstractmethod
    def singular_values(self) -> Array:
        """The diagonal of S, shaped like Vᵀ x."""

    @abstractmethod
    def v(self, coefficients: Array) -> Image: ...

    @abstractmethod
    def vt(self, x: Image) -> Array: ...

    @abstractmethod
    def ut(self, y: Array) -> Array: ...

    def adjoint(self, y: Array) -> Image:
        return self.v(self.singular_values * self.ut(y))

    def pseudo_inverse(self, y: Array) -> Image:
        s = self.singular_values
        return self.v(jnp.where(s > SINGULAR_VALUE_CUTOFF * s.max(), 1 / s, 0) * self.ut(y))


def fourier_filter(x: Array, gain: Array) -> Array:
    """Multiplies the 2-D transform of x by `gain`, the `fft2` of a real kernel."""
    return jnp.fft.irfft2(jnp.fft.rfft2(x) * gain[:, : x.shape[1] // 2 + 1], x.shape)


def hartley(x: Array) -> Array:
    """The 2-D Hartley transform, Re F x - Im F x: real, orthogonal and its own inverse."""
    transform = jnp.fft.fft2(x, norm="ortho")
    return transform.real - transform.imag
