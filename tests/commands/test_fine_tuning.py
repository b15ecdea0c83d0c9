import shutil
from pathlib import Path

import jax
import numpy as np

from ctsde.storage import weights
from ctsde.storage.hashes import compute_slice_hash

SMOKE = {"config": "smoke", "mode": "train"}


def load_flat_weights(workdir):
    metadata, params = weights.load(Path(workdir) / "prior.npz")
    return metadata, np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(params)])


def test_fine_tuning_starts_from_the_parent_keeps_its_hashes_and_resumes(
    ctsde, run_expecting_error, trained, scan, read
):
    paths = [scan(f"in/{seed}.nii", seed, size=64) for seed in (50, 51)]
    options = SMOKE | {"input": "in", "workdir": "run"}
    ctsde(**options, checkpoint=trained, training__fine_tuning_iters=10)
    (parent, parent_weights), (metadata, tuned_weights) = map(load_flat_weights, (trained, "run"))
    assert 0 < np.linalg.norm(tuned_weights - parent_weights) < 0.01 * np.linalg.norm(tuned_weights)
    assert metadata.slice_hashes == parent.slice_hashes | set(
        map(compute_slice_hash, read(paths[0]))
    )
    assert metadata.step == 10
    assert metadata.parent_id == weights.compute_prior_id(*weights.load(trained / "prior.npz"))
    assert read("run/train_config.json")["optim"]["lr"] == 1e-4

    # The workdir and its prior file are the same parent, and resuming needs neither.
    for step_count, parent_flag in ((20, {"checkpoint": trained / "prior.npz"}), (30, {})):
        text = ctsde(**options, **parent_flag, training__n_iters=step_count).text
        assert f"Resuming from step {step_count - 10}" in text
        assert read("run/train_config.json")["optim"]["lr"] == 1e-4
    assert "did not start from this --checkpoint" in run_expecting_error(
        **options, checkpoint="bundled"
    )


def test_fine_tuning_refuses_another_architecture_and_the_parent_as_workdir(
    run_expecting_error, trained
):
    assert "model.nf is 16" in run_expecting_error(
        **SMOKE, checkpoint=trained, model__nf=16, workdir="new"
    )
    shutil.copytree(trained, "run")
    assert "did not start from" in run_expecting_error(**SMOKE, checkpoint="run", workdir="run")


def test_finished_training_keeps_its_prior_whatever_the_input(ctsde, trained, scan):
    shutil.copytree(trained, "run")
    scan("in/a.nii", 50, size=64)
    assert "Nothing is left to train" in ctsde(**SMOKE, input="in", workdir="run").text
    (expected, _), (metadata, _) = map(load_flat_weights, (trained, "run"))
    assert metadata.to_json() == expected.to_json()
