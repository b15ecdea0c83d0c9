"""The probability-flow ODE (Song et al. 2021): a sampler's step, and the log-likelihood.

On x / α and against ln σ, the ODE of every SDE is dx/d ln σ = x - D(x, σ).
"""

from collections.abc import Callable
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from .models.stationary import Stationary
from .sampling import State, Step
from .sde_lib import VESDE, Denoiser, Image, Scalar

MAX_STEPS = 2000


def probability_flow(denoise: Denoiser, tolerance: float) -> Step:
    """Follows the ODE from σ to σ′ > 0."""

    def step(key: PRNGKeyArray, state: State, sigma: Scalar, sigma_next: Scalar) -> State:
        x = _solve(lambda x, s: x - denoise(x, s), state.x, sigma, sigma_next, tolerance)
        return state._replace(x=x)

    return step


def log_likelihood(
    denoise: Denoiser, fit: Stationary, span: VESDE, key: PRNGKeyArray, x: Image, tolerance: float
) -> Scalar:
    """ln p(x) at σ_min, for the flow that ends in `fit` plus noise at σ_max.

    The divergence is Hutchinson's unbiased estimate from one vector of signs.
    """
    probe = jax.random.rademacher(key, x.shape, x.dtype)

    def field(state: tuple[Image, Scalar], sigma: Scalar) -> tuple[Image, Scalar]:
        velocity, pull_back = jax.vjp(lambda x: x - denoise(x, sigma), state[0])
        return velocity, jnp.mean(probe * pull_back(probe)[0])

    end, growth = _solve(field, (x, jnp.zeros(())), span.sigma_min, span.sigma_max, tolerance)
    return fit.log_density(end, span.sigma_max) + growth * x.size


def bits_per_dimension(log_density: Scalar, dimensions: int, bin_width: float) -> Scalar:
    """The code length of whole-numbered data, from the density of their dequantised values."""
    return -(log_density / dimensions + jnp.log(bin_width)) / jnp.log(2)


def _solve(field: Callable, state: Any, sigma: Any, sigma_end: Any, tolerance: float) -> Any:
    """Dormand-Prince 5(4) against ln σ. The result is NaN if `MAX_STEPS` do not reach the end."""
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda log_sigma, y, args: field(y, jnp.exp(log_sigma))),
        diffrax.Dopri5(),
        jnp.log(sigma),
        jnp.log(sigma_end),
        jnp.log(sigma_end / sigma) / 100,
        state,
        stepsize_controller=diffrax.PIDController(tolerance, tolerance, norm=_worst_rms),
        adjoint=diffrax.ForwardMode(),
        max_steps=MAX_STEPS,
        throw=False,
    )
    solved = solution.result == diffrax.RESULTS.successful
    return jax.tree.map(lambda y: jnp.where(solved, y[0], jnp.nan), solution.ys)


def _worst_rms(errors: Any) -> Scalar:
    """Keeps the one number that sums the divergence from being lost among the pixels."""
    return jnp.sqrt(jnp.max(jnp.array([jnp.mean(e**2) for e in jax.tree.leaves(errors)])))
