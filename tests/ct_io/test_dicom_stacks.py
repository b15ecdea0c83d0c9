"""Series that hold more than one volume: phases, duplicates, time series and reference images."""

import numpy as np
import pytest
from pydicom import uid

from ctsde.ct_io.scans import find_scans
from ctsde.errors import UserError
from ctsde.tests.ct_io.scan_files import (
    CORONAL,
    ORIGIN,
    dataset,
    dicom_slices,
    enhanced,
    phantom,
    read,
    write,
)

HU = phantom()
REFERENCE = {"ImageType": ["DERIVED", "SECONDARY", "OTHER"]}


def build_slices(z_mm, hu=HU, **tags):
    return dicom_slices(hu[: len(z_mm)], at=[ORIGIN + np.array([0, 0, z]) for z in z_mm], **tags)


def tag_by_number(slices):
    for index, ds in enumerate(slices):
        ds.AcquisitionNumber = 9 + index // 4
    return slices


def tag_each_rotation(slices):
    for index, ds in enumerate(slices):
        ds.AcquisitionNumber = 1 + index // 2
    return slices


def tag_each_slice_by_time(slices):
    for index, ds in enumerate(slices):
        ds.AcquisitionTime = f"1200{index:02}"
    return slices


def tag_enhanced_frames(slices):
    (ds,) = enhanced(slices)
    for index, groups in enumerate(ds.PerFrameFunctionalGroupsSequence):
        groups.FrameContentSequence = [dataset(TemporalPositionIndex=1 + index // 4)]
    return [ds]


TAGGERS = [tag_by_number, tag_each_rotation, tag_each_slice_by_time, tag_enhanced_frames]


@pytest.mark.parametrize("tag", TAGGERS)
@pytest.mark.parametrize("offset_mm", [0, 2.5, -2.5])
def test_overlapping_acquisitions_are_offered_through_series(tmp_path, tag, offset_mm):
    z_mm = 5.0 * np.arange(4)
    write(tag(build_slices(z_mm) + build_slices(z_mm + offset_mm, HU + 100)), tmp_path)
    with pytest.raises(UserError, match=r"--series: 2\.1 .*acquisition 1 of 2.*; 2\.2 "):
        find_scans(tmp_path)
    np.testing.assert_array_equal(read(tmp_path, "2.1").hu, HU)
    np.testing.assert_array_equal(read(tmp_path, "2.2").hu, HU + 100)


@pytest.mark.parametrize("tag", TAGGERS)
def test_consecutive_acquisitions_are_one_volume(tmp_path, tag):
    write(tag(build_slices([20, 25, 30, 35], HU + 100) + build_slices([0, 5, 10, 15])), tmp_path)
    np.testing.assert_array_equal(read(tmp_path).hu, np.concatenate([HU, HU + 100]))


def test_shuffled_acquisition_numbers_do_not_split_a_volume(tmp_path):
    slices = dicom_slices(phantom(8))
    for number, index in enumerate([0, 2, 4, 1, 7, 3, 6, 5]):
        slices[index].AcquisitionNumber = number
    np.testing.assert_array_equal(read(write(slices, tmp_path)).hu, phantom(8))


@pytest.mark.parametrize(
    "tags", [{}, {"AcquisitionNumber": 5}, {"RescaleIntercept": 0}], ids=lambda tags: str(tags)
)
@pytest.mark.parametrize("indices", [[1], [0, 1, 2, 3] * 5])
def test_duplicate_slices_are_read_once_and_named(tmp_path, caplog, tags, indices):
    copies = [dicom_slices(**tags)[index] for index in indices]
    copies[0].compress(uid.RLELossless)
    write(copies, write(dicom_slices(), tmp_path), "copy")
    np.testing.assert_array_equal(read(tmp_path).hu, HU)
    assert "duplicate slices" in caplog.text and "copy0" in caplog.text


@pytest.mark.parametrize("has_numbers", [False, True])
@pytest.mark.parametrize("z_mm", [[5], [5, 7.5]])
def test_bolus_tracking_is_skipped_and_named(tmp_path, caplog, z_mm, has_numbers):
    write(dicom_slices(), tmp_path / "abdomen")
    for time in range(5):
        tags = {"SeriesInstanceUID": "2.25.8", "AcquisitionNumber": time * has_numbers}
        write(build_slices(z_mm, HU + time, **tags), tmp_path / "monitoring", f"time{time}_")
    assert [scan.name for scan in find_scans(tmp_path, every_series=True)] == ["abdomen"]
    assert f"bolus tracking in {tmp_path / 'monitoring'}" in caplog.text


@pytest.mark.parametrize("tags", [{}, REFERENCE])
def test_the_reference_image_of_a_coronal_series_is_not_a_scan(tmp_path, tags):
    write(dicom_slices(steps=CORONAL) + dicom_slices(HU[:1], **tags), tmp_path)
    with pytest.raises(UserError, match=r"no axial CT, only coronal .* reference images"):
        find_scans(tmp_path)


@pytest.mark.parametrize("tags", [{"steps": CORONAL}, REFERENCE])
def test_the_reference_image_of_an_axial_series_is_skipped(tmp_path, caplog, tags):
    write(build_slices([1], **tags), write(dicom_slices(), tmp_path), "reference")
    np.testing.assert_array_equal(read(tmp_path).hu, HU)
    assert "reference0" in caplog.text
