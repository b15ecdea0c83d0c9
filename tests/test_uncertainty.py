import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctsde import uncertainty


@given(st.integers(2, 40), st.integers(1, 90), st.lists(st.floats(0.001, 0.999), max_size=4))
def test_maps_agree_with_numpy(count, side, levels):
    samples = np.random.default_rng(count).normal(-500, 30, (count, side, 70)).astype(np.float32)
    before, maps = samples.copy(), uncertainty.compute_maps(samples, levels)
    np.testing.assert_allclose(maps.mean, samples.mean(0), atol=1e-3)
    np.testing.assert_allclose(maps.std, samples.std(0, ddof=1), atol=1e-3)
    for level in levels:
        expected = np.quantile(samples, level, axis=0, method="weibull")
        np.testing.assert_allclose(maps.quantiles[level], expected, atol=1e-3)
    np.testing.assert_array_equal(samples, before)


def test_a_5_to_95_percent_interval_of_32_samples_holds_90_percent_of_fresh_ones():
    *samples, fresh = np.random.default_rng(0).normal(size=(33, 300, 300))
    low, high = uncertainty.compute_maps(np.array(samples), (0.05, 0.95)).quantiles.values()
    assert np.mean((low < fresh) & (fresh < high)) == pytest.approx(0.9, abs=0.01)


def test_samples_needed_for_a_quantile():
    assert [uncertainty.get_minimum_sample_count(p) for p in (0.05, 0.95, 0.5, 0.01)] == [
        19,
        19,
        1,
        99,
    ]


@pytest.mark.parametrize("count", range(2, 33))
def test_the_sorting_network_sorts(count):
    rows = np.random.default_rng(count).normal(size=(count, 20_000))
    expected = np.sort(rows, axis=0)
    for low, high in uncertainty._list_comparators(count):
        rows[low], rows[high] = np.minimum(*rows[[low, high]]), np.maximum(*rows[[low, high]])
    np.testing.assert_array_equal(rows, expected)


def test_a_large_ensemble_is_reduced_to_the_same_maps_on_the_device():
    samples = np.random.default_rng(0).normal(-500, 30, (19, 512, 512)).astype(np.float32)
    samples[:, 0] = -1024
    maps = uncertainty.compute_maps(samples, (0.01, 0.33, 0.95))
    assert not maps.std[0].any()
    checked = samples[:, ::16]
    np.testing.assert_allclose(maps.mean[::16], checked.mean(0), atol=1e-3)
    np.testing.assert_allclose(maps.std[::16], checked.std(0, ddof=1), atol=1e-3)
    for level, image in maps.quantiles.items():
        expected = np.quantile(checked, level, axis=0, method="weibull")
        np.testing.assert_allclose(image[::16], expected, atol=1e-3)
