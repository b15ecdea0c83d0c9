import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ctsde.models.correlated import CorrelatedMixture

PRIOR = CorrelatedMixture.tissues((2, 3))


def test_posterior_matches_importance_sampling():
    rng = np.random.default_rng(0)
    matrix, y, std = rng.normal(size=(2, 6)), np.array([0.9, -0.4]), np.array([0.3, 0.5])
    samples = PRIOR.draw(rng, 200_000)
    weights = np.exp(-np.sum(((samples.reshape(-1, 6) @ matrix.T - y) / std) ** 2, axis=1) / 2)
    tolerance = 4 * np.sqrt(np.sum(weights**2)) / weights.sum()  # Four standard errors.
    posterior = PRIOR.posterior(matrix, y, std)
    scaled = (samples - posterior.mean()) / posterior.std()
    np.testing.assert_allclose(np.average(scaled, 0, weights), 0, atol=tolerance)
    np.testing.assert_allclose(np.average(scaled**2, 0, weights), 1, atol=2 * tolerance)
    empirical_cdf = np.average(samples < 0.5, 0, weights)
    np.testing.assert_allclose(
        posterior.cdf(np.full((2, 3), 0.5)), empirical_cdf, atol=tolerance / 2
    )


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.floats(0.005, 5), st.integers(0, 100))
def test_denoiser_is_the_posterior_mean(sigma, seed):
    x = np.random.default_rng(seed).normal(0.5, 0.2 + sigma, (2, 3))
    expected = PRIOR.posterior(np.eye(6), x.ravel(), np.full(6, sigma)).mean()
    denoised = jax.jit(CorrelatedMixture.denoise)(PRIOR, x, sigma)
    np.testing.assert_allclose(denoised, expected, atol=1e-5)  # Float32 rounding.
