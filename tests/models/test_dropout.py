import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from ctsde.models.dropout import dropout

KEYS, SHAPE = jax.random.split(jax.random.key(0), 8), (32, 32, 16)


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_masks_are_independent_bernoulli_draws_and_preserve_the_mean(rate):
    x = np.asarray(dropout(jnp.ones((len(KEYS), *SHAPE)), rate, KEYS))
    np.testing.assert_allclose(np.unique(x), [0, 1 / (1 - rate)], rtol=1e-6)
    assert stats.binomtest(int((x == 0).sum()), x.size, rate).pvalue > 1e-3
    coefficients = np.fft.fftn((x - 1) / x.std())
    correlations = np.fft.ifftn(np.abs(coefficients) ** 2).real.ravel()[1:] / x.size
    assert np.abs(correlations).max() < 5.5 / x.size**0.5  # At every lag, and between images.


def test_each_mask_depends_only_on_its_key():
    x = jnp.ones((len(KEYS), *SHAPE))
    np.testing.assert_array_equal(dropout(x, 0.1, KEYS)[3:5], dropout(x[3:5], 0.1, KEYS[3:5]))
