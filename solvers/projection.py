"""Predictor-corrector sampling with a projection onto the data (Song et al. 2022).

https://arxiv.org/abs/2111.08005
"""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from ..errors import require
from ..models.stationary import Stationary
from ..operators.measurement import Measurement
from ..sampling import Sampler, State, apply_langevin, build_euler_step
from ..sde_lib import VESDE, Denoiser, Scalar
from .gaussian import gaussian_start


def projection(
    denoise: Denoiser,
    measurement: Measurement,
    fit: Stationary,
    sde: VESDE,
    steps: int,
    weight: float,
    snr: float,
) -> Sampler:
    """A Langevin corrector and an Euler predictor at each of `steps` levels: two network passes.

    Before each, x gains weight · H⁺(y + σ H z - H x). That takes y as exact, so on noisy data the
    samples copy its noise and their spread is too small.
    """
    require(
        steps >= 2 and 0 < weight <= 1,
        f"Projection got {steps} steps and weight {weight}. Give 2 or more, and one in (0, 1].",
    )

    def step(key: PRNGKeyArray, state: State, sigma: Scalar, sigma_next: Scalar) -> State:
        data_key, move_key = jax.random.split(key)
        misfit = measurement.misfit(state.x - sigma * jax.random.normal(data_key, state.x.shape))
        state = state._replace(x=state.x + weight * measurement.operator.pseudo_inverse(misfit))
        denoised = denoise(state.x, sigma)
        predicted = build_euler_step(lambda x, sigma: denoised)(move_key, state, sigma, sigma_next)
        corrected = apply_langevin(move_key, state.x, (denoised - state.x) / sigma**2, sigma, snr)
        return state._replace(x=jnp.where(sigma_next < sigma, predicted.x, corrected))

    sigmas = jnp.append(sde.sigma(jnp.linspace(1, 0, steps)).repeat(2), 0.0)
    return Sampler(sigmas, gaussian_start(measurement, fit, sigmas[0]), step)
