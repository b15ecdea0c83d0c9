"""What the methods cost, and how they behave beyond the check's size."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ctsde.models.analytic import PixelMixture
from ctsde.models.correlated import CorrelatedMixture
from ctsde.models.stationary import Stationary
from ctsde.operators.geometry import Geometry, even_angles
from ctsde.operators.measurement import Measurement, measured, simulate
from ctsde.operators.noise import GaussianNoise, PhotonNoise
from ctsde.operators.radon import radon
from ctsde.operators.structured import downsample, inpaint
from ctsde.posterior.base import bind_sampler
from ctsde.posterior.options import SamplerOptions
from ctsde.posterior.registry import SamplerContext, list_methods
from ctsde.sampling import sample, sample_with_mean
from ctsde.sde_lib import VESDE
from ctsde.solvers.moment_matching import conditioned
from ctsde.units import IntensityMap

KEY, UNITS, SDE = jax.random.key(0), IntensityMap(), VESDE(0.005, 5.0)
PRIOR, FIT = PixelMixture.gaussian(0.4, 0.2), Stationary(0.4, np.full(2, 0.04, np.float32))


def measure(operator, noise):
    hu = UNITS.to_hu(PRIOR.draw(KEY, operator.shape))
    return measured(simulate(KEY, hu, operator, noise), operator, noise, UNITS)


def sinogram(size, views, pixel_mm, photons=1e5):
    return measure(
        radon(Geometry((size, size), pixel_mm, even_angles(views))), PhotonNoise(photons)
    )


def build_sampler(method, denoise, measurement, fit=FIT, **settings):
    options = SamplerOptions.resolve(method, SamplerContext(None, 2.0, True), **settings)
    return bind_sampler(options, measurement, fit, SDE)(denoise)


@pytest.mark.parametrize("method", list_methods(lambda entry: not entry.is_denoising))
def test_one_trace_of_the_denoiser_serves_any_mask_and_noise(method):
    traces = []

    def denoise(x, sigma):
        traces.append(sigma)
        return PRIOR.denoise(x, sigma)

    draw = jax.jit(
        lambda measurement: sample(build_sampler(method, denoise, measurement, steps=30), KEY)
    )
    for mask, noise_hu in [(np.eye(4), 10.0), (1 - np.eye(4), 30.0)]:
        draw.trace(measure(inpaint(mask), GaussianNoise(noise_hu)))
    assert len(traces) == 1


def test_pixel_size_and_dose_are_not_compiled_in():
    first, second = (jax.tree.structure(sinogram(16, 4, *s)) for s in [(0.7, 1e5), (1.3, 1e4)])
    assert first == second


def test_moment_matching_spends_150_passes():
    passes = []

    @jax.custom_vjp
    def counted(x):
        jax.debug.callback(lambda _: passes.append(1), x)
        return x

    counted.defvjp(lambda x: (counted(x), None), lambda _, cotangent: (counted(cotangent),))
    measurement = measure(inpaint(np.eye(4)), GaussianNoise(10.0))
    sampler = build_sampler(
        "moment_matching", lambda x, s: PRIOR.denoise(counted(x), s), measurement
    )
    jax.block_until_ready(jax.jit(partial(sample, sampler))(KEY))
    jax.effects_barrier()
    assert len(passes) == 150


def test_the_steps_estimate_the_mean_better_than_samples_do():
    operator, prior = downsample((8, 8), 2), CorrelatedMixture.tissues((8, 8))
    images, noise = prior.draw(np.random.default_rng(0), 200), GaussianNoise(40.0)
    data = measured(simulate(KEY, UNITS.to_hu(images[0]), operator, noise), operator, noise, UNITS)
    matrix = np.kron(*[np.eye(4).repeat(2, 1) / 2] * 2)
    exact = prior.posterior(matrix, np.ravel(data.y), np.full(16, 0.1))
    sampler = build_sampler("moment_matching", prior.denoise, data, Stationary.fit(images))
    both = jax.jit(jax.vmap(partial(sample_with_mean, sampler)))(jax.random.split(KEY, 400))
    samples, means = ((np.asarray(x) - exact.mean()) / exact.std() for x in both)
    assert np.sqrt(np.mean(means.mean(0) ** 2)) < 0.1
    assert means.var(0).mean() < 0.6 * samples.var(0).mean()


def test_a_batch_of_large_sinograms_is_conditioned_like_single_ones():
    """XLA's CPU backend treats large reductions differently, and has got batches of them wrong."""
    measurement = sinogram(128, 23, 2.0)
    denoise = partial(conditioned(PRIOR.denoise, measurement, FIT, 4), sigma=jnp.float32(0.3))
    noisy = 0.4 + 0.36 * jax.random.normal(jax.random.key(1), (3, 128, 128))
    batch = jax.jit(jax.vmap(denoise))
    results = batch(noisy)
    np.testing.assert_allclose(batch(noisy[::-1])[::-1], results, atol=1e-3)  # 0.4 HU.
    assert jax.jit(Measurement.residual)(measurement, results[-1]) < 1.2
