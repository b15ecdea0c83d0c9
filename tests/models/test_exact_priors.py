import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ctsde.correlated_noise import compute_radial_frequency
from ctsde.models.analytic import PixelMixture
from ctsde.models.stationary import Stationary


@given(st.floats(-2.5, 2.5), st.floats(0.05, 2))
def test_the_mixture_posterior_agrees_with_quadrature(y, sigma):
    weights, means, stds = np.array([[0.5, 0.3, 0.2], [-2, 0.2, 0.6], [0.05, 0.1, 0.4]])
    x = np.linspace(-5, 5, 20_001)
    density = stats.norm.pdf(x[:, None], means, stds) @ weights * stats.norm.pdf(y, x, sigma)
    mean = np.average(x, weights=density)
    posterior = PixelMixture(*map(jnp.asarray, (weights, means, stds))).posterior(
        jnp.array(y), sigma
    )
    assert posterior.mean() == pytest.approx(mean, abs=1e-4)
    assert posterior.std() == pytest.approx(
        np.average((x - mean) ** 2, weights=density) ** 0.5, abs=1e-4
    )


def test_the_stationary_fit_recovers_a_known_spectrum():
    power = 1 / (0.05 + compute_radial_frequency((64, 48))) ** 2
    white = np.random.default_rng(0).normal(size=(300, 64, 48))
    fit = Stationary.fit(3 + np.fft.ifft2(np.fft.fft2(white) * power**0.5).real)
    assert fit.mean == pytest.approx(3, abs=0.1)
    assert np.abs(np.log(fit.spectrum((64, 48)) / power)).mean() < 0.05
