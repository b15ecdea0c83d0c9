"""Region statistics against dense covariance matrices and simulated noise."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

import ctsde
from ctsde import regions
from ctsde.correlated_noise import FREQUENCIES, CorrelatedNoise
from ctsde.ct_io.phantoms import abdomen
from ctsde.operators.noise import GaussianNoise
from ctsde.operators.structured import identity
from ctsde.region_noise import InputNoise, estimate_slice_correlation

SHAPE, SPACING_MM = (12, 14), (1.0, 1.5)
GAUSSIAN = {"config": "gaussian", "num_samples": 19}


@given(st.integers(0, 99), st.booleans())
def test_intervals_match_the_dense_covariance_of_the_volume(seed, is_white):
    rng, pixel_count = np.random.default_rng(seed), SHAPE[0] * SHAPE[1]
    level = np.ones(SHAPE) if is_white else rng.uniform(0.5, 1.5, SHAPE)
    amplitude = np.ones(len(FREQUENCIES)) if is_white else rng.uniform(0.2, 2, len(FREQUENCIES))
    noise = InputNoise(30.0) if is_white else InputNoise(30.0, amplitude, level)
    impulses = np.eye(pixel_count).reshape(-1, *SHAPE)
    factor = 30 * np.reshape(
        CorrelatedNoise(amplitude, level).shape_noise(impulses), (pixel_count, -1)
    )
    lags = np.abs(np.subtract.outer(range(4), range(4)))
    covariance = np.kron(np.array([1, 0.5, 0.2, 0])[lags], factor.T @ factor)

    table, masks = regions.RegionTable([0.5, 0.2]), np.zeros((2, 4, *SHAPE))
    for index in (0, 1, 3):
        labels, image = np.zeros(SHAPE, int), rng.normal(size=SHAPE)
        labels[rng.integers(4) : 7, rng.integers(4) : 6] = 7
        found = list(regions.find_regions(labels, np.ones(SHAPE, bool), SPACING_MM))
        masks[(slice(None), index, *found[0][1].box)] = found[0][1].values
        sums = regions.summarize_regions(iter(found), image, image, np.array([image, -image]))
        table.add_slice(index, iter(found), sums, noise, None, {})
    volume_row, *_, last_row = table.list_rows()

    for row, (mask, ring) in (
        (volume_row, masks),
        (last_row, masks * (lags[0] == 3)[:, None, None]),
    ):
        bounds = {0: row.upper_hu - row.lower_hu, 1: row.contrast_upper_hu - row.contrast_lower_hu}
        for ring_weight, width in bounds.items():
            weights = (mask / mask.sum() - ring_weight * ring / ring.sum()).ravel()
            expected = 2 * stats.norm.ppf(0.95) * np.sqrt(weights @ covariance @ weights)
            assert width == pytest.approx(expected, rel=1e-4)


def test_the_ring_lies_2_to_5_mm_away_and_padding_is_left_out():
    labels, valid = np.zeros((21, 21), int), np.ones((21, 21), bool)
    labels[10, 10] = labels[0, 0] = 2**30
    valid[0, 0] = valid[10, 13] = False
    ((label, (box, (mask, ring))),) = regions.find_regions(labels, valid, (0.5, 1.0))
    distance_mm = np.hypot(*np.ogrid[-5:5:21j, -10:10:21j])
    assert (label, mask.sum()) == (2**30, 1)
    np.testing.assert_array_equal(ring, ((distance_mm > 2) & (distance_mm <= 5) & valid)[box])


@pytest.mark.parametrize("profile", [[1.0], [1.0, 1.0], [0.5, 1.0, 1.0, 0.5]])
def test_slice_correlation_is_measured_on_anatomy(profile):
    white = np.random.default_rng(0).normal(size=(12, 128, 128))
    taps = np.array(profile) / np.linalg.norm(profile)
    noisy = abdomen(0, 256, 12)[:, 64:192, 64:192] + 80 * ndimage.convolve1d(
        white, taps, 0, mode="wrap"
    )
    expected = np.correlate(taps, taps, "full")[len(taps) :]
    estimated = estimate_slice_correlation(noisy.__getitem__, len(noisy))
    assert estimated == pytest.approx(expected, abs=0.04)


def test_a_region_that_the_prior_shrinks_is_flagged_and_its_interval_still_holds():
    truth, labels = np.full((2, 40, 40), 40.0), np.zeros((2, 40, 40), int)
    labels[:, 5:15, 5:15], labels[0, 25:35, 25:35] = 1, 2
    truth[labels == 1] = 240
    noisy = truth + np.random.default_rng(1).normal(0, 80, truth.shape)
    rows = ctsde.denoise(noisy, 80, labels=labels, spacing_mm=0.5, **GAUSSIAN).regions
    assert [(row["label"], row["slice"]) for row in rows] == [
        (1, None),
        (2, None),
        (1, 0),
        (1, 1),
        (2, 0),
    ]
    lesion, background = rows[:2]
    assert (lesion["voxel_count"], lesion["volume_ml"]) == (200, pytest.approx(0.05))
    assert lesion["input_mean_hu"] == pytest.approx(noisy[labels == 1].mean())
    assert lesion["sample_upper_hu"] < lesion["lower_hu"] < 240 < lesion["upper_hu"]
    assert lesion["contrast_lower_hu"] < 200 < lesion["contrast_upper_hu"]
    assert (lesion["changed_by_prior"], background["changed_by_prior"]) == (True, False)


def test_another_operator_gets_the_samples_interval_and_says_so(tmp_path):
    data, labels = np.full((8, 8), 100.0), np.eye(8, dtype=int)
    result = ctsde.reconstruct(data, identity((8, 8)), GaussianNoise(40), labels=labels, **GAUSSIAN)
    row = result.regions[0]
    assert (row["lower_hu"], row["interval_depends_on_prior"]) == (row["sample_lower_hu"], True)
    result.save(tmp_path)
    assert "depends on the prior" in (tmp_path / "report.html").read_text()
