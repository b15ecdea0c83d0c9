"""Iterative solvers. Each traces its matrix once, and gives every vmapped sample its own steps."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

type LinearMap = Callable[[Array], Array]

_TOLERANCE = 1e-4
"""The relative residual at which to stop. Much below it, float32 only adds rounding error."""


def dot(a: Array, b: Array) -> Array:
    """An inner product that a GPU does not round to TF32."""
    return jnp.sum(a * b)


def ratio(numerator: Array, denominator: Array) -> Array:
    """A step length, which is zero once there is nothing left to solve."""
    return jnp.where(denominator > 0, numerator / denominator, 0.0)


def conjugate_gradients(
    matrix: LinearMap, b: Array, iterations: int, precondition: LinearMap = lambda r: r
) -> Array:
    """Solves a symmetric, positive system from zero, in at most `iterations` products."""

    def should_continue(state: tuple[Array, ...]) -> Array:
        count, _, residual, _, _ = state
        return (count < iterations) & (dot(residual, residual) > _TOLERANCE**2 * dot(b, b))

    def iterate(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, x, residual, direction, previous_energy = state
        descent = precondition(residual)
        energy = dot(residual, descent)
        direction = descent + ratio(energy, previous_energy) * direction
        product = matrix(direction)
        step = ratio(energy, dot(direction, product))
        return count + 1, x + step * direction, residual - step * product, direction, energy

    zero = jnp.zeros_like(b)
    start: tuple[Array, ...] = (jnp.array(0), zero, b, zero, jnp.zeros(()))
    return jax.lax.while_loop(should_continue, iterate, start)[1]
