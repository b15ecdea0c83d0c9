"""Total-variation reconstruction, the classical baseline for few views."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ctsde.operators.measurement import Measurement
from ctsde.sde_lib import Image

_ITERATIONS, _INNER = 400, 6
_SLACK = 1e-3  # The best of 1e-2, 1e-3 and 1e-4 on a training slice.


def _gradient(x: Image) -> Array:
    return jnp.stack([jnp.diff(x, axis=0, append=x[-1:]), jnp.diff(x, axis=1, append=x[:, -1:])])


@jax.jit
def reconstruct(data: Measurement, strength: float, floor: float) -> Image:
    """Minimises weighted least squares + strength · TV over x ≥ floor (Beck and Teboulle 2009).

    The weights follow each ray's noise and filter along the detector, and are scaled so that the
    data term's curvature is at most 1.
    """
    operator, shape = data.operator, data.operator.shape
    weigh = operator.preconditioner(jnp.full(shape, _SLACK), data.noise_std**2)

    def power_step(_: int, x: Image) -> Image:
        return operator.adjoint(weigh(operator.apply(x / jnp.linalg.norm(x))))

    start = jax.random.normal(jax.random.key(0), shape)
    curvature = 1.1 * jnp.linalg.norm(jax.lax.fori_loop(0, 20, power_step, start))
    transpose = jax.linear_transpose(_gradient, start)

    def shrink(target: Image, dual: Array) -> tuple[Image, Array]:
        def primal(dual: Array) -> Image:
            return jnp.maximum(target - strength * transpose(dual)[0], floor)

        def ascend(_: int, dual: Array) -> Array:
            dual += _gradient(primal(dual)) / (8 * strength)
            return dual / jnp.maximum(jnp.hypot(*dual), 1)

        dual = jax.lax.fori_loop(0, _INNER, ascend, dual)
        return primal(dual), dual

    def step(i: int, state: tuple) -> tuple:
        x, ahead, dual = state
        new, dual = shrink(ahead + operator.adjoint(weigh(data.misfit(ahead))) / curvature, dual)
        return new, new + i / (i + 3) * (new - x), dual

    first = data.reconstruct()
    return jax.lax.fori_loop(0, _ITERATIONS, step, (first, first, jnp.zeros((2, *shape))))[0]
