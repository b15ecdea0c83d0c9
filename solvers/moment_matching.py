"""Posterior sampling by moment matching (Rozet et al. 2024, https://arxiv.org/abs/2405.13712)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..errors import require
from ..models.stationary import Stationary
from ..operators.krylov import LinearMap, dot, ratio
from ..operators.measurement import Measurement
from ..sampling import MULTISTEP_GRID_POWER, Sampler, build_multistep_step
from ..sde_lib import VESDE, Denoiser, Image, Scalar, build_power_grid
from .gaussian import GaussianSystem, gaussian_start

_MAX_AVERAGED_SIGMA = 0.75
"""Each step's E[clean | x, y] estimates the mean. Above this σ its Gaussian guess is too rough."""

_ROUNDING_TOLERANCE = 1e-6
"""A direction that keeps less than this share of its energy is only rounding error."""


def moment_matching(
    denoise: Denoiser,
    measurement: Measurement,
    fit: Stationary,
    sde: VESDE,
    steps: int,
    iterations: int,
) -> Sampler:
    """The reverse SDE of `conditioned`. A sample costs steps × (1 + iterations) network passes."""
    require(
        steps >= 2 and iterations >= 1,
        f"Moment matching got {steps} steps of {iterations} iterations. Give at least 2 and 1.",
    )
    sigmas = build_power_grid(sde.sigma_max, sde.sigma_min, steps, MULTISTEP_GRID_POWER)
    step = build_multistep_step(conditioned(denoise, measurement, fit, iterations))
    averaged = sigmas[:-1] <= jnp.maximum(_MAX_AVERAGED_SIGMA, sigmas[-2])
    start = gaussian_start(measurement, fit, sigmas[0])
    return Sampler(sigmas, start, step, averaged / averaged.sum())


def conditioned(
    denoise: Denoiser, measurement: Measurement, fit: Stationary, iterations: int
) -> Denoiser:
    """E[clean | x, y] = D + V Hᵀ (Σ + H V Hᵀ)⁻¹ (y - H D), with V = σ² ∂D/∂x.

    That is exact if the clean image is Gaussian given x. Each iteration takes one product with V.
    What the iterations leave of the misfit is explained with the V of `fit`, at no network cost.
    """
    power = fit.spectrum(measurement.operator.shape)

    def denoise_given_y(x: Image, sigma: Scalar) -> Image:
        denoised, pullback = jax.vjp(lambda noisy: denoise(noisy, sigma), x)
        guide = GaussianSystem(measurement, power * sigma**2 / (power + sigma**2))
        correction, remaining_misfit = _solve_minimal_residual(
            lambda image: sigma**2 * pullback(image)[0],
            guide,
            measurement.misfit(denoised),
            iterations,
        )
        return denoised + correction + guide.solve_image(remaining_misfit)

    return denoise_given_y


def _solve_minimal_residual(
    covariance: LinearMap, guide: GaussianSystem, misfit: Array, iterations: int
) -> tuple[Image, Array]:
    """V Hᵀ v and the residual of (Σ + H V Hᵀ) v = misfit, by generalised conjugate residuals.

    A learned V is neither symmetric nor positive, which this method allows. The guide's
    preconditioner proposes each direction, and is the norm in which the residual falls.
    """
    operator = guide.operator

    def iterate(index: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        correction, residual, moves, effects, weighted_effects = state
        dual = guide.precondition(residual)
        move = covariance(operator.adjoint(dual))
        effect = guide.noise_variance * dual + operator.apply(move)
        size = dot(effect, effect)
        overlaps = jax.vmap(dot, (0, None))(weighted_effects, effect)
        move -= jnp.tensordot(overlaps, moves, 1, precision="highest")
        effect -= jnp.tensordot(overlaps, effects, 1, precision="highest")
        weighted = guide.precondition(effect)
        is_new = dot(effect, effect) > _ROUNDING_TOLERANCE * size
        weighted *= ratio(is_new, dot(weighted, effect))
        length = dot(weighted, residual)
        return (
            correction + length * move,
            residual - length * effect,
            moves.at[index].set(move),
            effects.at[index].set(effect),
            weighted_effects.at[index].set(weighted),
        )

    moves, effects = (jnp.zeros((iterations, *shape)) for shape in (operator.shape, misfit.shape))
    start = (jnp.zeros(operator.shape), misfit, moves, effects, effects)
    return jax.lax.fori_loop(0, iterations, iterate, start)[:2]
