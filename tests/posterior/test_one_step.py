import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ctsde.correlated_noise import CorrelatedNoise
from ctsde.likelihood_guidance import NoisyImage
from ctsde.posterior.one_step import ConditionedDecoder, build_one_step_sampler

SHAPE, Y, SIGMA, FRACTION = (200, 200), 1.5, 0.8, 0.25
GAIN = 1 / (1 + SIGMA**2)


class GaussianDecoder:
    """Draws from the exact posterior of a standard normal prior."""

    def draw(self, params, conditioning, keys):
        return GAIN * Y + (GAIN * SIGMA**2) ** 0.5 * jax.random.normal(keys[0], (1, *SHAPE))


def test_the_bridge_gives_the_gaussian_posterior_of_the_reference_dose():
    noise = CorrelatedNoise.white(SHAPE)
    image = NoisyImage(jnp.full(SHAPE, Y), SIGMA, 0.0, noise=noise, retained_variance=FRACTION)
    sampler = build_one_step_sampler(None, image, ConditionedDecoder(GaussianDecoder(), None, None))
    sample = np.asarray(sampler.start(jax.random.key(0)).x)
    reference_variance, added_variance = 1 + FRACTION * SIGMA**2, (1 - FRACTION) * SIGMA**2
    assert sample.mean() == pytest.approx(GAIN * reference_variance * Y, abs=0.01)
    assert sample.var() == pytest.approx(GAIN * reference_variance * added_variance, rel=0.02)
