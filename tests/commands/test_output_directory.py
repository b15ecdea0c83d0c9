"""No file of the user's is lost, and no stale or damaged result is reused."""

import json
import shutil
from importlib.resources import files
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest

from ctsde.commands import outputs
from ctsde.posterior.sample_slice import sample_slice
from ctsde.storage import workdir

pytestmark = pytest.mark.usefixtures("skip_plots")

POSTERIOR = {
    "config": "gaussian",
    "mode": "posterior",
    "simulate": True,
    "workdir": "out",
    "sampling__num_samples": 3,
}
SAMPLE = {"config": "gaussian", "mode": "sample", "data__image_size": 8, "model__sde": "vpsde"}
EVAL = {"config": "gaussian", "mode": "eval", "input": "phantoms", "data__image_size": 16}
EVAL |= {"data__num_phantoms": 1, "eval__num_images": 1, "eval__enable_bpd": False}


@pytest.fixture
def sampled_indices(monkeypatch):
    """The index of every slice that is sampled during the test."""
    indices = []

    def record_index(prior, model, options, observations, slice_index, *arguments):
        indices.append(slice_index)
        return sample_slice(prior, model, options, observations, slice_index, *arguments)

    monkeypatch.setattr("ctsde.commands.scans.sample_slice", record_index)
    return indices


def read_files(directory):
    paths = (path for path in Path(directory).rglob("[!.]*") if path.is_file())
    return {path: path.read_bytes() for path in paths if ".slices" not in path.parts}


def write_user_files(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("user data")
    return {Path(name): b"user data" for name in names}


def write_dicom(patient_name):
    dataset = pydicom.dcmread(files("pydicom") / "data/test_files/CT_small.dcm")
    dataset.PatientName = patient_name
    dataset.save_as("scan.dcm")
    return "scan.dcm"


def flip_bit(path):
    content = bytearray(Path(path).read_bytes())
    content[len(content) // 2] ^= 1
    Path(path).write_bytes(content)


def test_overwrite_deletes_recorded_files_only(ctsde):
    command = POSTERIOR | {"input": write_dicom("Doe^Jane")}
    ctsde("--dicom", **command, sampling__keep_samples=True)
    user_files = write_user_files(
        "out/dicom/source/1.dcm",
        "out/dicom/mean/notes.txt",
        "out/samples/biopsy.csv",
        "out/quantile_mine.nii.gz",
        "out/lower.nii.gz",
    )
    ctsde("--overwrite", "--dicom", **command)
    ctsde("--overwrite", **command)
    assert user_files.items() <= read_files("out").items()
    assert not list(Path("out").rglob("0*.dcm")) + list(Path("out").rglob("sample_*"))


def test_a_user_file_in_the_way_of_a_new_output_is_refused(ctsde, run_expecting_error, scan):
    command = POSTERIOR | {"input": scan()}
    ctsde(**command)
    write_user_files("out/samples/sample_001.nii.gz")
    expected = read_files("out")
    assert "did not write" in run_expecting_error(
        "--overwrite", **command, sampling__keep_samples=True
    )
    assert read_files("out") == expected


def test_overwrite_samples_again(ctsde, scan, sampled_indices):
    for flags in ([], [], ["--overwrite"]):
        ctsde(*flags, **POSTERIOR, input=scan())
    assert sampled_indices == [0, 1, 0, 1]


def test_a_title_dicom_or_header_change_rewrites_outputs_without_sampling(ctsde, sampled_indices):
    command = POSTERIOR | {"input": write_dicom("Doe^Jane")}
    ctsde(**command)
    ctsde("--dicom", **command, title="Second title")
    assert "Second title" in Path("out/report.html").read_text()
    assert pydicom.dcmread("out/dicom/std/00001.dcm").PatientName == "Doe^Jane"
    write_dicom("Anonymous")
    ctsde(**command, title="Second title")
    assert not [path for path, content in read_files("out").items() if b"Doe^Jane" in content]
    assert pydicom.dcmread("out/dicom/std/00001.dcm").PatientName == "Anonymous"
    assert sampled_indices == [0]


def test_damaged_files_are_rewritten(ctsde, scan, sampled_indices):
    command = POSTERIOR | {"input": scan()}
    ctsde(**command)
    expected = read_files("out")
    for damage, name in [(flip_bit, "mean.nii.gz"), (Path.unlink, "noisy.nii.gz")]:
        damage(Path("out", name))
        ctsde(**command)
        assert read_files("out") == expected
    Path("out/metrics.json").write_text("{")
    flip_bit("out/.slices/1.npz")
    ctsde(**command)
    assert read_files("out") == expected
    assert sampled_indices == [0, 1, 1]


def test_another_orientation_is_another_input(ctsde, run_expecting_error, scan):
    image = nibabel.load(scan(slices=1))
    ctsde(**POSTERIOR, input="scan.nii.gz")
    affine = image.affine.copy()
    affine[:2, :2] = affine[:2, :2] @ [[0.96, -0.28], [0.28, 0.96]]
    nibabel.save(nibabel.Nifti1Image(np.asarray(image.dataobj), affine), "rotated.nii")
    assert "--overwrite" in run_expecting_error(**POSTERIOR, input="rotated.nii")


def test_another_field_of_a_measurement_is_another_input(ctsde, run_expecting_error):
    fields = {"data": np.zeros((4, 12)), "angles_deg": np.arange(4) * 45.0, "shape": (8, 8)}
    fields |= {"photons": 1e4, "affine": np.eye(4), "stored_shape": (8, 8, 1)}
    command = POSTERIOR | {"simulate": False, "input": "sinogram.npz", "sampling__steps": 2}
    np.savez("sinogram.npz", **fields, pixel_mm=1.0)
    ctsde(**command, sampling__iterations=1)
    measurement = json.loads(Path("out/config.json").read_text())["measurement"]
    assert (measurement["photons"], measurement["views"]) == (1e4, 4)
    assert "disagree on angles_deg" in run_expecting_error(**command, measurement__views=5)
    np.savez("sinogram.npz", **fields, pixel_mm=2.0)
    assert "--overwrite" in run_expecting_error(**command, sampling__iterations=1)


@pytest.mark.parametrize(("command", "pattern"), [(SAMPLE, "samples.npz"), (EVAL, "eval/*.json")])
def test_other_modes_recompute_damaged_results_and_keep_user_files(ctsde, command, pattern):
    ctsde(**command, workdir="out")
    user_files = write_user_files("out/eval/notes.txt", "out/eval/mine.json")
    (path,) = Path("out").glob(pattern.replace("*", "0*"))
    expected = path.read_bytes()
    flip_bit(path)
    ctsde(**command, workdir="out")
    assert path.read_bytes() == expected
    assert "there already" not in ctsde("--overwrite", **command, workdir="out").text
    assert user_files.items() <= read_files("out").items()


@pytest.mark.parametrize("values", ["0,1", "2,0", "2,3"])
def test_a_refused_sweep_changes_nothing(ctsde, run_expecting_error, scan, values):
    ctsde(**POSTERIOR, sweep="seed=0,1", input=scan(slices=1))
    expected = read_files("out")
    other_scan = scan("other.nii", seed=1, slices=1)
    assert "--overwrite" in run_expecting_error(
        **POSTERIOR, sweep=f"seed={values}", input=other_scan
    )
    assert read_files("out") == expected


def test_a_sweep_keeps_its_table_if_the_input_changed_in_place(ctsde, run_expecting_error, scan):
    ctsde(**POSTERIOR, sweep="seed=0,1", input=scan(slices=1))
    expected = read_files("out")
    assert "--overwrite" in run_expecting_error(
        **POSTERIOR, sweep="seed=0,1", input=scan(seed=1, slices=1)
    )
    Path("scan.nii.gz").write_bytes(b"")
    assert "2 runs failed" in run_expecting_error(
        **POSTERIOR, sweep="seed=0,1", input="scan.nii.gz"
    )
    assert read_files("out") == expected


def test_a_refused_run_on_several_scans_keeps_the_summary(ctsde, run_expecting_error, scan):
    for name in "ab":
        scan(f"in/{name}.nii", slices=1)
    ctsde(**POSTERIOR, input="in")
    expected = read_files("out")
    assert "--overwrite" in run_expecting_error("--config.seed=1", **POSTERIOR, input="in")
    assert read_files("out") == expected


def test_an_interrupted_overwrite_of_several_scans_resumes_without_the_flag(
    ctsde, scan, read, monkeypatch
):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    for name in "ab":
        scan(f"in/{name}.nii", slices=1)
    ctsde(**POSTERIOR, input="in")
    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write_outputs", interrupt)
        outcome = ctsde("--overwrite", "--config.seed=1", **POSTERIOR, input="in", check=False)
    assert "without --overwrite" in outcome.text
    ctsde("--config.seed=1", **POSTERIOR, input="in")
    assert read("out/b/config.json")["seed"] == 1


@pytest.mark.parametrize(("holder", "entrant"), [(None, 0), (0, None), (1, 1)])
def test_a_plain_run_and_a_host_exclude_each_other(run_expecting_error, holder, entrant):
    host_flags = {} if entrant is None else {"hosts": 2, "host": entrant}
    with workdir.acquire_run_lock(Path("out"), holder):
        assert "Another run" in run_expecting_error(**POSTERIOR, **host_flags)


def test_hosts_share_a_directory(ctsde):
    with workdir.acquire_run_lock(Path("out"), 1):
        ctsde(**POSTERIOR, hosts=2, host=0)


@pytest.mark.parametrize(
    "content",
    ["", '{"format_version": 2, "mo', "[]", "3", '{"format_version": 2, "modes": {"eval": 1}}'],
)
def test_a_damaged_manifest_is_named(run_expecting_error, content):
    user_files = write_user_files("out/mean.nii.gz")
    Path("out/.ctsde").write_text(content)
    assert ".ctsde, the list of the files" in run_expecting_error("--overwrite", **POSTERIOR)
    assert read_files("out") == user_files


def test_a_manifest_cannot_list_a_file_outside_its_directory(ctsde, run_expecting_error):
    write_user_files("theirs.txt", "out/notes.txt")
    entry = {"fingerprint": "0", "files": {"../theirs.txt": None}}
    Path("out/.ctsde").write_text(json.dumps({"format_version": 2, "modes": {"posterior": entry}}))
    assert "damaged" in run_expecting_error("--overwrite", **POSTERIOR)
    assert Path("theirs.txt").exists()


def test_labels_mirror_a_nested_input(ctsde, run_expecting_error, scan):
    for name in ("site/0", "site/1", "other/0"):
        scan(f"in/{name}.nii", slices=1)
    for name in ("site/0.nii.gz", "other_0.nii"):
        scan(f"labels/{name}", hu=np.ones((1, 48, 48), np.float32))
    text = ctsde(**POSTERIOR, input="in", labels="labels").text
    assert "no map for these scans: site_1." in text
    labelled = [p.parts[1] for p in Path("out").glob("*/.slices/0.npz") if "labels" in np.load(p)]
    assert sorted(labelled) == ["other_0", "site_0"]
    shutil.copy("labels/other_0.nii", "labels/site/0.nii")
    assert "several maps for scan site_0" in run_expecting_error(
        **POSTERIOR, input="in", labels="labels"
    )
    assert "No file under --labels" in run_expecting_error(
        **POSTERIOR, input="in", labels="labels/site"
    )
