import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import ctsde
from ctsde.uncertainty import estimate_posterior_variance


def blur(hu):
    return ndimage.uniform_filter(hu, 3, mode="wrap")


@given(st.integers(0, 99), st.floats(5, 200))
def test_the_probe_finds_the_variance_of_a_linear_denoiser(seed, noise_hu):
    hu = np.random.default_rng(seed).normal(0, noise_hu, (256, 256))
    variance = estimate_posterior_variance(blur, hu, blur(hu), noise_hu)
    assert variance.total / hu.size == pytest.approx(noise_hu**2 / 9, rel=0.05)


@pytest.mark.parametrize("hu", [np.zeros((32, 32)), np.full((256, 256), -1000.0)])
def test_too_little_tissue_is_not_probed(hu):
    assert estimate_posterior_variance(blur, hu, hu, 40) is None


def test_a_coarse_sampler_gets_the_closed_form_std_in_tissue_and_air_is_left_alone():
    noisy = np.random.default_rng(0).normal(40, 190, (96, 96))
    noisy[:8] = -3000
    keys = {"sampling.steps": 6, "sampling.num_samples": 16}
    plain, matched = (
        ctsde.denoise(noisy, 160, config="gaussian", overrides=keys | {"sampling.match_spread": on})
        for on in (False, True)
    )
    exact = 160 * 100 / np.hypot(160, 100)
    errors = [np.sqrt(np.mean(result.std[8:] ** 2)) / exact - 1 for result in (plain, matched)]
    assert abs(errors[1]) < 0.01 < 0.05 < abs(errors[0])
    np.testing.assert_array_equal(matched.std[:8], plain.std[:8])
    np.testing.assert_array_equal(matched.mean, plain.mean)
