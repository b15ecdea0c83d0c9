import logging
import tracemalloc

import gdcm
import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom import uid

from ctsde.ct_io.nifti import write_map
from ctsde.errors import UserError
from ctsde.tests.ct_io import scan_files as files
from ctsde.tests.ct_io.scan_files import REAL, dicom_slices, enhanced, phantom, read, write
from ctsde.units import AIR_HU

HU = phantom()
OUTSIDE = files.outside_the_circle()


def assert_clean(volume):
    np.testing.assert_array_equal(volume.hu, HU)
    np.testing.assert_allclose(volume.slice_positions_mm, files.positions(), atol=1e-6)
    assert (volume.spacing_mm, volume.is_dicom, volume.evenly_spaced) == ((0.8, 0.6), True, True)
    assert not volume.padding.any()


def rescaled_by_slice():
    rescales = [(1, -1024), (0.5, 0), (0.25, -1000.5), (1, 7)]
    return [
        dicom_slices(RescaleSlope=a, RescaleIntercept=b)[k] for k, (a, b) in enumerate(rescales)
    ]


FORMS = {
    "signed": lambda: dicom_slices(RescaleIntercept=0),
    "unsigned": lambda: dicom_slices(dtype="<u2", BitsStored=12, HighBit=11),
    "rescaled by slice": rescaled_by_slice,
    "shuffled": lambda: [dicom_slices()[k] for k in (2, 0, 3, 1)],
    "head to feet": lambda: dicom_slices(HU[::-1], at=files.positions()[::-1]),
    "prone": lambda: dicom_slices(turn=lambda a: a[::-1, ::-1], PatientPosition="HFP"),
    "feet first": lambda: dicom_slices(turn=np.fliplr, PatientPosition="FFS"),
    "feet first prone": lambda: dicom_slices(turn=np.flipud, PatientPosition="FFP"),
    "on the side": lambda: dicom_slices(turn=np.rot90, PatientPosition="HFDR"),
    "enhanced": lambda: enhanced(rescaled_by_slice()[::-1]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_scan(tmp_path, form):
    assert_clean(read(write(FORMS[form](), tmp_path)))


def test_a_single_file(tmp_path):
    np.testing.assert_array_equal(read(write(dicom_slices(), tmp_path) / "IM2").hu, HU[2:3])
    assert_clean(read(write(enhanced(dicom_slices()), tmp_path / "enhanced") / "IM0"))


def encoded_by_gdcm(path, syntax):
    reader, change = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax()
    reader.SetFileName(str(path))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.GetTSType(str(syntax))))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer = gdcm.ImageWriter()
    writer.SetFileName(str(path))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()
    return pydicom.dcmread(path)["PixelData"]


@pytest.mark.parametrize("form", ["signed", "unsigned", "enhanced"])
@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.RLELossless,
        uid.JPEGLosslessSV1,
        uid.JPEGLSLossless,
        uid.JPEG2000Lossless,
    ],
    ids=lambda syntax: syntax.keyword,
)
def test_transfer_syntaxes(tmp_path, form, syntax):
    for path in list(write(FORMS[form](), tmp_path).iterdir()):
        ds = pydicom.dcmread(path)
        if syntax.is_compressed:  # GDCM rewrites the header too, so only its pixels are taken.
            ds["PixelData"] = encoded_by_gdcm(path, syntax)
        ds.file_meta.TransferSyntaxUID = syntax
        pydicom.dcmwrite(path, ds)
    assert_clean(read(tmp_path))


def test_a_stream_that_crashes_the_codec_is_only_a_damaged_file(tmp_path, capfd):
    path = write(dicom_slices(HU[:1]), tmp_path) / "IM0"
    encoded_by_gdcm(path, uid.JPEGLSLossless)
    # A precision of 99 bits in the frame header makes GDCM abort.
    start = b"\xff\xf7\x00\x0b"
    path.write_bytes(path.read_bytes().replace(start + b"\x10", start + b"\x63"))
    with pytest.raises(UserError, match="damaged"):
        read(path)
    assert not capfd.readouterr().err


def test_files_without_a_preamble_or_file_meta(tmp_path):
    for number, ds in enumerate(dicom_slices()):
        del ds.file_meta
        ds.save_as(tmp_path / str(number), implicit_vr=True)
    assert_clean(read(tmp_path))


@pytest.mark.parametrize("remove", [False, True])
def test_tags_emptied_or_removed_by_an_anonymiser(tmp_path, remove):
    keywords = """PatientName PatientID StudyInstanceUID SeriesInstanceUID FrameOfReferenceUID
        SeriesNumber InstanceNumber SOPClassUID SOPInstanceUID SliceThickness ImageType Modality
        PatientPosition RescaleSlope"""
    for path in write(dicom_slices(), tmp_path).iterdir():
        ds = pydicom.dcmread(path)
        for keyword in keywords.split():
            ds.pop(keyword) if remove else ds[keyword].clear()
        ds.save_as(path)
    assert_clean(read(tmp_path))


@pytest.mark.parametrize(
    ("stored", "dtype", "tag"),
    [
        (-2000, "<i2", None),
        (-2000, "<i2", ("SS", -2000)),
        (-2000, "<i2", ("US", 63536)),
        (0, "<u2", ("US", 0)),
        (65535, "<u2", ("US", 65535)),
    ],
)
def test_padding_with_or_without_its_tag(tmp_path, stored, dtype, tag):
    slices = dicom_slices(np.where(OUTSIDE, stored - 1024, HU), dtype=dtype)
    for ds in slices if tag else []:
        ds.add_new("PixelPaddingValue", *tag)
    volume = read(write(slices, tmp_path))
    np.testing.assert_array_equal(volume.padding, OUTSIDE)
    np.testing.assert_array_equal(volume.hu, np.where(OUTSIDE, AIR_HU, HU))


def test_a_range_of_padding(tmp_path):
    slices = dicom_slices(np.where(OUTSIDE, HU - 2000, HU), RescaleIntercept=0)
    for ds in slices:
        ds.add_new("PixelPaddingValue", "SS", -3100)
        ds.add_new("PixelPaddingRangeLimit", "SS", -1500)
    np.testing.assert_array_equal(read(write(slices, tmp_path)).padding, OUTSIDE)


@pytest.mark.parametrize("value", [40, -990])
def test_a_padding_tag_does_not_erase_tissue_or_noisy_air(tmp_path, value):
    slices = dicom_slices(RescaleIntercept=0)
    for ds in slices:
        ds.add_new("PixelPaddingValue", "SS", value)
    assert_clean(read(write(slices, tmp_path)))


def test_gaps_keep_true_positions(tmp_path):
    at = files.positions(9)[[0, 1, 2, 8]]
    volume = read(write(dicom_slices(at=at), tmp_path))
    np.testing.assert_array_equal(volume.hu, HU)
    np.testing.assert_allclose(volume.slice_positions_mm, at)
    assert not volume.evenly_spaced
    assert volume.select(0, 3).evenly_spaced
    write_map(tmp_path / "map.nii.gz", volume.hu, volume)
    ends = nib.affines.apply_affine(
        nib.load(tmp_path / "map.nii.gz").affine, [[0, 0, 0], [0, 0, 3]]
    )
    np.testing.assert_allclose(ends * [-1, -1, 1], at[[0, -1]], atol=1e-4)


def test_tilt_keeps_true_positions(tmp_path):
    volume = read(write(dicom_slices(steps=files.TILTED), tmp_path))
    assert_clean(volume)
    write_map(tmp_path / "map.nii.gz", volume.hu, volume)
    expected = files.nifti_image(steps=files.TILTED).affine
    np.testing.assert_allclose(nib.load(tmp_path / "map.nii.gz").affine, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("keyword", "value", "cause"),
    [
        ("ImagePositionPatient", list(files.ORIGIN), "repeated positions"),
        ("ImagePositionPatient", None, "no ImagePositionPatient"),
        ("ImageOrientationPatient", None, "no ImageOrientationPatient"),
        ("PixelSpacing", [1, 1], "differ in pixel spacing"),
        ("Rows", 20, "differ in matrix size"),
        ("RescaleType", "MGML", "not Hounsfield"),
        ("NumberOfFrames", 2**31 - 1, "limits"),
    ],
)
def test_one_odd_slice_is_refused_by_its_cause(tmp_path, keyword, value, cause):
    slices = dicom_slices()
    setattr(slices[2], keyword, value)
    with pytest.raises(UserError, match=cause):
        read(write(slices, tmp_path))


def test_a_huge_matrix_is_refused_without_allocating(tmp_path):
    write(dicom_slices(Rows=65535, Columns=65535), tmp_path)
    import ctsde.ct_io.dicom  # noqa: F401  Its import is not what is measured.

    tracemalloc.start()
    with pytest.raises(UserError, match="limits"):
        read(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**21


@pytest.mark.parametrize("compressed", [False, True])
def test_a_slice_cut_anywhere_is_never_taken_for_a_gap(tmp_path, compressed):
    slices = dicom_slices(HU[:2])
    if compressed:
        slices[1].compress(uid.RLELossless)
    path = write(slices, tmp_path) / "IM1"
    data = path.read_bytes()
    for kept in [*range(132, 1100, 7), len(data) - 20]:
        path.write_bytes(data[:kept])
        with pytest.raises(UserError, match="truncated"):
            read(tmp_path)


def test_no_header_value_reaches_a_warning_a_log_or_a_repr(tmp_path, caplog, recwarn):
    for path in write(dicom_slices(StudyInstanceUID="2.25.999"), tmp_path).iterdir():
        path.write_bytes(path.read_bytes().replace(b"2.25.999", files.PATIENT_ID.encode()))
    with caplog.at_level(logging.DEBUG):
        volume = read(tmp_path)
    assert files.PATIENT_ID not in caplog.text + repr(volume) + repr(volume.dicom_frames)
    assert not recwarn.list
    with pytest.warns(UserWarning, match=files.PATIENT_ID):  # pydicom alone does leak it.
        assert pydicom.dcmread(tmp_path / "IM0").StudyInstanceUID


@pytest.mark.parametrize(
    ("name", "shape", "low", "high", "mean"),
    [
        ("CT_small.dcm", (1, 128, 128), -896, 1167, -119.07),
        ("J2K_pixelrep_mismatch.dcm", (1, 512, 512), -2000, 1896, -658.44),
        ("dicomdirtests/98892001/CT5N", (5, 16, 16), -888, 85, -138.53),
        ("dicomdirtests/77654033/CT2", (4, 16, 16), -981, 1489, 557.85),
    ],
)
def test_pydicoms_scans(name, shape, low, high, mean):
    volume = read(files.PYDICOM_FILES / name)
    stored = np.where(volume.padding, -2000, volume.hu)
    assert (stored.shape, stored.min(), stored.max()) == (shape, low, high)
    assert stored.mean(dtype=float) == pytest.approx(mean, abs=0.005)


def test_padding_that_lossy_compression_has_blurred():
    path = files.PYDICOM_FILES / "693_J2KI.dcm"
    volume, stored = read(path), pydicom.dcmread(path).pixel_array - 1024
    radius = np.hypot(*(np.indices((512, 512)) - 255.5))
    assert volume.padding[0][radius > 260].all()
    assert not volume.padding[0][radius < 252].any()
    np.testing.assert_array_equal(volume.hu[0][radius < 252], stored[radius < 252])


@pytest.mark.skipif(not REAL.exists(), reason="the real scans are not beside the checkout")
@pytest.mark.parametrize(
    ("name", "step", "low", "high", "mean", "floored_mean"),
    [
        ("ge-crlm-1006", 5, -3024, 1167, -999.55, -574.05),
        ("philips-pancreascbct-001", 3, -1000, 1315, -677.86, -677.86),
        ("siemens-totalseg-jpeg2000", 2, -1024, 1456, -625.49, -625.49),
    ],
)
def test_three_vendors(name, step, low, high, mean, floored_mean):
    volume = read(REAL / "dicom" / name)
    stored = np.where(volume.padding, -3024, volume.hu)
    assert (stored.shape, stored.min(), stored.max()) == ((12, 512, 512), low, high)
    assert stored.mean(dtype=float) == pytest.approx(mean, abs=0.005)
    assert volume.hu.mean(dtype=float) == pytest.approx(floored_mean, abs=0.005)
    np.testing.assert_allclose(np.diff(volume.slice_positions_mm[:, 2]), step, atol=1e-3)
