"""The sampling loop, the predictors and correctors that it runs, and ensembles of samples.

Every step works on x / α, in which each SDE of `sde_lib` is variance-exploding. D(x, σ) is the
denoiser, s = (D - x) / σ² the score, and z ~ N(0, I). Unless it cites another paper, a step is from
Song et al. 2021, https://arxiv.org/abs/2011.13456.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from . import devices
from .errors import require
from .models.stationary import Stationary
from .sde_lib import SDE, Denoiser, Image, Levels, Scalar, score
from .units import IntensityMap

MULTISTEP_GRID_POWER = 7.0
"""The multistep solver's levels are evenly spaced in σ^(1/7)."""

_MAX_ENSEMBLE_VALUES = 2**30  # 4 GB: 4096 samples of 512².
_CHUNK_PIXELS = {"cpu": 2**16, "gpu": 2**21, "tpu": 2**21}
_MAX_CPU_BATCH_PIXELS = 16 * 16


class State(NamedTuple):
    """A noisy image, and the previous step's D and ln(σ/σ′), which a second-order step reads."""

    x: Image
    denoised: Image
    log_step: Scalar

    @classmethod
    def at(cls, x: Image) -> State:
        """Returns the state before the first step."""
        return cls(x, jnp.zeros_like(x), jnp.zeros((), x.dtype))


type Step = Callable[[PRNGKeyArray, State, Scalar, Scalar], State]
"""(key, state at σ, σ, σ′) -> state at σ′."""

type Corrector = Callable[[PRNGKeyArray, Image, Image, Scalar, float], Image]
"""(key, x, its score, σ, signal-to-noise ratio) -> the next x at the same σ."""

type Noise = Callable[[PRNGKeyArray, tuple[int, ...]], Image]
"""Draws the noise that the diffusion adds at σ = 1. The denoiser must assume the same noise."""

type _Gains = Callable[[Scalar, Scalar], tuple[Scalar | float, Scalar, Scalar]]


class Sampler(NamedTuple):
    """A discretised reverse process.

    Attributes:
        sigmas: The decreasing noise levels.
        start: Draws the state at `sigmas[0]`.
        step: Moves the state from one level to the next.
        mean_weights: If given, this weighted sum of each step's `denoised` estimates the mean.
    """

    sigmas: Levels
    start: Callable[[PRNGKeyArray], State]
    step: Step
    mean_weights: Levels | None = None


class SampleSet(NamedTuple):
    """Samples along the first axis, and the sampler's estimate of their mean if it has one."""

    samples: np.ndarray
    mean: np.ndarray | None


# The loop


def sample(sampler: Sampler, key: PRNGKeyArray) -> Image:
    """Draws one image."""
    return sample_with_mean(sampler, key)[0]


def sample_with_mean(sampler: Sampler, key: PRNGKeyArray) -> tuple[Image, Image | None]:
    """Draws one image in a `lax.scan`, and accumulates the estimate of `sampler.mean_weights`."""

    def advance(carry: tuple[State, Image | None], inputs: tuple) -> tuple[tuple, None]:
        (state, mean), (step_key, sigma, sigma_next, weight) = carry, inputs
        state = sampler.step(step_key, state, sigma, sigma_next)
        return (state, None if mean is None else mean + weight * state.denoised), None

    keys, weights = jax.random.split(key, len(sampler.sigmas)), sampler.mean_weights
    schedule = (keys[1:], sampler.sigmas[:-1], sampler.sigmas[1:], weights)
    start = sampler.start(keys[0])
    mean = None if weights is None else jnp.zeros_like(start.x)
    (state, mean), _ = jax.lax.scan(advance, (start, mean), schedule)
    return state.x, mean


def sample_ensemble(
    build_sampler: Callable[[Denoiser], Sampler],
    denoise: Denoiser,
    key: PRNGKeyArray,
    shape: tuple[int, ...],
    chunk_size: int,
    intensity: IntensityMap,
    on_progress: Callable[[int], Any] | None = None,
) -> SampleSet:
    """Draws independent samples in HU on all devices. Sample i depends on `key` and i alone.

    Args:
        build_sampler: A `jax.tree_util.Partial`, so that another measurement of the same shape
            reuses the compiled program.
        denoise: The prior's denoiser, as a pytree that `devices.replicate` has placed.
        key: The random key.
        shape: (samples, *image shape).
        chunk_size: The samples of one call, a multiple of the device count.
        intensity: Converts from model units.
        on_progress: Receives the number of samples in each finished chunk.
    """
    samples, mean_sum = devices.allocate_aligned(shape), np.zeros(shape[1:])
    affine_map = np.float32(intensity.scale_hu), np.float32(intensity.offset_hu)
    sample_chunk = devices.pmap_last_argument(_sample_chunk, arguments=5)
    arguments = (denoise, *devices.replicate((build_sampler, affine_map, key)))
    for start in range(0, len(samples), chunk_size):
        indices = np.arange(start, start + chunk_size).reshape(devices.get_device_count(), -1)
        with jax.default_device(None):  # It is part of the key under which JAX caches a trace.
            images, means, are_finite = jax.device_get(sample_chunk(*arguments, indices))
        count = min(chunk_size, len(samples) - start)
        require(
            are_finite.ravel()[:count].all(),
            "Sampling gave values that are not finite. Use more sampling.steps.",
        )
        samples[start : start + count] = images.reshape(-1, *shape[1:])[:count]
        if means is not None:
            for mean in means.reshape(-1, *shape[1:])[:count]:
                mean_sum += mean
        if on_progress is not None:
            on_progress(count)
    return SampleSet(samples, None if means is None else (mean_sum / len(samples)).astype("f"))


def choose_chunk_size(sample_count: int, image_shape: tuple[int, ...], device_limit: int) -> int:
    """Returns a size for equal chunks that discards few draws.

    One device draws at most `device_limit` samples a call. With 0, the limit suits the backend.
    """
    limit = device_limit or max(_CHUNK_PIXELS[jax.default_backend()] // math.prod(image_shape), 1)
    per_device = math.ceil(max(sample_count, 1) / devices.get_device_count())
    return math.ceil(per_device / math.ceil(per_device / limit)) * devices.get_device_count()


def check_ensemble_size(sample_count: int, image_shape: tuple[int, ...]) -> None:
    require(
        sample_count,
        "sampling.num_samples=0 gives the posterior mean alone, and needs --mode=posterior. "
        "Give 2 or more.",
    )
    max_count = _MAX_ENSEMBLE_VALUES // math.prod(image_shape)
    require(
        sample_count <= max_count,
        f"sampling.num_samples is {sample_count}, but at most {max_count} samples of "
        f"{image_shape[0]} × {image_shape[1]} pixels fit the limit of 4 GB.",
    )


@jax.jit  # The programs of all devices share its trace.
def _sample_chunk(
    denoise: Denoiser,
    build_sampler: Callable[[Denoiser], Sampler],
    affine_map: tuple[Scalar, Scalar],
    key: PRNGKeyArray,
    indices: Array,
) -> tuple[Array, Array | None, Array]:
    """Returns the samples, their estimates of the mean, and whether each sample is finite."""
    sampler, (scale, offset) = build_sampler(denoise), affine_map

    def draw_sample(index: Array) -> tuple[Image, Image | None, Array]:
        image, mean = sample_with_mean(sampler, jax.random.fold_in(key, index))
        image = image * scale + offset
        return image, None if mean is None else mean * scale + offset, jnp.isfinite(image).all()

    # On a CPU a batch compiles longer, and runs faster only for tiny images.
    pixel_count = jax.eval_shape(sampler.start, key).x.size
    if jax.default_backend() == "cpu" and pixel_count > _MAX_CPU_BATCH_PIXELS:
        return jax.lax.map(draw_sample, indices)
    return jax.vmap(draw_sample)(indices)


def build_unconditional_sampler(
    step: Step, denoise: Denoiser, fit: Stationary, shape: tuple[int, ...], sigmas: Levels
) -> Sampler:
    """Starts from the data's Gaussian `fit` plus noise. The last step, to σ = 0, only denoises."""

    def start(key: PRNGKeyArray) -> State:
        return State.at(fit.draw(key, shape, sigmas[0]))

    def advance(key: PRNGKeyArray, state: State, sigma: Scalar, sigma_next: Scalar) -> State:
        return jax.lax.cond(
            sigma_next > 0,
            lambda: step(key, state, sigma, sigma_next),
            lambda: state._replace(x=denoise(state.x, sigma)),
        )

    return Sampler(sigmas, start, advance)


# Predictors that depend on σ alone, and so serve every SDE and correlated noise


def build_euler_step(denoise: Denoiser, noise: Noise = jax.random.normal) -> Step:
    """Returns the Euler-Maruyama step of the reverse variance-exploding SDE.

    x′ = x + (σ² - σ′²) s + √(σ² - σ′²) z. The integral of g² dt is exact, so any decreasing grid
    works. A step to σ′ = 0 adds no noise.
    """

    def step(key: PRNGKeyArray, state: State, sigma: Scalar, sigma_next: Scalar) -> State:
        variance_drop = jnp.maximum(sigma**2 - sigma_next**2, 0.0)
        drift = variance_drop * (denoise(state.x, sigma) - state.x) / sigma**2
        std = jnp.where(sigma_next > 0, jnp.sqrt(variance_drop), 0.0)
        return state._replace(x=state.x + drift + std * noise(key, state.x.shape))

    return step


def build_multistep_step(denoise: Denoiser, noise: Noise = jax.random.normal) -> Step:
    """Returns the second-order stochastic step of DPM-Solver++.

    With h = ln(σ/σ′) and e = exp(-2h):
    x′ = e x + (1 - e) D + [1 - (1 - e)/(2h)] (D - D_prev) h/h_prev + σ′ √(1 - e) z.
    The first step has no D_prev, and a step to σ′ = 0 returns D.
    Lu et al. 2022, https://arxiv.org/abs/2211.01095.
    """

    def step(key: PRNGKeyArray, state: State, sigma: Scalar, sigma_next: Scalar) -> State:
        denoised = denoise(state.x, sigma)
        h = jnp.maximum(jnp.log(sigma / sigma_next), 0.0)
        gain = -jnp.expm1(-2 * h)
        has_slope = (state.log_step > 0) & (sigma_next > 0)
        slope_gain = jnp.where(has_slope, (h - gain / 2) / state.log_step, 0.0)
        x = state.x + gain * (denoised - state.x) + slope_gain * (denoised - state.denoised)
        return State(x + sigma_next * jnp.sqrt(gain) * noise(key, x.shape), denoised, h)

    return step


# Predictors that discretise an SDE in its own variables


def build_euler_maruyama_predictor(denoise: Denoiser, sde: SDE) -> Step:
    """x′ = x - (f - g² s) Δt + g √Δt z, with the coefficients at the start of the step."""

    def compute_gains(sigma: Scalar, sigma_next: Scalar) -> tuple[Scalar, Scalar, Scalar]:
        t = sde.time(sigma)
        _, sigma_change = jax.jvp(sde.sigma, (t,), (t - sde.time(sigma_next),))
        _, drift = jax.jvp(sde.log_scale, (sigma,), (sigma_change,))
        ratio, variance = _compute_scale_ratio(sde, sigma, sigma_next), 2 * sigma * sigma_change
        return ratio * (1 - drift), ratio * variance, ratio * jnp.sqrt(variance)

    return _build_linear_step(denoise, compute_gains)


def build_reverse_diffusion_predictor(denoise: Denoiser, sde: SDE) -> Step:
    """Reverses the forward step x = r x′ + G z as x′ = (2 - r) x + G² s + G z."""

    def compute_gains(sigma: Scalar, sigma_next: Scalar) -> tuple[Scalar, Scalar, Scalar]:
        ratio, drop = _compute_scale_ratio(sde, sigma, sigma_next), sigma**2 - sigma_next**2
        return ratio * (2 - ratio), ratio * drop, ratio * jnp.sqrt(drop)

    return _build_linear_step(denoise, compute_gains)


def build_ancestral_predictor(denoise: Denoiser, sde: SDE) -> Step:
    """Draws x′ given x and x₀ = D. It is the same in every SDE's variables."""

    def compute_gains(sigma: Scalar, sigma_next: Scalar) -> tuple[float, Scalar, Scalar]:
        drop = sigma**2 - sigma_next**2
        return 1.0, drop, jnp.sqrt(drop) * sigma_next / sigma

    return _build_linear_step(denoise, compute_gains)


def build_identity_predictor(denoise: Denoiser, sde: SDE) -> Step:
    """Leaves the SDE's own state unchanged, for sampling with a corrector alone."""

    def step(key: PRNGKeyArray, state: State, sigma: Scalar, sigma_next: Scalar) -> State:
        return state._replace(x=_compute_scale_ratio(sde, sigma, sigma_next) * state.x)

    return step


def _build_linear_step(denoise: Denoiser, compute_gains: _Gains) -> Step:
    """x′ = a x + b s + c z, with (a, b, c) = compute_gains(σ, σ′)."""

    def step(key: PRNGKeyArray, state: State, sigma: Scalar, sigma_next: Scalar) -> State:
        (a, b, c), x = compute_gains(sigma, sigma_next), state.x
        noise = jax.random.normal(key, x.shape)
        return state._replace(x=a * x + b * score(denoise, x, sigma) + c * noise)

    return step


def _compute_scale_ratio(sde: SDE, sigma: Scalar, sigma_next: Scalar) -> Scalar:
    return jnp.exp(sde.log_scale(sigma) - sde.log_scale(sigma_next))


# Correctors


def add_corrector(
    predictor: Step, denoise: Denoiser, corrector: Corrector, snr: float, step_count: int
) -> Step:
    """Returns the predictor-corrector step: `step_count` corrector steps, then the predictor."""

    def step(key: PRNGKeyArray, state: State, sigma: Scalar, sigma_next: Scalar) -> State:
        def correct(x: Image, corrector_key: PRNGKeyArray) -> tuple[Image, None]:
            return corrector(corrector_key, x, score(denoise, x, sigma), sigma, snr), None

        keys = jax.random.split(key, step_count + 1)
        x, _ = jax.lax.scan(correct, state.x, keys[1:])
        return predictor(keys[0], state._replace(x=x), sigma, sigma_next)

    return step


def apply_langevin(key: PRNGKeyArray, x: Image, score: Image, sigma: Scalar, snr: float) -> Image:
    """x′ = x + ε s + √(2ε) z at a fixed σ, with ε = 2 (snr ‖z‖ / ‖s‖)²."""
    noise = jax.random.normal(key, x.shape)
    return _step_langevin(x, score, noise, 2 * snr**2 * jnp.sum(noise**2) / jnp.sum(score**2))


def apply_annealed_langevin(
    key: PRNGKeyArray, x: Image, score: Image, sigma: Scalar, snr: float
) -> Image:
    """The same with ε = 2 (snr σ)². Song and Ermon 2019, https://arxiv.org/abs/1907.05600."""
    return _step_langevin(x, score, jax.random.normal(key, x.shape), 2 * (snr * sigma) ** 2)


def _step_langevin(x: Image, score: Image, noise: Image, step_size: Scalar) -> Image:
    return x + step_size * score + jnp.sqrt(2 * step_size) * noise
