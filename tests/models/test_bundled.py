import nibabel
import numpy as np
import pytest
from scipy import ndimage

import ctsde
from ctsde import metrics
from ctsde.commands import calibrate, posterior, train
from ctsde.commands.arguments import CommandArguments
from ctsde.configs import loader
from ctsde.ct_io import scans
from ctsde.ct_io.phantoms import abdomen
from ctsde.operators.noise import GaussianNoise
from ctsde.operators.structured import identity
from ctsde.storage import weights
from ctsde.training import objective

IDS = {weights.BUNDLED: "1954f0387adecfe9", weights.BUNDLED_FOR_OPERATORS: "e4193689b38e8526"}
PATHS = sorted(weights.BUNDLED.parent.iterdir())


def test_the_bundled_weights_are_small_and_keep_the_ids_that_calibrations_are_bound_to():
    assert sum(path.stat().st_size for path in PATHS) < 11e6
    ids = {path: weights.compute_prior_id(*weights.load(path)) for path in PATHS}
    assert ids == IDS | {weights.BUNDLED.with_stem("2900cd56a34f97d1"): "2900cd56a34f97d1"}
    for path, prior_id in ids.items():
        assert weights.find_bundled(prior_id) == path
        assert weights.load(path)[0].sde == (0.005, 5.0)


@pytest.mark.parametrize("command", [posterior, calibrate])
@pytest.mark.parametrize(("operator", "path"), [*zip(("identity", "radon"), IDS, strict=True)])
def test_each_task_gets_its_own_weights(command, operator, path, tmp_path):
    for seed in range(20):
        image = nibabel.Nifti1Image(abdomen(seed, 16).T, np.eye(4))
        nibabel.save(image, tmp_path / f"{seed}.nii")
    config = loader.load_config("small", {"measurement.operator": operator})
    arguments = CommandArguments(tmp_path / "out", str(tmp_path), simulate=True)
    assert command.build_plan(config, arguments).prior.id == IDS[path]


def test_python_reconstructs_with_the_weights_for_operators():
    keys = {"sampling.num_samples": 2, "sampling.steps": 2, "sampling.iterations": 1}
    operator = identity((16, 16))
    result = ctsde.reconstruct(np.zeros((16, 16)), operator, GaussianNoise(10), overrides=keys)
    assert IDS[weights.BUNDLED_FOR_OPERATORS] in result.prior


def test_it_denoises_real_ct_with_a_fair_spread():
    (scan,) = scans.find_scans(CommandArguments().input_path)
    truth = scan.read().hu[0]
    noisy = truth + np.random.default_rng(0).normal(0, 80, truth.shape)
    result = ctsde.denoise(noisy, 80, num_samples=8)
    assert metrics.psnr(result.mean, truth) > metrics.psnr(noisy, truth) + 8
    assert 0.8 < np.sqrt(np.mean(result.std**2) / np.mean((result.mean - truth) ** 2)) < 1.2


def test_a_mirrored_slice_gets_the_mirrored_mean():
    noisy = abdomen(0, 48)[0] + np.random.default_rng(0).normal(0, 80, (48, 48))
    keys = {"sampling.num_samples": 2, "sampling.steps": 2}
    plain, mirrored = (ctsde.denoise(x, 80, overrides=keys).mean for x in (noisy, noisy[:, ::-1]))
    np.testing.assert_allclose(plain, mirrored[:, ::-1], atol=0.01)


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_small_fine_tunes_the_network_of_any_release(path):
    arguments = CommandArguments(input="phantoms", checkpoint=path)
    plan = train.build_plan(loader.load_config("small", {}), arguments)
    network = objective.TrainingObjective.from_config(plan.config).objective.network
    assert network.arch == weights.load(path)[0].arch


def test_metal_leaves_the_tissue_beside_it_intact():
    radius = np.hypot(*(np.indices((64, 64)) - 32))
    truth = 40 + 30_000 * ndimage.gaussian_filter((radius < 8).astype(float), 0.8)
    noisy = truth + np.random.default_rng(0).normal(0, 40, truth.shape)
    overrides = {"sampling.num_samples": 2, "sampling.steps": 2}
    error = ctsde.denoise(noisy, 40, overrides=overrides).mean - truth
    assert np.sqrt(np.mean(error[(radius >= 12) & (radius < 20)] ** 2)) < 20
    assert np.sqrt(np.mean(error[radius < 7] ** 2)) < 100


@pytest.mark.parametrize(("spacing_mm", "has_caution"), [(0.8, False), (None, False), (2.5, True)])
def test_pixels_outside_the_trained_range_get_a_caution(spacing_mm, has_caution):
    noisy = abdomen(0, 48)[0] + np.random.default_rng(0).normal(0, 80, (48, 48))
    overrides = {"sampling.num_samples": 2, "sampling.steps": 2}
    cautions = ctsde.denoise(noisy, 80, spacing_mm=spacing_mm, overrides=overrides).cautions
    assert any(" mm" in caution for caution in cautions) == has_caution
