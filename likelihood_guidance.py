"""Conditioning on a measurement y: from a prior's denoiser D(x, σ) to a sampler of p(x | y).

There are three ways, and `posterior/registry.py` lists the samplers of each.

1. **Start the reverse SDE at y**, for y = x + σ₀ z. Such an image is a state of the forward
   diffusion at σ₀, so the prior's reverse SDE from there samples the posterior exactly, with no
   likelihood term: `build_multistep_sampler` and `build_euler_sampler`. If z is correlated, the
   diffusion adds the same correlated noise, and the denoiser is told its spectrum.
   A scan at a higher dose is a state of that diffusion too, so the SDE can stop at its level.
2. **Add a likelihood score** to the prior's: `build_guided_euler_sampler`, the published update.
   Given y, the forward process is a bridge whose drift cancels this term in the reverse SDE, so
   keeping it counts y twice. Under a flat prior the variance is σ₀²/3 where it should be σ₀².
3. **Condition the denoiser or the state on y = H x + z**, for any linear H. `solvers/` has one file
   for each paper: moment matching replaces D with E[x₀ | x, y], SNIPS runs Langevin dynamics in the
   SVD basis of H, and projection moves the state onto the data.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import PRNGKeyArray

from . import sampling
from .correlated_noise import CorrelatedNoise
from .sampling import Noise, Sampler, State, Step
from .sde_lib import VESDE, Denoiser, Image, Scalar, build_power_grid, score

_EULER_GRID_POWER = 2.0
_END_TIME = 1e-5


class NoisyImage(NamedTuple):
    """The measurement y = x + σ₀ z, in model units.

    Attributes:
        y: The noisy image, of shape (rows, columns).
        sigma: The noise level σ₀.
        sigma_end: The last noise level of the reverse SDE, from which it jumps to D.
        mean: D(y, σ₀), the first network evaluation of every sample, made once for all.
        noise: The spectrum and level map of z. None stands for white noise.
        retained_variance: The fraction f of the noise's variance that the target keeps. Above 0,
            the target is the diffusion's state at √f σ₀, whose posterior mean is
            f y + (1 - f) D(y, σ₀), and `sigma_end` is not used.
    """

    y: Image
    sigma: Scalar | np.float32
    sigma_end: Scalar | np.float32
    mean: Image | None = None
    noise: CorrelatedNoise | None = None
    retained_variance: Scalar | np.float32 | float = 0.0


def build_multistep_sampler(
    denoise: Denoiser, image: NoisyImage, sde: VESDE, steps: int
) -> Sampler:
    """Returns the reverse SDE from y, solved by DPM-Solver++ in `steps` network evaluations."""
    return build_denoising_sampler(
        sampling.build_multistep_step, sampling.MULTISTEP_GRID_POWER, denoise, image, steps
    )


def build_euler_sampler(denoise: Denoiser, image: NoisyImage, sde: VESDE, steps: int) -> Sampler:
    """Returns the reverse SDE from y, solved by Euler-Maruyama in `steps` network evaluations."""
    return build_denoising_sampler(
        sampling.build_euler_step, _EULER_GRID_POWER, denoise, image, steps
    )


def build_denoising_sampler(
    build_step: Callable[[Denoiser, Noise], Step],
    grid_power: float,
    denoise: Denoiser,
    image: NoisyImage,
    steps: int,
) -> Sampler:
    """Returns the exact posterior sampler: dx = -g² s(x, σ) dt + g dw̄, from x = y at σ = σ₀.

    Song et al. 2021, https://arxiv.org/abs/2011.13456.

    Args:
        build_step: Discretises that SDE.
        grid_power: The noise levels are evenly spaced in σ^(1 / grid_power), or in ln σ if the
            target retains noise.
        denoise: The prior's denoiser.
        image: The measurement. Its `mean` is required.
        steps: The number of noise levels, one network evaluation each.
    """
    y, sigma, sigma_end, mean, noise, retained_variance = image
    assert mean is not None
    sigmas = jnp.where(
        retained_variance > 0,
        sigma * retained_variance ** jnp.linspace(0, 0.5, steps + 1),
        build_power_grid(sigma, jnp.minimum(sigma_end, sigma), steps, grid_power),
    )
    draw_noise = jax.random.normal if noise is None else noise.draw

    def start(key: PRNGKeyArray) -> State:
        return build_step(lambda x, sigma: mean, draw_noise)(key, State.at(y), sigmas[0], sigmas[1])

    return Sampler(sigmas[1:], start, build_step(bind_noise(denoise, noise), draw_noise))


def bind_noise(denoise: Denoiser, noise: CorrelatedNoise | None) -> Denoiser:
    """Returns the denoiser for this noise. Only a prior trained on correlated noise takes one."""
    return denoise if noise is None else Partial(denoise, noise_model=noise)


def compute_likelihood_score(x: Image, sigma: Scalar, y: Image, sigma_y: Scalar) -> Image:
    """Returns ∇ₓ log N(y; x, σ₀² - σ²), which takes y as the forward process's state at σ₀."""
    return (y - x) / ((sigma_y - sigma) * (sigma_y + sigma))


def build_guided_euler_sampler(
    denoise: Denoiser, image: NoisyImage, sde: VESDE, steps: int
) -> Sampler:
    """Returns the published update, which counts y twice and so misses the posterior.

    From x = y, at those of `steps` evenly spaced times where σ(t) < σ₀:
    x ← x + g² [s(x, t) + (y - x)/(σ₀² - σ²)] Δt + g √Δt z.
    The other times are skipped at run time, so one compiled loop serves every σ₀.
    Teneggi et al. 2023, https://arxiv.org/abs/2302.03791.
    """
    y, sigma_y, dt = image.y, jnp.asarray(image.sigma), (1 - _END_TIME) / (steps - 1)

    def update(key: PRNGKeyArray, state: State, sigma: Scalar) -> State:
        x, variance = state.x, sde.diffusion_squared(sigma) * dt
        gradient = score(denoise, x, sigma) + compute_likelihood_score(x, sigma, y, sigma_y)
        noise = jnp.sqrt(variance) * jax.random.normal(key, x.shape)
        return state._replace(x=x + variance * gradient + noise)

    def step(key: PRNGKeyArray, state: State, sigma: Scalar, sigma_next: Scalar) -> State:
        return jax.lax.cond(sigma < sigma_y, lambda: update(key, state, sigma), lambda: state)

    sigmas = jnp.append(sde.sigma(jnp.linspace(1, _END_TIME, steps)), 0.0)
    return Sampler(sigmas, lambda key: State.at(y), step)
