import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from ctsde import metrics, uncertainty
from ctsde.ct_io.phantoms import abdomen
from ctsde.morphology import compute_box_mean, open_mask

TRUTH = abdomen(0, 128)[0]
ALL_VALID = np.ones(TRUTH.shape, bool)


def test_psnr_and_ssim_agree_with_scikit_image():
    noisy = TRUTH + np.random.default_rng(0).normal(0, 50, TRUTH.shape).astype(np.float32)
    pair = [np.clip(x, -160, 240) + 160 for x in (noisy, TRUTH)]
    assert metrics.psnr(noisy, TRUTH) == pytest.approx(
        peak_signal_noise_ratio(*pair, data_range=400)
    )
    expected = structural_similarity(*pair, data_range=400)
    assert metrics.ssim(noisy, TRUTH, ALL_VALID) == pytest.approx(expected)


def test_psnr_excludes_padding():
    image, valid = TRUTH + 1, ALL_VALID.copy()
    valid[60:70] = False
    corrupted = np.where(valid, image, 200)
    assert metrics.psnr(corrupted, TRUTH, valid) == metrics.psnr(image, TRUTH, valid)


def test_body_mask_includes_gas_and_excludes_the_couch():
    hu = np.full((100, 100), -1000.0)
    hu[20:70, 10:90], hu[40:50, 40:50], hu[80:83] = 40, -1000, 300
    expected = np.zeros(hu.shape, bool)
    expected[20:70, 10:90] = True
    assert np.sum(metrics.compute_body_mask(hu) != expected) <= 4  # The corners are rounded.


@pytest.mark.parametrize(
    ("std_scale", "ratio", "coverage"), [(1.0, 0.985, 0.9), (0.5, 0.498, 0.61)]
)
def test_metrics_of_calibrated_and_underdispersed_ensembles(std_scale, ratio, coverage):
    rng = np.random.default_rng(1)
    centre = TRUTH + rng.normal(0, 20, TRUTH.shape)
    samples = centre + rng.normal(0, 20 * std_scale, (32, *TRUTH.shape))
    maps = uncertainty.compute_maps(samples, (0.05, 0.95))
    slice_statistics = [metrics.compute_slice_statistics(TRUTH, centre, samples, maps, ALL_VALID)]
    scores = metrics.aggregate_metrics(slice_statistics)
    assert scores["std_over_error"] == pytest.approx(ratio, abs=0.03)
    assert scores["coverage"] == pytest.approx(coverage, abs=0.02)
    max_coverage_error = max(
        abs(a - b) for a, b in metrics.compute_coverage_curve(slice_statistics)
    )
    assert (max_coverage_error < 0.02) == (std_scale == 1)


def test_air_only_slice_has_undefined_uncertainty_metrics():
    air = np.full((16, 16), -1000.0)
    samples = np.stack([air, air + 1])
    statistics = metrics.compute_slice_statistics(
        air, air, samples, uncertainty.compute_maps(samples, ()), air < 0
    )
    assert metrics.aggregate_metrics([statistics])["std_over_error"] is None
    assert metrics.compute_coverage_curve([statistics]) == []


@given(st.integers(1, 30), st.integers(1, 30), st.sampled_from([1, 3, 5, 7]))
def test_the_opening_equals_scipys(rows, columns, size):
    mask = np.random.default_rng(rows).random((rows, columns)) > 0.03
    np.testing.assert_array_equal(open_mask(mask, size), ndimage.grey_opening(mask, size))


@pytest.mark.parametrize("size", [3, 5])
@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (17, 12)])
def test_the_box_mean_matches_scipy(shape, size):
    image = np.random.default_rng(0).normal(0, 500, shape).astype(np.float32)
    actual = compute_box_mean(image, size)
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, ndimage.uniform_filter(image, size), atol=1e-3)


def test_the_box_mean_of_integer_hu_is_exact_at_a_threshold():
    images = np.random.default_rng(0).integers(-1000, 0, (200, 3, 3)).astype(np.float32)
    images[:, 1, 1] += 9 * -500 - images.sum((1, 2))
    assert {compute_box_mean(image, 3)[1, 1] for image in images} == {-500}
