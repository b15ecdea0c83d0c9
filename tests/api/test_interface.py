"""The Python interface, through its public names alone."""

import csv
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import nibabel
import numpy as np
import pytest

import ctsde as library
from ctsde.ct_io.phantoms import abdomen
from ctsde.operators.noise import GaussianNoise
from ctsde.operators.structured import downsample

GAUSSIAN = {"config": "gaussian", "num_samples": 4}
CALIBRATION = {"config": "gaussian", "num_samples": 4, "overrides": {"calibration.realism": False}}


def denoise_gaussian(hu, sigma_hu):
    """The denoiser of the `gaussian` preset: independent pixels of 40 ± 100 HU."""
    return 40 + (hu - 40) * 100**2 / (100**2 + sigma_hu**2)


def draw_pairs(count):
    rng = np.random.default_rng(0)
    truths = rng.normal(40, 100, (count, 16, 16))
    return truths + rng.normal(0, 80, truths.shape), truths


def test_every_form_of_a_scan_gives_the_same_maps(scan):
    path = scan(noise_hu=80)
    volume = library.load_scan(str(path))
    forms = [volume, path, str(path), nibabel.load(path), volume.hu]
    first, *others = (library.denoise(form, 80, **GAUSSIAN).std for form in forms)
    assert first.shape == (2, 48, 48)
    for other in others:
        np.testing.assert_array_equal(other, first)
    assert not np.array_equal(library.denoise(volume, 80, seed=1, **GAUSSIAN).std, first)


def test_save_writes_what_the_command_line_writes(ctsde, scan, read):
    path, truth = scan(noise_hu=80), scan("truth.nii.gz")
    labels = scan("labels.nii.gz", hu=(read(truth) > 0).astype(np.float32))
    options = {"config": "gaussian", "measurement__noise_hu": 80, "sampling__num_samples": 4}
    ctsde(**options, mode="posterior", input=path, labels=labels, reference=truth, workdir="cli")
    result = library.denoise(
        nibabel.load(path), 80, labels=read(labels), reference=read(truth), **GAUSSIAN
    )
    result.save("python")
    names = sorted(file.name for file in Path("cli").glob("[!.]*"))
    assert names == sorted(file.name for file in Path("python").glob("[!.]*"))
    assert {"regions.csv", "removed.nii.gz", "report.html"} < set(names)
    for name in names:
        assert Path("python", name).read_bytes() == Path("cli", name).read_bytes(), name
    assert result.metrics["psnr_mean"] == read("cli/metrics.json")["psnr_mean"]
    rows = list(csv.DictReader(Path("cli/regions.csv").read_text().splitlines()))
    assert [float(row["lower_hu"]) for row in rows] == [row["lower_hu"] for row in result.regions]

    other = library.denoise(path, 80, seed=1, **GAUSSIAN)
    with pytest.raises(library.UserError, match="overwrite"):
        other.save("python")
    other.save("python", overwrite=True)
    np.testing.assert_array_equal(read("python/std.nii.gz"), other.std)


def test_plot_returns_a_figure_of_the_chosen_slice():
    result = library.denoise(abdomen(0, 32, 3), 80, **GAUSSIAN)
    (axes,) = (axes for axes in result.plot(2, window=(0, 400)).axes if axes.get_label() == "mean")
    np.testing.assert_array_equal(axes.images[0].get_array(), np.clip(result.mean[2], -200, 200))
    with pytest.raises(library.UserError, match="slices 0 to 2"):
        result.plot(3)


def test_statistics_are_those_of_the_samples_without_keeping_them():
    hu, statistics = abdomen(0, 32, 2), {"peak": np.max, "profile": lambda image: image.mean(0)}
    result = library.denoise(hu, 80, statistics=statistics, **GAUSSIAN)
    kept = library.denoise(hu, 80, overrides={"sampling.keep_samples": True}, **GAUSSIAN).samples
    assert result.samples is None
    np.testing.assert_array_equal(result.statistics["peak"], kept.max((2, 3)))
    np.testing.assert_allclose(result.statistics["profile"], kept.mean(2), atol=1e-3)


def test_a_function_as_prior_equals_the_preset_of_the_same_denoiser():
    noisy = draw_pairs(1)[0][0]
    custom = library.denoise(noisy, 80, num_samples=4, prior=denoise_gaussian)
    np.testing.assert_allclose(custom.std, library.denoise(noisy, 80, **GAUSSIAN).std, atol=0.01)
    np.testing.assert_allclose(custom.mean, denoise_gaussian(noisy, 80), atol=0.01)


def test_a_function_as_prior_reconstructs_the_closed_form(tmp_path):
    data, operator = np.full((4, 4), 140.0), downsample((8, 8), 2)
    result = library.reconstruct(data, operator, GaussianNoise(50), prior=denoise_gaussian)
    # The mean of four pixels has the variance of the noise, so the data count half.
    assert result.mean.mean() == pytest.approx(90, abs=5)
    result.save(tmp_path)
    assert (tmp_path / "mean.nii.gz").exists()


def test_a_loaded_prior_is_a_jax_function_in_hu_and_a_prior(trained):
    prior, clean = library.load_prior(trained / "prior.npz"), abdomen(20, 64)[0]
    noisy = clean + np.random.default_rng(0).normal(0, 80, clean.shape)
    mean = jax.jit(jax.vmap(prior, (0, None)))(noisy[None], 80.0)[0]
    assert np.std(mean - clean) < 70
    assert jnp.abs(jax.grad(lambda hu: prior(hu, 80.0)[32, 32])(noisy)).argmax() == 32 * 64 + 32
    result = library.denoise(noisy, 80, num_samples=2, prior=prior)
    np.testing.assert_allclose(result.mean, mean, atol=0.01)


def test_calibrations_interchange_with_the_command_line(ctsde, read):
    noisy, truths = draw_pairs(13)
    for directory, images in {"noisy": noisy[1:], "true": truths[1:]}.items():
        Path(directory).mkdir()
        for index, image in enumerate(images):
            np.save(f"{directory}/{index:02}.npy", image)
    np.save("new.npy", noisy[0])
    calibration = library.calibrate(noisy[1:], 80, references=truths[1:], **CALIBRATION)
    calibration.save("python")
    result = library.denoise(noisy[0], calibration=calibration, reference=truths[0])
    assert result.metrics["calibrated_coverage"] > 0.85
    ctsde(mode="posterior", input="new.npy", calibration="python", workdir="out")
    np.testing.assert_array_equal(read("out/lower.nii.gz").T, result.lower)

    options = {"config": "gaussian", "measurement__noise_hu": 80, "sampling__num_samples": 4}
    options |= {"input": "noisy", "reference": "true", "calibration__realism": False}
    ctsde(**options, mode="calibrate", workdir="cli")
    from_paths = library.calibrate("noisy", 80, references="true", **CALIBRATION)
    expected = library.denoise(noisy[0], calibration=from_paths).upper
    np.testing.assert_array_equal(library.denoise(noisy[0], calibration="cli").upper, expected)
    assert library.Calibration.load("cli").guarantees == from_paths.guarantees


def test_a_calibration_is_bound_to_the_users_denoiser():
    noisy, truths = draw_pairs(12)
    calibration = library.calibrate(truths, 80, prior=denoise_gaussian, **CALIBRATION)
    result = library.denoise(noisy[0], calibration=calibration, prior=denoise_gaussian)
    assert (result.lower < result.upper).all()
    with pytest.raises(library.UserError, match="the prior's id"):
        library.denoise(noisy[0], calibration=calibration, prior=lambda hu, sigma_hu: hu / 2)


@pytest.mark.parametrize(
    ("keywords", "expected_message"),
    [
        ({"hu": np.moveaxis(abdomen(0, 64, 3), 0, 2)}, "numpy.moveaxis"),
        ({"hu": "missing.nii.gz"}, "does not exist"),
        ({"labels": np.ones((32, 16))}, "scan's shape"),
        ({"labels": np.full((32, 32), 0.5)}, "fractional"),
        ({"reference": nibabel.Nifti1Image(abdomen(0, 16).T, np.eye(4))}, "its shape is"),
        ({"prior": lambda hu, sigma_hu: np.asarray(hu)}, "jax.numpy"),
        ({"prior": lambda hu, sigma_hu: hu[1:]}, "returns shapes"),
        ({"prior": "prior.npz"}, "use checkpoint="),
        ({"statistics": {"peak": 3}}, "must be a function"),
        ({"overrides": {"sampling.num_samples": 5}}, "Give it once"),
    ],
)
def test_bad_input_names_its_cause(keywords, expected_message):
    with pytest.raises(library.UserError, match=expected_message):
        library.denoise(**{"hu": abdomen(0, 32)[0], "noise_hu": 80} | GAUSSIAN | keywords)


IMPORT_PROGRAM = """
import logging, os
import jax, matplotlib, nibabel, numpy, pydicom, scipy.signal, scipy.stats, skimage.metrics
import flax.linen, jaxtyping, ml_collections

def read_settings():
    extensions = dict(nibabel.nifti1.extension_codes.handler)
    has_started = jax._src.xla_bridge.backends_are_initialized()
    return (dict(jax.config.values), dict.copy(matplotlib.rcParams), dict(os.environ), extensions,
            numpy.geterr(), list(logging.root.handlers), has_started)

before = read_settings()
from ctsde import *
assert callable(denoise) and callable(calibrate) and callable(load_prior)
assert read_settings() == before
"""


def test_importing_changes_no_global_setting():
    subprocess.run([sys.executable, "-c", IMPORT_PROGRAM], check=True)
