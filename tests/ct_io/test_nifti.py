import gzip
import subprocess
import tracemalloc
from itertools import permutations, product

import nibabel as nib
import numpy as np
import pytest

from ctsde.ct_io.nifti import write_map
from ctsde.ct_io.volume import Volume
from ctsde.errors import UserError
from ctsde.tests.ct_io import scan_files as files
from ctsde.tests.ct_io.scan_files import nifti_image, phantom, read, saved

HU = phantom()
OBLIQUE = np.array([[0, 2.5 * 0.28, 2.5 * 0.96], *files.TILTED[1:]])
MM = 1e-4  # Headers hold float32, which at 50 mm is exact to 4e-6 mm.


def written(volume, directory):
    write_map(directory / "map.nii.gz", volume.hu, volume)
    return nib.load(directory / "map.nii.gz")


def assert_round_trip(path, hu=HU):
    volume = read(path)
    np.testing.assert_array_equal(volume.hu, hu)
    source, result = nib.load(path), written(volume, path.parent)
    assert result.get_data_dtype() == np.float32
    assert result.shape == source.shape
    np.testing.assert_array_equal(result.get_fdata(), source.get_fdata())
    np.testing.assert_allclose(result.affine, source.affine, atol=MM)
    return volume


def voxels(image):
    """Each voxel as (x, y, z, value), in an order that no choice of axes changes."""
    image = nib.as_closest_canonical(image)
    places = nib.affines.apply_affine(image.affine, np.indices(image.shape).reshape(3, -1).T)
    return np.column_stack([places, image.get_fdata().ravel()])


@pytest.mark.parametrize("axes", list(permutations(range(3))))
def test_every_axis_order_and_flip_gives_one_view_and_goes_back(tmp_path, axes):
    for signs in product((1, -1), repeat=3):
        image = nifti_image().as_reoriented(np.column_stack([axes, signs]))
        volume = assert_round_trip(saved(image, tmp_path / "scan.nii"))
        assert volume.spacing_mm == (0.8, 0.6)
        np.testing.assert_allclose(volume.slice_positions_mm, files.positions(), atol=MM)
        for start, stop in [(1, 3), (3, 4)]:
            slab, expected = volume.select(start, stop), nifti_image().slicer[:, :, start:stop]
            np.testing.assert_allclose(voxels(written(slab, tmp_path)), voxels(expected), atol=MM)


@pytest.mark.parametrize("name", ["a.NII", "a.NII.GZ", "a.Nii.gZ", "é ü/scanner n°1.nii.gz"])
def test_any_letter_case_spaces_and_accents(tmp_path, name):
    data, path = nifti_image().to_bytes(), tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(data) if name.lower().endswith("gz") else data)
    np.testing.assert_array_equal(read(path).hu, HU)
    np.testing.assert_array_equal(read(tmp_path).hu, HU)


def test_nifti_2(tmp_path):
    assert_round_trip(saved(nifti_image(kind=nib.Nifti2Image), tmp_path / "a.nii.gz"))


def test_big_endian(tmp_path):
    image = nib.Nifti1Image(HU.T, nifti_image().affine, nib.Nifti1Header(endianness=">"))
    assert_round_trip(saved(image, tmp_path / "a.nii"))


def test_scl_slope(tmp_path):
    image = nifti_image(((HU + 1024) * 2).astype(np.uint16))
    image.header.set_slope_inter(0.5, -1024)
    assert_round_trip(saved(image, tmp_path / "a.nii"))


def test_qform_only(tmp_path):
    image = nifti_image().as_reoriented([[2, -1], [0, 1], [1, -1]])
    image.set_qform(image.affine, 1)
    image.set_sform(np.eye(4), 0)
    assert_round_trip(saved(image, tmp_path / "a.nii"))


def test_skewed_axes(tmp_path):
    skew = np.array([[0.02, 0.3, 0], [0.01, 0, 0.03], [0, -0.02, 0.01]])
    assert_round_trip(saved(nifti_image(steps=files.STEPS + skew), tmp_path / "a.nii"))


@pytest.mark.parametrize(("data", "hu"), [(HU[0].T, HU[:1]), (HU.T[..., None], HU)])
def test_two_axes_or_a_trailing_one(tmp_path, data, hu):
    assert_round_trip(saved(nib.Nifti1Image(data, nifti_image().affine), tmp_path / "a.nii"), hu)


def test_metres_become_millimetres(tmp_path):
    image = nifti_image(steps=files.STEPS / 1000)
    image.header.set_xyzt_units("meter")
    assert read(saved(image, tmp_path / "a.nii")).spacing_mm == (0.8, 0.6)


def test_a_map_has_a_fresh_header_and_the_same_bytes_each_time(tmp_path):
    image = nifti_image(HU.astype(np.int16))
    image.header["descrip"] = files.PATIENT_ID
    volume = read(saved(image, tmp_path / "a.nii"))
    for name in ("one.nii.gz", "two.nii.gz"):
        write_map(tmp_path / name, HU / 7, volume)
    data = (tmp_path / "one.nii.gz").read_bytes()
    assert data == (tmp_path / "two.nii.gz").read_bytes()
    assert data[4:8] == bytes(4)  # gzip's time stamp.
    assert files.PATIENT_ID.encode() not in gzip.decompress(data)
    np.testing.assert_array_equal(nib.load(tmp_path / "one.nii.gz").get_fdata(), HU.T / 7)


def test_writing_takes_less_memory_than_a_copy(tmp_path):
    volume = Volume.from_array(phantom(400))
    tracemalloc.start()
    write_map(tmp_path / "map.nii.gz", volume.hu, volume)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < volume.hu.nbytes


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
@pytest.mark.parametrize("kept", [0, 100, 400, -3])
def test_truncated(tmp_path, suffix, kept):
    path = saved(nifti_image(), tmp_path / f"a{suffix}")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UserError, match="truncated"):
        read(path)


def test_a_wrong_checksum_is_noticed(tmp_path):
    data = bytearray(gzip.compress(nifti_image().to_bytes(), compresslevel=0))
    data[2000] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(data)
    with pytest.raises(UserError, match="damaged"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("dim", [3, 30000, 30000, 30000, 1, 1, 1, 1], "limits"),
        ("dim", [3, 512, 512, 4000, 1, 1, 1, 1], "truncated"),
        ("dim", [3, 36, -40, 4, 1, 1, 1, 1], "at least 2 x 2"),
        ("srow_z", [0, 0, 0, 0], "directions"),
        ("srow_x", [np.nan, 0, 0, 0], "directions"),
        ("datatype", 999, "damaged"),
        ("vox_offset", np.nan, "damaged"),
    ],
)
def test_a_false_header_is_refused_without_allocating(tmp_path, field, value, cause):
    data = nifti_image().to_bytes()
    header = nib.Nifti1Header(data[:348])
    header[field] = value
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + data[348:]))
    tracemalloc.start()
    with pytest.raises(UserError, match=cause):
        read(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**21


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("example4d.nii.gz", "4-D"),
        ("row_major.dconn.nii", "6-D"),
        ("resampled_anat_moved.nii", "NaN"),
    ],
)
def test_nibabels_other_images_are_refused(name, cause):
    with pytest.raises(UserError, match=cause):
        read(files.NIBABEL_FILES / name)


@files.needs("dcm2niix")
@pytest.mark.parametrize(
    "form",
    [
        {},
        {"turn": lambda a: a[::-1, ::-1], "PatientPosition": "HFP"},
        {"turn": np.fliplr, "PatientPosition": "FFS"},
        {"turn": np.rot90, "PatientPosition": "HFDR"},
        {"steps": OBLIQUE, "at": files.ORIGIN + np.arange(4)[:, None] * OBLIQUE[0]},
    ],
    ids=["supine", "prone", "feet first", "on the side", "oblique"],
)
def test_dcm2niix_puts_each_voxel_in_the_same_place(tmp_path, form):
    directory = files.write(files.dicom_slices(**form), tmp_path / "dicom")
    command = ["dcm2niix", "-g", "i", "-b", "n", "-f", "peer", "-o", tmp_path, directory]
    subprocess.run(command, check=True, capture_output=True)
    ours, theirs = written(read(directory), tmp_path), nib.load(tmp_path / "peer.nii")
    np.testing.assert_allclose(voxels(ours), voxels(theirs), atol=MM)
    np.testing.assert_array_equal(read(tmp_path / "peer.nii").hu, HU)


@pytest.mark.parametrize(("qform_code", "sform_code"), [(1, 2), (0, 4), (3, 0), (0, 0), (2, 5)])
def test_maps_keep_both_transforms_and_codes(tmp_path, qform_code, sform_code):
    image = nifti_image().as_reoriented([[2, -1], [0, 1], [1, -1]])
    qform, sform = image.affine.copy(), image.affine.copy()
    qform[:3, 3] += 30
    image.set_qform(qform, qform_code)
    image.set_sform(sform, sform_code)
    volume, source = read(saved(image, tmp_path / "a.nii")), nib.load(tmp_path / "a.nii").header
    headers = {0: written(volume, tmp_path).header}
    if qform_code or sform_code:
        headers[1] = written(volume.select(1, 3), tmp_path).header
    slice_axis = volume.geometry.layout.axes[0]
    for start, header in headers.items():
        shift = nib.affines.from_matvec(np.eye(3), start * np.eye(3)[slice_axis])
        assert (header["qform_code"], header["sform_code"]) == (qform_code, sform_code)
        np.testing.assert_allclose(header.get_qform(), source.get_qform() @ shift, atol=MM)
        np.testing.assert_allclose(header.get_sform(), source.get_sform() @ shift, atol=MM)


@pytest.mark.parametrize("affine", [None, np.eye(4)])
def test_a_placeholder_affine_carries_no_spacing_and_maps_keep_it(tmp_path, affine):
    volume = read(saved(nib.Nifti1Image(HU.T, affine), tmp_path / "a.nii"))
    assert not volume.has_known_spacing
    scaled = volume.apply_pixel_size(0.7)
    assert (scaled.has_known_spacing, scaled.spacing_mm) == (True, (0.7, 0.7))
    expected = nib.load(tmp_path / "a.nii").affine
    np.testing.assert_allclose(written(scaled, tmp_path).affine, expected, atol=MM)
