import shutil
import subprocess
import sys

import numpy as np
import pytest
from pydicom import uid

from ctsde.ct_io.derived_dicom import write_series
from ctsde.ct_io.nifti import write_map
from ctsde.ct_io.scans import LabelMapError, find_scans, read_labels
from ctsde.ct_io.volume import Volume
from ctsde.errors import UserError
from ctsde.tests.ct_io import scan_files as files
from ctsde.tests.ct_io.scan_files import dicom_slices, nifti_image, phantom, read, saved, write

HU = phantom()
LABELS = ((HU > 0) * 3 + (HU > 800)).astype(np.uint8)


def outcomes(scans):
    def outcome(scan):
        try:
            return len(scan.read().hu)
        except UserError as error:
            return type(error)

    return {scan.name: outcome(scan) for scan in scans}


def second_series(**tags):
    return dicom_slices(HU[:3], **{"SeriesInstanceUID": "2.25.7", "SeriesNumber": 7, **tags})


def test_a_pacs_export(tmp_path):
    names = ["a/b/1.2.840.3", "a/Z", "c é/x.img", "0.DCM"]
    for ds, name in zip(dicom_slices(), names, strict=True):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        ds.save_as(tmp_path / name, enforce_file_format=True)
    write(dicom_slices(HU[:1], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]), tmp_path, "scout")
    write(second_series(steps=files.CORONAL), tmp_path, "coronal")
    dose = {"SOPClassUID": uid.SecondaryCaptureImageStorage, "ImageOrientationPatient": None}
    write(second_series(SeriesInstanceUID="2.25.9", **dose), tmp_path, "dose")
    strays = ["dicomdirtests/DICOMDIR", "test-SR.dcm", "rtplan.dcm", "MR_small.dcm", "README.txt"]
    for name in [*strays, "MR_truncated.dcm", "nested_priv_SQ.dcm", "priv_SQ.dcm"]:
        shutil.copy(files.PYDICOM_FILES / name, tmp_path)
    (tmp_path / "empty").touch()
    (tmp_path / "notes.dcm").write_text("not DICOM")
    (tmp_path / "._0.DCM").write_bytes(b"resource fork")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    np.testing.assert_array_equal(read(tmp_path).hu, HU)
    np.testing.assert_array_equal(read(tmp_path / "DICOMDIR").hu, HU)


def test_several_series_are_listed_neutrally_and_one_is_picked(tmp_path):
    write([*dicom_slices(), *second_series()], tmp_path)
    choice = "Pick one with --series: 2 (40 x 36, 4 slices); 7 (40 x 36, 3 slices)."
    for series, cause in [(None, "One patient has 2 CT series"), ("5", "There is no series 5")]:
        with pytest.raises(UserError) as caught:
            find_scans(tmp_path, series)
        assert str(caught.value) == f"{cause}. {choice}"
    np.testing.assert_array_equal(read(tmp_path, "7").hu, HU[:3])
    both = find_scans(tmp_path, every_series=True)
    assert outcomes(both) == {"series-2": 4, "series-7": 3}
    assert both[0].patient == both[1].patient
    assert files.PATIENT_ID not in both[0].patient + repr(both)


def test_series_with_one_number_can_still_be_picked(tmp_path):
    write([*dicom_slices(), *second_series(SeriesNumber=2)], tmp_path)
    with pytest.raises(UserError, match=r"2\.1 .*2\.2 "):
        find_scans(tmp_path)
    assert len(read(tmp_path, "2.2").hu) == 3


def test_an_ambiguous_patient_does_not_stop_the_others(tmp_path):
    write([*dicom_slices(), *second_series()], tmp_path / "a")
    write(dicom_slices(PatientID="B"), tmp_path / "b")
    assert outcomes(find_scans(tmp_path)) == {"a": UserError, "b": 4}
    assert outcomes(find_scans(tmp_path, "7")) == {"a": 3, "b": 4}


@pytest.mark.parametrize("name", ["", "Anonymous", "ANON^ANON"])
@pytest.mark.parametrize("uids", [("2.25.5", "2.25.6"), ("", "")])
def test_sub_folders_of_anonymised_patients_are_several_scans(tmp_path, name, uids):
    for directory, value in zip("ab", uids, strict=True):
        tags = {"StudyInstanceUID": value, "SeriesInstanceUID": value}
        write(dicom_slices(PatientID="", PatientName=name, **tags), tmp_path / directory)
    scans = find_scans(tmp_path)
    assert outcomes(scans) == {"a": 4, "b": 4}
    assert scans[0].patient != scans[1].patient


def test_a_mixed_folder(tmp_path):
    for name in ["a.nii", "A.nii.gz", "a-2.nii", "x/a.nii", ".hidden/b.nii", "work/mean.nii.gz"]:
        saved(nifti_image(), tmp_path / name)
    (tmp_path / "work" / ".ctsde").touch()
    saved(nifti_image(LABELS), tmp_path / "labels.nii.gz")
    np.save(tmp_path / "array.npy", HU[0])
    (tmp_path / "cut.nii.gz").write_bytes(b"\x1f\x8b")
    (tmp_path / "link.nii").symlink_to(tmp_path / "nowhere")
    write(dicom_slices(), tmp_path / "whole")
    (tmp_path / "cut").mkdir()
    (tmp_path / "cut" / "1.dcm").write_text("not DICOM")
    assert list(outcomes(find_scans(tmp_path)).items()) == [
        *[("A", 4), ("a-3", 4), ("a-2", 4), ("array", 1), ("cut", UserError), ("cut_1", UserError)],
        *[("labels", LabelMapError), ("link", UserError), ("whole", 4), ("x_a", 4)],
    ]
    assert outcomes(find_scans(tmp_path / "work")) == {"mean": 4}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("dicomdirtests/98892001/CT2N", "localizers"),
        ("MR_small.dcm", "modality MR"),
        ("examples_rgb_color.dcm", "modality US"),
        ("rtdose.dcm", "modality RTDOSE"),
        ("rtplan.dcm", "modality RTPLAN"),
        ("test-SR.dcm", "modality SR"),
        ("waveform_ecg.dcm", "modality ECG"),
        ("README.txt", "No scan was found"),
        ("absent", "does not exist"),
    ],
)
def test_what_is_not_ct_is_refused_by_name(name, cause):
    with pytest.raises(UserError, match=cause):
        find_scans(files.PYDICOM_FILES / name)


def test_series_needs_dicom(tmp_path):
    with pytest.raises(UserError, match="--series"):
        find_scans(saved(nifti_image(), tmp_path / "a.nii"), "2")


@pytest.mark.parametrize("array", [HU, HU[0], np.asfortranarray(HU, ">i2"), HU[..., None]])
def test_npy_goes_back_in_its_own_shape(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    volume = read(tmp_path / "a.npy")
    np.testing.assert_array_equal(volume.hu, array.reshape(-1, 40, 36))
    write_map(tmp_path / "map.nii.gz", volume.hu, volume)
    np.testing.assert_array_equal(files.nib.load(tmp_path / "map.nii.gz").get_fdata(), array)
    np.testing.assert_array_equal(read(tmp_path / "map.nii.gz").hu, volume.hu)


@pytest.mark.parametrize(
    ("array", "kept", "cause"),
    [
        (HU, 0, "truncated"),
        (HU, 60, "truncated"),
        (HU, -4, "truncated"),
        (np.array([[{}, {}]]), None, "not an array of numbers"),
        (np.full((128, 128, 5), 40), None, "Transpose"),
    ],
)
def test_bad_npy(tmp_path, array, kept, cause):
    np.save(path := tmp_path / "a.npy", array)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UserError, match=cause):
        read(path)


def test_labels_follow_the_scan_whatever_their_axes(tmp_path):
    volume = read(write(dicom_slices(turn=np.fliplr), tmp_path / "dicom"))
    image = nifti_image(LABELS).as_reoriented([[1, -1], [2, 1], [0, -1]])
    path = saved(image, tmp_path / "labels.nii.gz")
    assert read_labels(path, volume).dtype == np.int32
    np.testing.assert_array_equal(read_labels(path, volume), LABELS)
    np.testing.assert_array_equal(read_labels(path, volume.select(1, 4).select(1, 2)), LABELS[2:3])


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (nifti_image(LABELS[:3]), "another grid"),
        (nifti_image(LABELS, files.STEPS * [1.1, 1, 1]), "another grid"),
        (nifti_image(LABELS, files.STEPS * [1, 1, -1]), "another grid"),
        (nifti_image(LABELS / 2), "fractional"),
        (nifti_image(), "negative"),
    ],
)
def test_bad_labels(tmp_path, image, cause):
    with pytest.raises(UserError, match=cause):
        read_labels(
            saved(image, tmp_path / "l.nii"), read(saved(nifti_image(), tmp_path / "a.nii"))
        )


def test_importing_ct_io_keeps_nibabels_dicom_extension_and_does_not_import_jax(tmp_path):
    script = """
import sys
import ctsde.ct_io.scans, ctsde.ct_io.derived_dicom, nibabel
print(nibabel.nifti1.extension_codes.handler["dicom"].__name__, "jax" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path)
    assert output.split() == ["Nifti1DicomExtension", "False"]


@pytest.mark.parametrize("has_marker", [False, True])
def test_results_are_never_scans_and_do_not_hide_a_patient(tmp_path, caplog, has_marker):
    patient = tmp_path / "patient"
    volume = read(write(dicom_slices(), patient / "ct"))
    write_series(patient / "dicom" / "mean", "mean", HU, volume)
    for name in ("mean.nii.gz", "noisy.nii.gz", "renamed.nii.gz"):
        write_map(patient / name, HU, volume)
    write_map(patient / "export.nii.gz", volume.hu, volume)
    if has_marker:
        (patient / ".ctsde").touch()
    assert outcomes(find_scans(tmp_path)) == {"patient_ct": 4, "patient_export": 4}
    assert f"ctsde in {patient}: mean.nii.gz, noisy.nii.gz, renamed.nii.gz" in caplog.text
    assert f"ctsde in {patient / 'dicom' / 'mean'}: 00001.dcm" in caplog.text
    assert len(read(patient / "noisy.nii.gz").hu) == 4
    for result in ("mean.nii.gz", "dicom"):
        with pytest.raises(UserError, match="only results written by ctsde"):
            find_scans(patient / result)


def test_every_skipped_entry_is_named(tmp_path, caplog):
    saved(nifti_image(), tmp_path / "a.nii")
    saved(nifti_image(), tmp_path / ".hidden" / "b.nii")
    (tmp_path / "c.nrrd").write_text("NRRD0004")
    shutil.copy(files.PYDICOM_FILES / "MR_small.dcm", tmp_path)
    assert outcomes(find_scans(tmp_path)) == {"a": 4}
    named = {message.rpartition(": ")[2] for message in caplog.messages}
    assert named == {".hidden", "c.nrrd", "MR_small.dcm"}


def test_npy_labels_fit_an_npy_scan_of_any_stated_pixel_size(tmp_path):
    np.save(tmp_path / "labels.npy", LABELS)
    volume = Volume.from_array(HU).apply_pixel_size(0.7)
    np.testing.assert_array_equal(read_labels(tmp_path / "labels.npy", volume), LABELS)
