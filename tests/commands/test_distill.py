import shutil
from pathlib import Path

import filelock
import jax
import numpy as np
import pytest

import ctsde as api
from ctsde.models.noise_decoder import PARAMS_KEY, remove_decoder_weights
from ctsde.storage import weights

pytestmark = pytest.mark.usefixtures("skip_plots")

DISTILL = {"config": "smoke", "mode": "distill", "training__distillation_iters": 10}
FAST = {"config": "fast", "mode": "posterior", "measurement__noise_hu": 80}


@pytest.fixture
def distilled(ctsde, trained, shared_directory):
    """The workdir of a decoder for the smoke prior. Tests must not change it."""
    directory = shared_directory / "distilled"
    with filelock.FileLock(shared_directory / "distilled.lock"):
        if not (directory / "prior.npz").exists():
            ctsde(**DISTILL, checkpoint=trained, workdir=directory)
    return directory


def test_distillation_keeps_the_prior_exactly_and_resumes(
    ctsde, run_expecting_error, trained, distilled
):
    shutil.copytree(distilled, "run")
    options = DISTILL | {"checkpoint": trained, "workdir": "run"}
    assert "Resuming from step 10" in ctsde(**options | {"training__distillation_iters": 20}).text
    (parent, expected), (_, before), (metadata, after) = (
        weights.load_checkpoint(path) for path in (trained, distilled, Path.cwd() / "run")
    )
    jax.tree.map(np.testing.assert_array_equal, remove_decoder_weights(after), expected)
    assert weights.compute_prior_id(metadata, after) == weights.compute_prior_id(parent, expected)
    changes = jax.tree.map(lambda a, b: np.any(a != b), before[PARAMS_KEY], after[PARAMS_KEY])
    assert all(jax.tree.leaves(changes["generator"]))
    np.testing.assert_array_equal(metadata.stationary.power, parent.stationary.power)
    assert metadata.pixel_range_mm == parent.pixel_range_mm

    assert "decoder.width is 8" in run_expecting_error(**options, decoder__width=8)
    assert "a run of --mode=distill" in run_expecting_error(
        config="smoke", mode="train", workdir="run"
    )
    assert "needs --checkpoint" in run_expecting_error(**DISTILL, workdir="new")


def test_one_step_is_refused_with_the_remedy(run_expecting_error, trained, scan):
    options = FAST | {"input": scan(), "simulate": True}
    assert "--mode=distill" in run_expecting_error(**options, checkpoint=trained)
    assert "--mode=distill" in run_expecting_error(
        **options | {"config": "gaussian", "sampling__method": "one_step"}
    )
    assert "2 to 400 HU" in run_expecting_error(**options | {"measurement__noise_hu": 500})
    assert "moment_matching" in run_expecting_error(**options, measurement__operator="radon")


def test_a_calibration_is_bound_to_the_decoder(ctsde, run_expecting_error, distilled, scan, read):
    for seed in range(20):
        scan(f"held_out/{seed}.nii", 100 + seed, slices=1)
    options = FAST | {"checkpoint": distilled}
    ctsde(**options | {"mode": "calibrate"}, input="held_out", workdir="calibration")
    options |= {"input": scan(seed=7, slices=4), "simulate": True, "calibration": "calibration"}
    ctsde(**options, workdir="out")
    assert read("out/metrics.json")["calibrated_coverage"] > 0.88

    metadata, params = weights.load(distilled / "prior.npz")
    params[PARAMS_KEY]["generator"]["output"]["bias"] += 1
    weights.save(Path.cwd() / "other.npz", metadata, params)
    assert "prior" in run_expecting_error(**options | {"checkpoint": "other.npz"}, workdir="new")


def test_samples_of_any_size_do_not_depend_on_chunking(distilled):
    noisy = np.random.default_rng(0).normal(40, 80, (13, 18))

    def denoise(**keys):
        overrides = {f"sampling.{name}": value for name, value in keys.items()}
        options = {"checkpoint": distilled, "overrides": overrides}
        result = api.denoise(noisy, 80, config="fast", statistics={"image": np.copy}, **options)
        return result.mean, result.statistics["image"]

    (mean, whole), (_, chunked) = denoise(num_samples=6), denoise(num_samples=4, chunk_size=1)
    assert whole.shape == (6, 13, 18)
    assert whole.std(0).min() > 0
    np.testing.assert_allclose(chunked, whole[:4], atol=1e-2)
    expected = api.load_prior(distilled)(noisy, 80)
    np.testing.assert_allclose(mean, expected, atol=1e-2)
