"""Files that earlier releases wrote, from generated phantoms, still work."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("skip_plots")

APPLY = {"mode": "posterior", "input": "phantom.nii", "workdir": "out", "sampling__num_samples": 3}
PRIOR_IDS = {
    1: "2900cd56a34f97d1",
    2: "e4193689b38e8526",
    3: "1954f0387adecfe9",
    4: "1954f0387adecfe9",
    5: "1954f0387adecfe9",
}
format_3_only = pytest.mark.parametrize("version", [3], indirect=True)


@pytest.fixture(autouse=True, params=[1, 2, 3])
def version(request, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"format_{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return request.param


@pytest.mark.parametrize("version", PRIOR_IDS, indirect=True)
def test_a_calibration_restores_its_bundled_prior_steps_and_estimator(ctsde, read, version):
    text = ctsde("--simulate", **APPLY, calibration="blind.npz", measurement__low_dose_hu=50).text
    assert f"id {PRIOR_IDS[version]}" in text
    np.testing.assert_allclose(read("out/lower.nii.gz"), read("lower.nii.gz"), atol=0.5)


@pytest.mark.parametrize("version", [4], indirect=True)
def test_a_calibration_keeps_the_threshold_rule_on_a_real_scan(ctsde, run_expecting_error, read):
    """One slice has 45 HU of noise, and its neighbour is below the threshold."""
    command = APPLY | {"input": "noisy.nii", "calibration": "blind.npz"}
    assert "ctsde 0.4" in run_expecting_error(**command, measurement__dose_fraction=0.25)
    assert "dose_rule is threshold" in run_expecting_error(
        **command, measurement__dose_rule="fraction", measurement__trial_sample=False
    )
    ctsde(**command)
    np.testing.assert_allclose(read("out/lower.nii.gz"), read("noisy_lower.nii.gz"), atol=0.5)


@format_3_only
def test_a_white_noise_calibration_of_the_bundled_prior_gives_the_same_bounds(ctsde, read):
    ctsde("--simulate", **APPLY, calibration="bundled_white.npz", measurement__noise_hu=80)
    expected = read("bundled_white_lower.nii.gz")
    np.testing.assert_allclose(read("out/lower.nii.gz"), expected, atol=0.5)


@pytest.mark.parametrize("version", [5], indirect=True)
def test_a_one_step_calibration_gives_the_same_bounds(ctsde, read):
    ctsde("--simulate", **APPLY, calibration="one_step.npz", measurement__noise_hu=80)
    np.testing.assert_allclose(read("out/lower.nii.gz"), read("one_step_lower.nii.gz"), atol=0.5)


@format_3_only
def test_a_fan_beam_calibration_gives_the_same_bounds(ctsde, read):
    geometry = {
        "measurement__operator": "radon",
        "measurement__views": 8,
        "measurement__source_mm": 500,
    }
    ctsde("--simulate", **APPLY, **geometry, config="gaussian", calibration="fan.npz")
    np.testing.assert_allclose(read("out/lower.nii.gz"), read("fan_lower.nii.gz"), atol=0.5)


@pytest.mark.parametrize("version", [1, 2], indirect=True)
def test_a_calibration_keeps_the_default_steps_and_end_of_its_release(
    ctsde, run_expecting_error, read
):
    white = APPLY | {"config": "gaussian", "measurement__noise_hu": 80, "calibration": "white.npz"}
    assert "sampling.steps is 16" in run_expecting_error(**white, sampling__steps=13)
    assert "sampling.end_hu is 0.0" in run_expecting_error(**white, sampling__end_hu=3)
    assert "sampling.match_spread is False" in run_expecting_error(
        **white, sampling__match_spread=True
    )
    ctsde(**white)
    sampling = read("out/config.json")["sampling"]
    assert (sampling["steps"], sampling["end_hu"]) == (16, 0)


def test_a_checkpoint_resumes_with_its_own_network(ctsde, read, version):
    command = {"config": "smoke", "mode": "train", "model__nf": 4, "training__n_iters": 20}
    assert "Resuming from step 10" in ctsde(**command, workdir="trained").text
    model = read("trained/train_config.json")["model"]
    assert (model["sigma_grain"], model["gated_filters"]) == (0.06 * (version > 1), version == 3)


@format_3_only
def test_an_old_workdir_is_kept_until_overwrite_replaces_only_its_results(
    ctsde, run_expecting_error
):
    user_paths = [Path("finished", name) for name in ("samples/biopsy.csv", "lower.nii.gz")]
    for path in user_paths:
        path.write_text("user data")
    command = APPLY | {"config": "gaussian", "workdir": "finished", "measurement__noise_hu": 80}
    assert "--overwrite" in run_expecting_error(
        "--simulate", **command, uncertainty__quantiles=0.5, sampling__keep_samples=True
    )
    ctsde("--simulate", "--overwrite", **command)
    assert all(path.exists() for path in user_paths)
    assert not list(Path("finished/samples").glob("sample_*"))
