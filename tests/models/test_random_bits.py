import jax
import numpy as np
import pytest
from scipy import stats

from ctsde.models.random_bits import draw_normal_noise, draw_uniform_noise


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [(draw_normal_noise, stats.norm()), (draw_uniform_noise, stats.uniform(-(3**0.5), 12**0.5))],
)
def test_hashed_noise_has_its_distribution_and_is_uncorrelated(draw, distribution):
    first, second = (np.ravel(draw(jax.random.key(seed), (200, 250))) for seed in (0, 1))
    assert stats.kstest(first, distribution.cdf).pvalue > 0.01
    correlations = np.corrcoef([first, second, np.roll(first, 1), np.roll(first, 250)])
    assert np.abs(correlations[0, 1:]).max() < 0.02
