"""The check itself, then each method under it."""

import numpy as np
import pytest

from ctsde.errors import UserError
from ctsde.models.correlated import CorrelatedMixture
from ctsde.operators import structured
from ctsde.operators.geometry import Geometry, even_angles
from ctsde.operators.noise import GaussianNoise, PhotonNoise
from ctsde.operators.radon import radon
from ctsde.posterior.closed_form import MIN_SIGMA_HU, check_sampler, pool_checks, score_samples
from ctsde.posterior.options import SamplerOptions
from ctsde.posterior.registry import SamplerContext

SHAPE, NOISE = (8, 8), GaussianNoise(40.0)
HOLE = structured.inpaint(np.pad(np.zeros((4, 4)), 2, constant_values=1))
RADON = radon(Geometry((16, 16), 20.0, even_angles(4)))


def run_check(method, operator, noise, scan_count, num_samples=125, **settings):
    context = SamplerContext(40.0, MIN_SIGMA_HU, is_learned=True)
    options = SamplerOptions.resolve(method, context, num_samples=num_samples, **settings)
    return pool_checks(check_sampler(options, operator, noise, 0, scan_count))


def test_exact_draws_pass_and_spoiled_ones_fail():
    law = CorrelatedMixture.tissues(SHAPE)
    draws = law.draw(np.random.default_rng(0), 4000)
    exact, offsets = score_samples(draws, law), draws - law.mean()
    assert exact.passed
    assert exact.coverage == pytest.approx(0.9, abs=0.02)  # Four standard errors of one pixel.
    shifted = score_samples(draws + 0.2 * law.std(), law)
    assert shifted.bias == pytest.approx(0.2, abs=0.06)  # The same.
    assert not shifted.passed
    assert not score_samples(law.mean() + 0.85 * offsets, law).passed
    assert not score_samples(law.mean() + np.tile([0.8, 1.2], 4) * offsets, law).passed
    assert not score_samples(draws * np.nan, law).passed


@pytest.mark.parametrize(
    ("operator", "noise"),
    [
        (HOLE, NOISE),
        (structured.blur(SHAPE, structured.gaussian_kernel(1.0)), NOISE),
        (structured.downsample(SHAPE, 2), NOISE),
        (RADON, PhotonNoise()),
    ],
    ids=["inpaint", "blur", "downsample", "radon"],
)
def test_moment_matching_samples_the_posterior(operator, noise):
    result = run_check("moment_matching", operator, noise, scan_count=4, num_samples=50)
    assert result.passed, result
    assert result.coverage == pytest.approx(0.9, abs=0.035)  # What a std off by 10% would cost.


@pytest.mark.parametrize("method", ["multistep", "euler", "snips"])
def test_method_samples_the_posterior_of_denoising(method):
    result = run_check(method, structured.identity(SHAPE), NOISE, scan_count=2)
    assert result.passed, result


def test_projection_copies_the_noise_and_so_fails():
    result = run_check("projection", HOLE, NOISE, scan_count=2, steps=100)
    assert not result.passed
    assert result.coverage < 0.4  # Three quarters of the pixels are pinned to y.


@pytest.mark.parametrize(
    ("method", "operator", "settings", "cause"),
    [
        ("snips", RADON, {}, "moment_matching or projection"),
        ("snips", structured.identity((64, 64)), {}, "at most 1024 pixels"),
        ("snips", HOLE, {"num_samples": 10}, "200 or more"),
        ("moment_matching", HOLE, {"iterations": 0}, "at least 2 and 1"),
    ],
)
def test_what_cannot_work_is_refused(method, operator, settings, cause):
    with pytest.raises(UserError, match=cause):
        run_check(method, operator, NOISE, scan_count=8, **settings)
