import numpy as np
import pytest
from skimage.restoration import denoise_tv_chambolle

from ctsde import metrics
from ctsde.ct_io.phantoms import abdomen
from ctsde.low_dose import scores

VALID = np.ones((128, 128), bool)


def test_white_noise_has_its_variance_times_the_pixel_area_at_every_frequency():
    truth, added, *others = np.random.default_rng(0).normal(size=(4, 128, 128))
    spectra = scores.compute_noise_power(
        10 * truth, 10 * truth + 30 * added, 2 * added, 20 * np.array(others), VALID, 0.5
    )
    assert spectra["frequency_per_mm"][-1] == pytest.approx(2**0.5)
    for name, variance in {"truth": 100, "input": 1000, "mean": 4, "samples": 400}.items():
        np.testing.assert_allclose(spectra[name][2:-2], variance * 0.25, rtol=0.15)
    assert scores.measure_dose_fraction(spectra) == pytest.approx(0.1, rel=0.1)
    assert scores.average_noise_power([None, spectra, spectra]) == spectra


def test_a_slice_of_air_has_no_spectra():
    air = np.full(VALID.shape, -1000.0)
    assert scores.compute_noise_power(air, air, air, air[None], VALID, 1.0) is None


def test_total_variation_is_as_good_as_the_best_weight_of_a_grid():
    truth = abdomen(0, 128)[0]
    noisy = truth + 40 * np.random.default_rng(0).standard_normal(truth.shape, np.float32)
    grid = [denoise_tv_chambolle(noisy, weight, 0, 200) for weight in np.geomspace(5, 160, 11)]
    tuned = scores.denoise_total_variation(noisy, truth, VALID)
    assert metrics.psnr(tuned, truth) > max(metrics.psnr(image, truth) for image in grid) - 0.15
