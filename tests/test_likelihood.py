import jax
import numpy as np
import pytest
from scipy import special, stats

from ctsde.likelihood import log_likelihood
from ctsde.models.analytic import PixelMixture
from ctsde.models.correlated import CorrelatedMixture
from ctsde.models.stationary import Stationary
from ctsde.sde_lib import VESDE, Schedule

FIT = Stationary(0.5, np.full(2, 0.1, np.float32))


def test_a_mixture_of_pixels_under_each_sde():
    weights, means, stds = np.array([[0.3, 0.7], [0.1, 0.7], [0.03, 0.08]], np.float32)
    prior, rng = PixelMixture(weights, means, stds), np.random.default_rng(0)
    x = rng.normal(means, stds, (8, 8, 2)).astype(np.float32)
    evaluate = jax.jit(lambda s: log_likelihood(prior.denoise, FIT, s, jax.random.key(0), x, 1e-5))
    for sde in ("vesde", "vpsde", "subvpsde"):
        span = Schedule(sde).resolve_sigma_range(VESDE(0.01, 50.0))
        exact = np.log(stats.norm.pdf(x[..., None], means, np.hypot(stds, 0.01)) @ weights).sum()
        assert evaluate(span) == pytest.approx(exact, rel=0.01)


def test_a_mixture_of_correlated_gaussians_on_average_over_probes():
    prior, span = CorrelatedMixture.tissues((4, 4)), VESDE(0.01, 50.0)
    x = prior.draw(np.random.default_rng(0), 1)[0].astype(np.float32)
    covariances = prior.axes * (prior.variances[:, None] + 0.01**2) @ prior.axes.mT
    each = [
        stats.multivariate_normal.logpdf(x.ravel(), mean.ravel(), covariance)
        for mean, covariance in zip(prior.means, covariances, strict=True)
    ]
    estimate = jax.vmap(lambda key: log_likelihood(prior.denoise, FIT, span, key, x, 1e-5))
    estimates = jax.jit(estimate)(jax.random.split(jax.random.key(0), 16_000))
    assert estimates.mean() == pytest.approx(special.logsumexp(each, b=prior.weights), rel=0.01)


def test_the_gaussian_at_the_end_of_the_flow_has_the_density_of_its_draws():
    fit = Stationary(0.5, np.array([4.0, 0.2, 0.1], np.float32))
    variances = np.asarray(fit.spectrum((3, 4))).ravel() + 0.3**2
    fourier = np.kron(*(np.fft.fft(np.eye(n), norm="ortho") for n in (3, 4)))
    covariance = (fourier.conj().T * variances @ fourier).real
    keys = jax.random.split(jax.random.key(0), 8000)
    draws = np.asarray(jax.jit(jax.vmap(lambda key: fit.draw(key, (3, 4), 0.3)))(keys))
    tolerance = 4 * covariance.max() * (2 / len(keys)) ** 0.5  # Four standard errors.
    np.testing.assert_allclose(np.cov(draws.reshape(-1, 12).T), covariance, atol=tolerance)
    exact = stats.multivariate_normal.logpdf(draws[0].ravel() - 0.5, cov=covariance)
    assert jax.jit(fit.log_density)(draws[0], 0.3) == pytest.approx(exact, rel=1e-5)
