"""The denoising samplers, with exact scores, against closed forms."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctsde import likelihood_guidance, sampling
from ctsde.benchmarks.exact_scores import PRIORS, compare_with_exact
from ctsde.correlated_noise import FREQUENCIES, CorrelatedNoise
from ctsde.likelihood_guidance import NoisyImage
from ctsde.models.analytic import PixelMixture
from ctsde.posterior.options import SamplerOptions
from ctsde.posterior.registry import SamplerContext
from ctsde.sde_lib import VESDE


def draw(sampler, count):
    keys = jax.random.split(jax.random.key(0), count)
    return jax.jit(jax.vmap(partial(sampling.sample, sampler)))(keys)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize(
    ("method", "noise_hu", "options"),
    [
        *(("multistep", noise_hu, {}) for noise_hu in (40, 80, 160)),
        ("multistep", 40, {"end_hu": 4.0}),  # As with a prior that reaches no lower.
        ("multistep", 160, {"end_hu": 0.0}),
        *(("euler", noise_hu, {}) for noise_hu in (40, 160)),
    ],
)
def test_default_steps_give_the_closed_form(method, noise_hu, options, prior):
    bias, ratio, coverage = compare_with_exact(
        PRIORS[prior], method, noise_hu, 1600, size=10, **options
    )
    assert np.sqrt(np.mean(bias**2)) < 0.05  # Sampling error alone gives 0.025.
    assert abs(ratio.mean() - 1) < 0.05
    assert coverage.mean() == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize(
    ("noise_hu", "end_hu", "steps"),
    [(40, 1, 13), (120, 3, 13), (160, 4, 13), (1000, 4, 13), (None, 0, 16)],
)
def test_multistep_ends_early_only_far_below_a_stated_noise(noise_hu, end_hu, steps):
    options = SamplerOptions.resolve("multistep", SamplerContext(noise_hu, 2.0, is_learned=True))
    assert (options.end_hu, options.steps) == (end_hu, steps)


def test_multistep_evaluates_the_denoiser_once_a_step():
    calls = []

    def denoise(x, sigma):
        jax.debug.callback(calls.append, sigma)
        return x / 2

    y = jnp.ones((2, 2))
    image = NoisyImage(y, 0.4, 0.005, denoise(y, 0.4))
    sampler = likelihood_guidance.build_multistep_sampler(denoise, image, VESDE(), 16)
    sampling.sample(sampler, jax.random.key(0)).block_until_ready()
    assert len(calls) == 16


def guided_moments(mean, std, y, sigma_y):
    """The published update is linear under a Gaussian prior, so its moments follow a recursion."""
    m, variance, steps, dt = np.asarray(y, float), 0.0, 0, (1 - 1e-5) / 299
    for sigma in 0.01 * 100 ** np.linspace(1, 1e-5, 300):
        if sigma < sigma_y:
            g2dt = 2 * sigma**2 * np.log(100) * dt
            to_prior, to_y = g2dt / (std**2 + sigma**2), g2dt / (sigma_y**2 - sigma**2)
            m = m + to_prior * (mean - m) + to_y * (y - m)
            variance, steps = (1 - to_prior - to_y) ** 2 * variance + g2dt, steps + 1
    return m, variance**0.5, steps


def build_guided_sampler(denoise, y, sigma):
    image = NoisyImage(y, sigma, 0.0)
    return likelihood_guidance.build_guided_euler_sampler(denoise, image, VESDE(), 300)


@jax.jit
def draw_guided(prior, y, sigma):
    return draw(build_guided_sampler(prior.denoise, y, sigma), 10_000)


@pytest.mark.parametrize(("std", "sigma"), [(0.25, 0.4), (0.25, 0.1), (100.0, 0.4)])
def test_euler_guided_has_its_own_analytic_moments(std, sigma):
    y = jnp.linspace(-0.5, 1.5, 8)[None]
    samples = draw_guided(PixelMixture.gaussian(0.5, std), y, sigma)
    mean, spread, steps = guided_moments(0.5, std, np.asarray(y), sigma)
    np.testing.assert_allclose(samples.mean(0), mean, atol=4 * spread / 100)  # Standard errors.
    np.testing.assert_allclose(samples.std(0), spread, rtol=4 / 20_000**0.5)
    assert sigma != 0.4 or steps == 240
    if std == 100:  # A flat prior: the posterior's variance is σ₀², and this has a third of it.
        assert spread**2 / sigma**2 == pytest.approx(1 / 3, rel=0.05)


@given(st.integers(0, 298), st.sampled_from([-1, 0, 1]))
def test_euler_guided_is_finite_when_the_noise_level_meets_a_grid_point(point, ulps):
    sigma = np.float32(VESDE().sigma(jnp.linspace(1, 1e-5, 300))[point])
    sigma = np.nextafter(sigma, sigma + ulps, dtype=np.float32)
    assert np.abs(_one_guided(sigma) - 1).max() < 10 * sigma


@jax.jit
def _one_guided(sigma):
    sampler = build_guided_sampler(lambda x, s: x, jnp.ones((2, 2)), sigma)
    return sampling.sample(sampler, jax.random.key(0))


def test_textured_noise_gives_the_wiener_posterior():
    texture = CorrelatedNoise.normalized(jnp.exp(-4 * FREQUENCIES) + FREQUENCIES, jnp.ones((8, 8)))
    power, std, sigma = texture.filter() ** 2, 0.2, 0.15

    def denoise(x, level, noise_model=None):
        return jnp.fft.ifft2(jnp.fft.fft2(x) * std**2 / (std**2 + level**2 * power)).real

    y = jax.random.normal(jax.random.key(2), (8, 8)) / 4
    image = NoisyImage(y, sigma, 0.005, denoise(y, sigma), texture)
    samples = draw(likelihood_guidance.build_multistep_sampler(denoise, image, VESDE(), 16), 8000)
    errors = np.fft.fft2(samples - denoise(y, sigma), norm="ortho")
    exact = std * sigma * np.sqrt(power / (std**2 + sigma**2 * power))
    np.testing.assert_allclose(np.sqrt(np.mean(np.abs(errors) ** 2, 0)), exact, rtol=0.06)


@pytest.mark.parametrize("fraction", [0.5, 0.25, 0.1])
def test_stopping_early_gives_the_gaussian_posterior_of_the_higher_dose(fraction):
    """The target t = x + √f σ z and y = t + √(1 - f) σ z′ are jointly Gaussian."""
    prior_variance, sigma = np.float32([[0.0, 0.003, 0.01, 0.03, 10.0]]), 0.1

    def denoise(x, level):
        return x * prior_variance / (prior_variance + level**2)

    y = jnp.full(prior_variance.shape, 0.15)
    context = SamplerContext(None, 2.0, is_learned=True, retained_variance=fraction)
    steps = SamplerOptions.resolve("multistep", context).steps
    image = NoisyImage(y, sigma, 0.005, denoise(y, sigma), retained_variance=fraction)
    sampler = likelihood_guidance.build_multistep_sampler(denoise, image, VESDE(), steps)
    samples = draw(sampler, 40_000)
    gain = (prior_variance + fraction * sigma**2) / (prior_variance + sigma**2)
    expected_std = np.sqrt(gain * (1 - fraction)) * sigma
    np.testing.assert_allclose((samples.mean(0) - gain * y) / expected_std, 0, atol=0.04)
    np.testing.assert_allclose(samples.std(0), expected_std, rtol=0.03)
