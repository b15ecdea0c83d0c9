import subprocess

import highdicom
import numpy as np
import pydicom
import pytest
from pydicom.pixels import apply_modality_lut

from ctsde.ct_io.derived_dicom import write_series
from ctsde.ct_io.dicom import read_volume
from ctsde.ct_io.volume import Volume
from ctsde.errors import UserError
from ctsde.tests.ct_io import scan_files as files
from ctsde.tests.ct_io.scan_files import REAL, dicom_slices, phantom, read, write

HU = phantom()
VALUES = HU / 0.97
STEP_HU = 1 / 16  # The finest power of two at which int16 reaches 1046 HU.


def load(directory):
    return [pydicom.dcmread(path) for path in sorted(directory.iterdir())]


def stored_hu(directory):
    return np.array([apply_modality_lut(ds.pixel_array, ds) for ds in load(directory)])


@pytest.fixture
def volume(tmp_path):
    return read(write(dicom_slices(), tmp_path / "source"))


def test_a_series_joins_the_study_as_new_derived_research_images(tmp_path, volume):
    for name in ("mean", "quantile_0.05"):
        write_series(tmp_path / name, name, VALUES, volume)
    source, results = load(tmp_path / "source"), load(tmp_path / "mean")
    everything = source + results + load(tmp_path / "quantile_0.05")
    assert len({ds.SOPInstanceUID for ds in everything}) == 12
    assert len({ds.SeriesInstanceUID for ds in everything}) == 3
    for old, new in zip(source, results, strict=True):
        for keyword in ("PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID"):
            assert new[keyword] == old[keyword]
        assert new.ImageType[:2] == ["DERIVED", "SECONDARY"]
        assert "research" in new.SeriesDescription
        assert new.SourceImageSequence[0].ReferencedSOPInstanceUID == old.SOPInstanceUID


def test_highdicom_reads_the_source_and_the_result_onto_one_grid(tmp_path):
    source = write(dicom_slices(turn=np.rot90), tmp_path / "source")
    write_series(tmp_path / "mean", "mean", VALUES, read(source))
    old, new = (highdicom.get_volume_from_series(load(f)) for f in (source, tmp_path / "mean"))
    np.testing.assert_allclose(new.affine, old.affine)
    np.testing.assert_allclose(new.array, old.array / 0.97, atol=STEP_HU / 2 + 1e-4)


@pytest.mark.parametrize("pack", [list, files.enhanced])
def test_a_slab_with_gaps_and_tilt_keeps_true_positions(tmp_path, pack):
    at = files.positions(9)[[0, 1, 2, 8]]
    source = write(pack(dicom_slices(at=at, steps=files.TILTED, turn=np.flipud)), tmp_path / "in")
    write_series(tmp_path / "mean", "mean", HU[1:], read(source).select(1, 4))
    result = read_volume([(path, 0) for path in (tmp_path / "mean").iterdir()])
    np.testing.assert_array_equal(result.hu, HU[1:])
    np.testing.assert_allclose(result.slice_positions_mm, at[1:], atol=1e-6)
    np.testing.assert_allclose(result.geometry.steps[1:], files.TILTED[1:], atol=1e-6)


def test_bounds_are_rounded_outwards_and_std_keeps_its_fractions(tmp_path, volume):
    for name, sign in [("lower", -1), ("upper", 1)]:
        write_series(tmp_path / name, name, VALUES, volume)
        widening = sign * (stored_hu(tmp_path / name) - VALUES)
        assert 0 <= widening.min() < widening.max() < STEP_HU
    write_series(tmp_path / "std", "std", abs(VALUES) / 100, volume)
    np.testing.assert_allclose(stored_hu(tmp_path / "std"), abs(VALUES) / 100, atol=2**-11)


def test_infinite_bounds_saturate(tmp_path, volume):
    write_series(tmp_path / "upper", "upper", np.where(HU > 800, np.inf, HU), volume)
    assert (stored_hu(tmp_path / "upper")[HU > 800] == 100_000).all()


def test_writing_again_gives_the_same_bytes_and_leaves_no_old_slice(tmp_path, volume):
    out = tmp_path / "out"
    write_series(out / "a", "mean", VALUES, volume)
    for name in "ab":
        write_series(out / name, "mean", VALUES[:2], volume.select(0, 2))
    first, second = ([p.read_bytes() for p in sorted((out / name).iterdir())] for name in "ab")
    assert first == second
    assert (len(first), len(list(out.iterdir()))) == (2, 2)


def test_a_full_disk_leaves_no_series(tmp_path, volume, monkeypatch):
    save = pydicom.Dataset.save_as

    def save_two(ds, path, **options):
        if ds.InstanceNumber > 2:
            raise OSError("No space left on device")
        save(ds, path, **options)

    monkeypatch.setattr(pydicom.Dataset, "save_as", save_two)
    with pytest.raises(OSError, match="No space"):
        write_series(tmp_path / "out" / "mean", "mean", VALUES, volume)
    assert not list((tmp_path / "out").iterdir())


def test_writing_again_keeps_other_files(tmp_path, volume):
    write_series(tmp_path / "mean", "mean", VALUES, volume)
    (tmp_path / "mean" / "notes.txt").touch()
    (tmp_path / "source" / "IM0").rename(tmp_path / "mean" / "00009.dcm")
    write_series(tmp_path / "mean", "mean", VALUES[:1], volume.select(0, 1))
    names = {path.name for path in (tmp_path / "mean").iterdir()}
    assert names == {"00001.dcm", "00009.dcm", "notes.txt"}


def build_contrast_slices():
    return dicom_slices(ContrastBolusAgent="Iohexol", ContrastBolusVolume=80)


def build_enhanced_contrast_slices():
    code = {"CodeValue": "109218004", "CodingSchemeDesignator": "SCT", "CodeMeaning": "Iohexol"}
    agent = files.dataset(**code, ContrastBolusAgentNumber=1, ContrastBolusVolume=80)
    return files.enhanced(dicom_slices(ContrastBolusAgentSequence=[agent]))


@pytest.mark.parametrize(
    ("source", "agent", "volume_ml"),
    [
        (build_contrast_slices, "Iohexol", 80),
        (build_enhanced_contrast_slices, "Iohexol", None),
        (lambda: dicom_slices(ContrastBolusVolume=80), "", 80),
        (dicom_slices, None, None),
    ],
)
def test_the_contrast_module_is_kept(tmp_path, source, agent, volume_ml):
    write_series(tmp_path / "mean", "mean", VALUES, read(write(source(), tmp_path / "source")))
    result = load(tmp_path / "mean")[-1]
    assert (result.get("ContrastBolusAgent"), result.get("ContrastBolusVolume")) == (
        agent,
        volume_ml,
    )


def test_it_needs_a_dicom_source(tmp_path):
    with pytest.raises(UserError, match="DICOM input"):
        write_series(tmp_path / "mean", "mean", HU, Volume.from_array(HU))


def dciodvfy_errors(path):
    output = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace")
    assert "CTImage" in output.stderr or "Error" in output.stderr
    return {line for line in output.stderr.splitlines() if line.startswith("Error")}


@files.needs("dciodvfy")
@pytest.mark.parametrize("name", ["mean", "std", "lower", "upper", "quantile_0.05"])
@pytest.mark.parametrize(
    "source",
    [
        build_contrast_slices,
        build_enhanced_contrast_slices,
        lambda: dicom_slices(StudyInstanceUID="", FrameOfReferenceUID="", BodyPartExamined=""),
    ],
    ids=["classic", "enhanced", "anonymised"],
)
def test_dciodvfy_finds_no_error(tmp_path, source, name):
    write_series(tmp_path / name, name, VALUES, read(write(source(), tmp_path / "source")))
    assert dciodvfy_errors(tmp_path / name / "00002.dcm") == set()


@files.needs("dciodvfy")
@pytest.mark.parametrize(
    "source",
    [
        files.PYDICOM_FILES / "CT_small.dcm",
        files.PYDICOM_FILES / "693_J2KI.dcm",
        files.PYDICOM_FILES / "J2K_pixelrep_mismatch.dcm",
        REAL / "dicom/ge-crlm-1006/1-22.dcm",
        REAL / "dicom/philips-pancreascbct-001/1-048.dcm",
        REAL / "dicom/siemens-totalseg-jpeg2000/IM0000",
    ],
    ids=lambda path: path.name,
)
def test_dciodvfy_finds_no_error_that_the_source_lacks(tmp_path, source):
    if not source.exists():
        pytest.skip("the real scans are not beside the checkout")
    volume = read(source)
    write_series(tmp_path / "mean", "mean", volume.hu, volume)
    assert dciodvfy_errors(tmp_path / "mean" / "00001.dcm") <= dciodvfy_errors(source)
