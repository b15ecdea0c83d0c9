"""SNIPS (Kawar et al. 2021): annealed Langevin dynamics in the operator's SVD basis.

https://arxiv.org/abs/2105.14951
"""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from ..errors import UserError, require
from ..models.stationary import Stationary
from ..operators.base import SVDOperator
from ..operators.measurement import Measurement
from ..sampling import Sampler, State
from ..sde_lib import VESDE, Denoiser, Scalar
from .gaussian import gaussian_start


def snips(
    denoise: Denoiser,
    measurement: Measurement,
    fit: Stationary,
    sde: VESDE,
    steps: int,
    iterations: int,
    rate: float,
) -> Sampler:
    """`iterations` Langevin steps at each of `steps` levels, one network pass each.

    With r = Uᵀy - S Vᵀx and p the score in that basis, Vᵀx gains c·a·d + √(2 c a) z.
    Here c = `rate`,
    a = σ² - σ₀²/s² and a·d = r/s if σ s > σ₀, and otherwise
    a = σ² (1 - σ² s²/σ₀²) and a·d = σ² s r/σ₀² + a p. The last step only denoises.
    """
    operator, noise_std = measurement.operator, measurement.noise_std
    if not isinstance(operator, SVDOperator) or jnp.ndim(noise_std):
        raise UserError(
            "SNIPS needs white noise and an operator with an SVD, which sinograms and functions "
            "lack. Use moment_matching or projection."
        )
    require(
        steps >= 2 and iterations >= 1,
        f"SNIPS got {steps} levels of {iterations} steps. Give at least 2 and 1.",
    )
    s, y = operator.singular_values, operator.ut(measurement.y)

    def step(key: PRNGKeyArray, state: State, sigma: Scalar, sigma_next: Scalar) -> State:
        denoised = denoise(state.x, sigma)
        x, r = operator.vt(state.x), y - s * operator.vt(state.x)
        snr = (sigma * s / noise_std) ** 2
        share = 1 - jnp.minimum(snr, 1 / snr)
        below = sigma**2 * s * r / noise_std**2 + share * (operator.vt(denoised) - x)
        drift = jnp.where(snr > 1, r / s, below)
        noise = sigma * jnp.sqrt(2 * rate * share) * jax.random.normal(key, x.shape)
        moved = state.x + operator.v(rate * drift + noise)
        return state._replace(x=jnp.where(sigma_next > 0, moved, denoised))

    sigmas = jnp.append(sde.sigma(jnp.linspace(1, 0, steps)).repeat(iterations), 0.0)
    return Sampler(sigmas, gaussian_start(measurement, fit, sigmas[0]), step)
