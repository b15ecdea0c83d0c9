import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ctsde
from ctsde import censoring
from ctsde.ct_io.phantoms import abdomen

ALL_VALID = np.ones((128, 128), bool)


def compute_global_mean(hu):
    """The denoiser of a prior under which the image is constant."""
    return np.full_like(hu, hu.mean())


@given(
    st.integers(0, 99), st.floats(-1020, -850), st.floats(80, 300), st.sampled_from([-1024, -1000])
)
def test_imputation_restores_the_distribution_before_clipping(seed, mean_hu, noise_hu, floor_hu):
    rng = np.random.default_rng(seed)
    noisy = rng.normal(mean_hu, noise_hu, ALL_VALID.shape)
    clipped = np.maximum(noisy, floor_hu)
    censored = censoring.find_censored(clipped, ALL_VALID)
    np.testing.assert_array_equal(censored, noisy <= floor_hu)
    drawn, expected = (
        censoring.impute_censored(compute_global_mean, clipped, censored, noise_hu, generator)
        for generator in (rng, None)
    )
    np.testing.assert_array_equal(drawn[~censored], noisy[~censored])
    assert stats.kstest(drawn.ravel(), stats.norm(mean_hu, noise_hu).cdf).statistic < 0.02
    assert expected.mean() == pytest.approx(mean_hu, abs=0.03 * noise_hu)


@pytest.mark.parametrize("lowest_hu", [-np.inf, -160])
def test_a_rounded_image_without_a_floor_in_air_has_no_censored_pixel(lowest_hu):
    noisy = np.rint(np.random.default_rng(0).normal(-500, 200, ALL_VALID.shape))
    assert not censoring.find_censored(np.maximum(noisy, lowest_hu), ALL_VALID).any()


def test_padding_is_ignored_and_constant_fill_gets_unbiased_noise():
    rng = np.random.default_rng(0)
    hu, valid = np.maximum(rng.normal(-900, 100, ALL_VALID.shape), -1024), ALL_VALID.copy()
    hu[:40], hu[-8:], valid[-8:] = -1024, -2000, False
    censored = censoring.find_censored(hu, valid)
    completed = censoring.impute_censored(compute_global_mean, hu, censored, 100, rng)
    np.testing.assert_array_equal(completed[-8:], -2000)
    assert (completed[:40].mean(), completed[:40].std()) == pytest.approx((-1024, 100), abs=5)


def test_clipped_noise_gives_the_maps_of_unclipped_noise():
    truth = abdomen(seed=0, size=96)[0]
    noisy = truth + np.random.default_rng(0).normal(0, 160, truth.shape)
    keywords = {"num_samples": 2, "labels": truth < -900, "overrides": {"sampling.steps": 2}}
    plain, clipped = (
        ctsde.denoise(hu, 160, **keywords).regions[0] for hu in (noisy, np.maximum(noisy, -1024))
    )
    for column in ("posterior_mean_hu", "input_mean_hu"):
        assert clipped[column] == pytest.approx(plain[column], abs=4)  # Clipping adds 53 HU.
