from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft, ndimage

from ctsde.ct_io.phantoms import abdomen
from ctsde.errors import UserError
from ctsde.low_dose.patches import compute_patches, select_patch_size
from ctsde.low_dose.series import SeriesEstimator
from ctsde.tests.low_dose.noises import make, no_padding

NOISY = abdomen(0, 384)[0, 90:250, 30:190] + 50 * make("hann", 320)[80:240, 80:240]


def build_estimator(hu, pixel_mm=0.8):
    return SeriesEstimator(hu, no_padding(hu), pixel_mm)


def estimate_level(hu, pixel_mm=0.8):
    return build_estimator(hu[None], pixel_mm).estimate_slice(0).std_hu


def draw_series(levels):
    return np.array([level * make("hann", 48, seed) for seed, level in enumerate(levels)])


def test_estimates_do_not_depend_on_order_or_threads():
    hu = draw_series(np.linspace(20, 30, 12))
    expected = [build_estimator(hu).estimate_slice(index) for index in (11, 5, 0)]
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(build_estimator(hu).estimate_slice, range(12)))
    np.testing.assert_equal([actual[index] for index in (11, 5, 0)], expected)
    np.testing.assert_array_equal(actual[0].amplitude, actual[11].amplitude)


def test_the_level_is_smoothed_between_slices_but_keeps_a_step():
    hu = draw_series([20] * 6 + [40] * 6)
    estimator = build_estimator(hu)
    levels = np.array([estimator.estimate_slice(index).std_hu for index in range(12)])
    np.testing.assert_allclose(levels, [20] * 6 + [40] * 6, rtol=0.15)
    separate_levels = np.array([estimate_level(image) for image in hu])
    roughness = [np.std(np.diff(np.log(x).reshape(2, 6))) for x in (levels, separate_levels)]
    assert roughness[0] < 0.5 * roughness[1]


def test_a_slice_without_tissue_takes_the_nearest_estimate():
    estimator = build_estimator(np.array([NOISY, NOISY * 0 - 1000]))
    np.testing.assert_equal(estimator.estimate_slice(1), estimator.estimate_slice(0))


@pytest.mark.parametrize(
    "altered",
    [
        np.where(np.hypot(*np.ogrid[-80:80, -80:80]) > 70, 0, NOISY),
        np.where(np.arange(160) < 60, 40, NOISY),
        np.clip(NOISY, -160, 240),
    ],
    ids=["fill", "mask", "window"],
)
def test_constant_and_clipped_regions_do_not_lower_the_level(altered):
    assert estimate_level(altered) == pytest.approx(estimate_level(NOISY), rel=0.12)


@pytest.mark.parametrize("hu", [np.clip(NOISY, 0, 80), np.full((64, 64), 40.0)])
def test_a_scan_that_is_too_clipped_is_refused(hu):
    with pytest.raises(UserError, match="constant nor clipped"):
        estimate_level(hu)


@pytest.mark.parametrize("pixel_mm", [0.2, 0.3, 0.5])
def test_interpolation_to_finer_pixels_keeps_the_level(pixel_mm):
    fine = np.rint(ndimage.zoom(NOISY, 0.8 / pixel_mm, order=5))
    assert estimate_level(fine, pixel_mm) == pytest.approx(estimate_level(NOISY), rel=0.08)


@given(st.floats(0.05, 1.5), st.integers(32, 70), st.integers(32, 70))
def test_white_noise_is_measured_at_any_pixel_size_and_shape(pixel_mm, rows, columns):
    hu = np.random.default_rng(rows).normal(0, 30, (rows, columns))
    assert estimate_level(hu, pixel_mm) == pytest.approx(30, rel=0.2)


@pytest.mark.parametrize("pixel_mm", [0.3, 0.8, 1.5])
def test_the_rings_of_a_patch_hold_its_variance(pixel_mm):
    size = select_patch_size(pixel_mm, NOISY.shape)
    patches = compute_patches(NOISY, no_padding(NOISY), 7, size)
    patch = NOISY[35 : 35 + size, 63 : 63 + size]
    assert patches.mean_hu[5, 9] == pytest.approx(patch.mean(), abs=1e-2)
    assert patches.energy[5, 9].sum() == pytest.approx(patch.var() * size**2, rel=1e-4)
    is_odd = np.indices(patch.shape).sum(axis=0) % 2 == 1
    odd_energy = np.square(fft.dctn(patch, norm="ortho")[is_odd]).sum()
    assert patches.energy[5, 9, 1].sum() == pytest.approx(odd_energy, rel=1e-4)


@pytest.mark.parametrize("added_hu", [0, 20])
def test_edges_do_not_count_as_noise_where_few_patches_are_flat(added_hu):
    """At 128², nearly every patch of the phantom has an edge. At 512² it has the same noise."""
    own_hu = estimate_level(abdomen(0, 512)[0])
    hu = abdomen(0, 128) + added_hu * make("hann", 128)
    assert 0.9 < estimate_level(hu[0]) / np.hypot(own_hu, added_hu) < 1.4
    unfiltered = SeriesEstimator(hu, no_padding(hu), 0.8, exclude_edges=False)
    assert unfiltered.estimate_slice(0).std_hu > 2 * np.hypot(own_hu, added_hu)


@pytest.mark.parametrize("std_hu", [0.3, 8])
def test_a_small_smoothed_region_does_not_lower_the_estimate(std_hu):
    hu = 50 * make("hann", 256)
    expected = estimate_level(hu)
    hu[40:80, 40:80] *= std_hu / 50
    assert estimate_level(hu) == pytest.approx(expected, rel=0.1)
