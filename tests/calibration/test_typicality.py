import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from ctsde.calibration.realism import compute_two_sided_p_values, tail_p_values
from ctsde.calibration.typicality import LEVELS_HU, typicality
from ctsde.models.analytic import PixelMixture
from ctsde.units import IntensityMap

UNITS, SIZE = IntensityMap(), 96


def test_matches_the_closed_form_of_a_gaussian_prior_inside_the_mask():
    prior, mask = PixelMixture.gaussian(0.5, 0.1), jnp.arange(256)[:, None] < jnp.full(128, 128)
    x = jnp.where(mask, 0.5 + 0.1 * np.random.default_rng(0).normal(size=mask.shape), -2.0)
    found = typicality(prior.denoise, x, mask, jax.random.key(1), UNITS)
    expected = (2 / np.pi) ** 0.5 * 40 / np.hypot(40, LEVELS_HU)  # The posterior's std over σ.
    np.testing.assert_allclose(found, expected, rtol=4 * 0.76 / 128)  # Four standard errors.


def scan(rng):
    """Soft-edged tissues, under correlated noise of 5 to 40 HU."""
    field, noise = rng.normal(size=(2, SIZE, SIZE))
    tissues = np.where(ndimage.gaussian_filter(field, 8, mode="wrap") > 0, 50.0, -100.0)
    noise = ndimage.gaussian_filter(noise, rng.uniform(0.6, 1.0), mode="wrap")
    return ndimage.gaussian_filter(tissues, 0.7) + noise / noise.std() * 5 * 8 ** rng.random()


def local_wiener(x, sigma):
    """Stands in for a trained prior: it adapts to each image's own spectrum."""
    coefficients = jnp.fft.fft2(x, norm="ortho")
    power = jnp.abs(coefficients) ** 2
    for axis in (0, 1):
        power = sum(jnp.roll(power, shift, axis) for shift in range(-3, 4)) / 7
    return jnp.fft.ifft2(coefficients * jnp.maximum(1 - sigma**2 / power, 0), norm="ortho").real


@jax.jit
def measure(images_hu, key):
    def one(hu, key):
        return typicality(local_wiener, UNITS.to_model(hu), jnp.ones(hu.shape, bool), key, UNITS)

    return jax.vmap(one)(images_hu, jax.random.split(key, len(images_hu)))


@pytest.mark.parametrize("n", [20, 30])
def test_flags_blurred_and_noisy_slices_though_scanner_noise_varies(n):
    rng = np.random.default_rng(n)
    real = np.array([scan(rng) for _ in range(60)])
    blurred = ndimage.gaussian_filter(real, (0, 2, 2))
    noisy = real + 80 * rng.normal(size=real.shape)
    values = [
        np.asarray(measure(x, jax.random.key(i))) for i, x in enumerate([real, blurred, noisy])
    ]
    rates = []
    for order in (rng.permutation(60) for _ in range(200)):
        tails = [tail_p_values(v[order[n:]], values[0][order[:n]], np.ones(n)) for v in values]
        rates.append([np.mean(compute_two_sided_p_values(each) <= 0.1) for each in tails])
    real_rate, blurred_rate, noisy_rate = np.mean(rates, axis=0)
    assert real_rate <= 0.1 + 3 * np.std(rates, axis=0)[0] / 200**0.5  # Three standard errors.
    assert min(blurred_rate, noisy_rate) > 0.9
