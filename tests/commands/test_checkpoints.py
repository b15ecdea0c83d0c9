import resource
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from ctsde.errors import UserError
from ctsde.losses import TrainState
from ctsde.storage import checkpoints, weights

pytestmark = pytest.mark.usefixtures("skip_plots")


@pytest.fixture
def save_checkpoint():
    """Saves a tiny state under a directory, and returns the checkpoint's path and the state."""
    metadata, _ = weights.load(weights.BUNDLED)
    params = {"kernel": np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)}
    state = TrainState(np.int32(metadata.step), params, params, (params,))

    def save(directory):
        checkpoints.save(directory, metadata, state, keep=1)
        (path,) = checkpoints.list_steps(directory)
        return path, state

    return save


@pytest.mark.parametrize("name", ["run[1]", "a*b?", "100% {x} #1|ç"])
def test_special_characters_in_the_path(save_checkpoint, tmp_path, name):
    path, state = save_checkpoint(tmp_path / name / "checkpoints")
    jax.tree.map(np.testing.assert_array_equal, checkpoints.load_state(path, state), state)
    assert checkpoints.load_metadata(path).step == state.step


def test_a_flipped_bit_in_any_file_is_detected(save_checkpoint, tmp_path):
    path, state = save_checkpoint(tmp_path)
    for file in (file for file in path.glob("*/**/*") if file.is_file()):
        original = file.read_bytes()
        file.write_bytes(original[:-1] + bytes([original[-1] ^ 1]))
        with pytest.raises(UserError, match="damaged"):
            checkpoints.load_metadata(path), checkpoints.load_state(path, state)
        file.write_bytes(original)


def test_a_write_limit_is_reported_before_orbax_starts(save_checkpoint, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**13, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            save_checkpoint(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_a_corrupted_prior_file_is_refused_or_loads_unchanged(tmp_path):
    metadata, _ = weights.load(weights.BUNDLED)
    path, expected = tmp_path / "prior.npz", np.arange(8, dtype=np.float32)
    weights.save(path, metadata, {"bias": expected})
    original = path.read_bytes()
    for index in [*range(200), *range(len(original) - 160, len(original))]:
        corrupted = bytearray(original)
        corrupted[index] ^= 0x41
        path.write_bytes(corrupted)
        try:
            _, params = weights.load(path)
        except UserError:
            continue
        np.testing.assert_array_equal(params["bias"], expected)


def test_training_resumes_once_a_damaged_manifest_is_removed(ctsde, run_expecting_error, trained):
    shutil.copytree(trained, "run")
    Path("run/.ctsde").write_text("{")
    command = {"config": "smoke", "mode": "train", "workdir": "run"}
    assert "training resumes" in run_expecting_error(**command)
    Path("run/.ctsde").unlink()
    assert "step 100" in ctsde(**command).text


def test_a_calibration_bound_to_unrounded_weights_still_gets_them(trained):
    step = checkpoints.list_steps(trained / "checkpoints")[-1]
    stored = checkpoints.load_metadata(step), checkpoints.load_weights(step)
    unrounded_id = weights.compute_prior_id(*stored)
    assert weights.compute_prior_id(*weights.load_checkpoint(trained, unrounded_id)) == unrounded_id
    assert weights.compute_prior_id(*weights.load_checkpoint(trained)) != unrounded_id
