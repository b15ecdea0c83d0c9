"""Volume, with the checks and the search for padding that every scan passes through."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctsde.ct_io.scans import LabelMapError
from ctsde.ct_io.volume import Volume
from ctsde.errors import UserError
from ctsde.tests.ct_io.scan_files import PYDICOM_FILES, outside_the_circle, phantom, read
from ctsde.units import AIR_HU

HU = phantom()
NOISE = np.random.default_rng(1).standard_normal(HU.shape)


def test_an_array_is_copied_unchanged():
    values = (HU + 300 * NOISE).astype(np.float32)
    volume = Volume.from_array(values, (0.5, 0.7))
    np.testing.assert_array_equal(volume.hu, values)
    assert not np.shares_memory(volume.hu, values)
    assert (volume.hu.dtype, volume.spacing_mm, volume.is_dicom) == (np.float32, (0.5, 0.7), False)
    np.testing.assert_array_equal(Volume.from_array(values[0]).hu, values[:1])


def test_a_slab_keeps_its_positions():
    volume = Volume.from_array(HU)
    slab = volume.select(1, 4).select(1, 2)
    np.testing.assert_array_equal(slab.hu, HU[2:3])
    np.testing.assert_array_equal(slab.slice_positions_mm, [[0, 0, 2]])


@pytest.mark.parametrize("bounds", [(2, 2), (3, 1), (-1, 2), (0, 5)])
def test_a_slab_outside_the_scan_is_refused(bounds):
    with pytest.raises(UserError, match="within 0:4"):
        Volume.from_array(HU).select(*bounds)


@pytest.mark.parametrize(
    "values",
    [
        pytest.param((60 + 12 * NOISE).round(), id="liver crop, all within 0 to 255"),
        pytest.param((5 * NOISE).round(), id="water"),
        pytest.param(np.where(NOISE > 0, 900 + 350 * np.roll(NOISE, 1), 40), id="bone crop"),
        pytest.param(np.where(HU > 0, 40, -1000), id="noise-free phantom"),
        pytest.param(np.where(HU > 800, 30000, HU), id="metal on the extended scale"),
        pytest.param(np.full((8, 8), 40), id="constant"),
        pytest.param(np.where(HU > 800, 3071, 60 + 9 * NOISE), id="metal in a crop without air"),
        pytest.param(np.where(HU > 800, 3071, HU.clip(-1024)), id="saturated metal"),
        pytest.param(np.stack([np.tile(HU[0], 2)] * 40), id="as many slices as rows"),
        pytest.param(phantom(100), id="more slices than rows"),
    ],
)
def test_unusual_but_real_values_are_accepted(values):
    np.testing.assert_allclose(Volume.from_array(values).hu.ravel(), values.ravel(), rtol=1e-7)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.floats(0, 800), st.integers(0, 999), st.sampled_from([-np.inf, -1024]))
def test_noisy_or_floored_air_is_hu_and_never_padding(noise_hu, seed, floor):
    noisy = HU + noise_hu * np.random.default_rng(seed).standard_normal(HU.shape)
    values = np.maximum(noisy.round(), floor)
    volume = Volume.from_array(values)
    assert not volume.padding.any()
    np.testing.assert_array_equal(volume.hu, values)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ((HU + 1024) / 2000, "0 to 1"),
        ((HU - HU.mean()) / HU.std(), "normalised"),
        ((HU.clip(-160, 240) + 160) / 400 * 255, "0 to 255"),
        (((HU + 1024) / 2000 * 255).astype(np.uint8), "0 to 255"),
        (HU + 1024, "air at 0"),
        (HU + 1000 + 30 * NOISE, "air at 0"),
        (np.where(outside_the_circle(), -2000, HU + 1024), "air at 0"),
        (HU.astype(np.int16).astype(np.uint16), "signed 16-bit"),
        (np.where(outside_the_circle(), 63536 - 1024, HU), "signed 16-bit"),
        (np.concatenate([HU] * 4 + [HU[:1] % 4096] + [HU] * 4), "signed 12-bit"),
        (HU % 16384, "signed 14-bit"),
        ((HU + 1000) % 4096 - 1000, "signed 12-bit"),
        ((HU + 99 * NOISE).astype(int).astype(np.int8), "int8"),
        (np.moveaxis(HU, 0, 2), "rows, columns, slices"),
        (np.moveaxis(HU, 0, 1), "rows, slices, columns"),
        (np.stack([HU[0]] * 50, axis=2), "rows, columns, slices"),
        (np.stack([HU[0, :36]] * 36, axis=2), "rows, columns, slices"),
        (HU + 32768, "beyond any tissue"),
        (np.where(HU > 800, np.nan, HU), "NaN"),
        (np.where(outside_the_circle(), -np.inf, HU), "infinite"),
        (HU.astype(complex), "complex"),
        (np.stack([HU, HU]), "4-D"),
        (HU[0, 0], "1-D"),
        (HU[:0], "0 axial slices"),
        (np.broadcast_to(0.0, (1, 2049, 8)), "limits are 2048 x 2048"),
        (np.broadcast_to(0.0, (4097, 512, 512)), "1,073,741,824 voxels"),
    ],
)
def test_what_cannot_be_a_scan_is_refused_by_its_cause(values, cause):
    with pytest.raises(UserError, match=cause) as caught:
        Volume.from_array(values)
    assert not isinstance(caught.value, LabelMapError)


def test_a_real_scan_without_its_intercept_is_refused():
    with pytest.raises(UserError, match="air at 0"):
        Volume.from_array(read(PYDICOM_FILES / "CT_small.dcm").hu + 1024)


@pytest.mark.parametrize("labels", [HU > 0, (HU > 0) * 255, (HU > 0) * 90.0 + (HU > 800), HU * 0])
def test_label_maps_are_told_apart(labels):
    with pytest.raises(LabelMapError):
        Volume.from_array(labels)


@pytest.mark.parametrize("spacing", [(0, 1), (1, np.nan), (1, 1, 1), 1.0])
def test_bad_spacing_is_refused(spacing):
    with pytest.raises(UserError, match="two positive sizes"):
        Volume.from_array(HU, spacing)


@pytest.mark.parametrize("fill", [-1025, -2000, -3024, -32768])
def test_a_fill_from_the_corners_is_padding_but_the_same_value_inside_is_not(fill):
    values = np.where(outside_the_circle(), fill, HU)
    values[:, 20, 18] = fill
    volume = Volume.from_array(values)
    np.testing.assert_array_equal(volume.padding, outside_the_circle())
    np.testing.assert_array_equal(volume.hu, np.where(outside_the_circle(), AIR_HU, values))


def test_a_stated_pixel_size_fills_in_but_never_overrides():
    assert not Volume.from_array(HU).has_known_spacing
    volume = Volume.from_array(HU).apply_pixel_size(0.7)
    assert (volume.has_known_spacing, volume.spacing_mm) == (True, (0.7, 0.7))
    with pytest.raises(UserError, match=r"pixel_mm is 0.9, but .* 0.7 x 0.7 mm"):
        volume.apply_pixel_size(0.9)
