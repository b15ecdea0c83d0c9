import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from ctsde.ct_io.phantoms import abdomen
from ctsde.storage import checkpoints
from ctsde.storage.hashes import compute_slice_hash
from ctsde.training import dataset, pipeline

pytestmark = pytest.mark.usefixtures("skip_plots")

SMOKE = {"config": "smoke", "mode": "train"}


def get_last_step(directory):
    return checkpoints.list_steps(Path(directory) / "checkpoints")[-1]


def load_weights(path):
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(checkpoints.load_weights(path))])


def test_training_writes_metadata_curves_and_previews(trained):
    metadata = checkpoints.load_metadata(get_last_step(trained))
    assert (
        metadata.step,
        metadata.arch.nf,
        metadata.intensity.scale_hu,
        metadata.sde.sigma_max,
    ) == (
        100,
        8,
        400,
        5,
    )
    assert compute_slice_hash(abdomen(0, 64, 4)[2]) in metadata.slice_hashes
    assert len(metadata.slice_hashes) == 28  # One of the eight patients is held out.
    assert len(list((trained / "previews").glob("*.png"))) == 2
    events = next((trained / "tensorboard").glob("events*")).read_bytes()
    assert (events.count(b"loss/train"), events.count(b"loss/validation")) == (10, 2)


KILL_BETWEEN_SAVES = """
import os
from ctsde.training.monitor import Monitor
Monitor.log = lambda self, step: step == 70 and os.kill(os.getpid(), 9)
"""
KILL_DURING_A_SAVE = """
import os
def hook(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("checkpoints/100"):
        os.kill(os.getpid(), 9)
__import__("sys").addaudithook(hook)
"""


def test_killed_training_resumes_to_the_same_weights(trained, spawn, tmp_path):
    for prelude in (KILL_BETWEEN_SAVES, KILL_DURING_A_SAVE):
        spawn(**SMOKE, workdir=tmp_path, prelude=prelude).wait_for_exit(-9)
        assert get_last_step(tmp_path).name == "50"
    assert list((tmp_path / "checkpoints").glob("100.*"))
    assert "Resuming from step 50" in spawn(**SMOKE, workdir=tmp_path).wait_for_exit()
    np.testing.assert_array_equal(
        load_weights(get_last_step(tmp_path)), load_weights(get_last_step(trained))
    )


def test_eight_devices_train_as_one_does_and_the_result_samples_on_one(
    ctsde, trained, spawn, tmp_path
):
    spawn(**SMOKE, workdir=tmp_path / "eight", training__n_iters=50, devices=8).wait_for_exit()
    one, eight = (
        load_weights(trained / "checkpoints/50"),
        load_weights(get_last_step(tmp_path / "eight")),
    )
    moved = np.linalg.norm(one - load_weights(get_last_step(trained)))
    assert np.linalg.norm(one - eight) < 1e-3 * moved  # Rounding alone.
    assert (
        "checkpoint, trained for 50 steps"
        in ctsde(config="smoke", mode="posterior", workdir="eight", sampling__num_samples=2).text
    )
    text = spawn(**SMOKE, workdir="odd", training__batch_size=12, devices=8).wait_for_exit(1)
    assert "does not divide over 8 devices" in text


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(run_expecting_error, trained):
    shutil.copytree(trained, "run")
    changes = {"training__n_iters": 200, "optim__lr": 1e12}
    assert "step 100 is kept" in run_expecting_error(**SMOKE, workdir="run", **changes)
    np.testing.assert_array_equal(
        load_weights(get_last_step("run")), load_weights(get_last_step(trained))
    )
    assert "model.nf is 16" in run_expecting_error(**SMOKE, workdir="run", model__nf=16)


def test_scans_are_split_by_patient_and_prepared_again_when_they_change(
    ctsde, run_expecting_error, scan, read
):
    paths = [scan(f"in/{name}.nii.gz", seed, size=64, slices=3) for seed, name in enumerate("abc")]
    scan("in/a_labels.nii.gz", hu=(read(paths[0]) > 0).astype(np.float32))
    options = SMOKE | {"input": "in", "workdir": "run", "training__n_iters": 10}
    text = ctsde(**options).text
    assert "a_labels: it is a label map" in text
    assert "train: 6 slices of 2 patients" in text
    held_out = [example["hu"] for example in dataset.load(Path("run/dataset")).splits["validation"]]
    np.testing.assert_array_equal(held_out, read(paths[1]))
    assert checkpoints.load_metadata(get_last_step("run")).pixel_range_mm == (300 / 64, 300 / 64)
    assert "Preparing" not in ctsde(**options | {"training__n_iters": 20}).text

    old = compute_slice_hash(read(paths[0])[0])
    scan("in/a.nii.gz", seed=9, size=40, slices=5)
    assert "train: 8 slices" in ctsde(**options | {"training__n_iters": 30}).text
    assert {old, compute_slice_hash(read(paths[0])[0])} <= checkpoints.load_metadata(
        get_last_step("run")
    ).slice_hashes
    paths[2].write_bytes(b"")
    assert "Cannot train on c" in run_expecting_error(**options | {"training__n_iters": 40})


@pytest.mark.parametrize("start", [0, 12])
def test_a_batch_depends_on_its_index_in_the_stream_alone(start):
    examples = [{"hu": np.arange(36, dtype=np.int16).reshape(6, 6) + 100 * i} for i in range(8)]
    whole = np.concatenate(list(pipeline.iterate_batches(examples, 4, True, 0, range(0, 24, 6))))
    part = np.concatenate(list(pipeline.iterate_batches(examples, 4, True, 0, range(start, 24, 4))))
    np.testing.assert_array_equal(part, whole[start:])
    epochs = whole[:, 0, 0].reshape(3, 8) // 100
    assert (np.sort(epochs) == np.arange(8)).all()
    assert (epochs[0] != epochs[1]).any()
    assert set(whole[:, 0, 1] - whole[:, 0, 0]) == {-1, 1}
