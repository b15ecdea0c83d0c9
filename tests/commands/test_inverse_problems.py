"""General operators through the command line, under the Gaussian prior's closed form."""

from pathlib import Path

import nibabel
import numpy as np
import pytest

import ctsde as package
from ctsde.operators import custom, structured
from ctsde.operators.noise import GaussianNoise

pytestmark = pytest.mark.usefixtures("skip_plots")

QUICK = {
    "config": "gaussian",
    "mode": "posterior",
    "sampling__steps": 12,
    "sampling__num_samples": 8,
}


@pytest.fixture
def tissue(scan):
    hu = np.random.default_rng(3).normal(40, 100, (2, 24, 24)).astype(np.float32)
    return scan(hu=hu)


@pytest.mark.parametrize(
    "operator", ["radon", "inpaint", "blur", "downsample", "fourier", "compressed_sensing"]
)
def test_a_saved_measurement_gives_the_simulations_maps(ctsde, tissue, read, operator):
    ctsde(
        "--simulate",
        **QUICK,
        input=tissue,
        workdir="a",
        measurement__operator=operator,
        **({"measurement__views": 12} if operator == "radon" else {}),
    )
    scores = read("a/metrics.json")
    assert scores["residual"] == pytest.approx(1, abs=0.3)
    assert scores["std_over_error"] == pytest.approx(1, abs=0.2)
    ctsde(**QUICK, input="a/measurement.npz", workdir="b")
    np.testing.assert_allclose(read("b/mean.nii.gz"), read("a/mean.nii.gz"), atol=0.01)
    np.testing.assert_allclose(nibabel.load("b/mean.nii.gz").affine, nibabel.load(tissue).affine)
    assert "psnr_mean" not in read("b/metrics.json")


@pytest.fixture
def sinogram(ctsde, tissue):
    ctsde(
        "--simulate",
        **QUICK,
        input=tissue,
        workdir="a",
        measurement__operator="radon",
        measurement__views=12,
    )
    return dict(np.load("a/measurement.npz"))


def test_a_bare_sinogram_takes_its_geometry_from_flags(ctsde, run_expecting_error, sinogram, read):
    np.save("data.npy", sinogram["data"])
    flags = QUICK | {"input": "data.npy", "workdir": "b", "measurement__operator": "radon"}
    flags |= {"measurement__views": 12, "measurement__image_size": 24}
    assert "measurement.pixel_mm" in run_expecting_error(**flags)
    flags["measurement__pixel_mm"] = sinogram["pixel_mm"]
    assert "measurement.photons" in run_expecting_error(**flags)
    ctsde(**flags, measurement__photons=1e5)
    np.testing.assert_allclose(read("b/mean.nii.gz").T, read("a/mean.nii.gz"), atol=0.01)


def test_mistakes_in_a_sinogram_are_named(ctsde, run_expecting_error, sinogram):
    mistakes = {
        "transposed": {"data": sinogram["data"].swapaxes(1, 2)},
        "radians": {"angles_deg": np.radians(sinogram["angles_deg"])},
        "12 views": {"data": sinogram["data"][:, :7]},
        "not counts": {"data": 1e5 * np.exp(-sinogram["data"])},
        "'angles'": {"angles": sinogram["angles_deg"]},
        "NaN": {"data": np.nan * sinogram["data"]},
    }
    for expected_message, change in mistakes.items():
        np.savez("bad.npz", **sinogram | change)
        assert expected_message in run_expecting_error(**QUICK, input="bad.npz", workdir="b")
    assert "moment_matching" in run_expecting_error(
        **QUICK, input="a/measurement.npz", sampling__method="snips"
    )
    assert "only denoises" in run_expecting_error(
        **QUICK, input="a/measurement.npz", sampling__method="euler"
    )
    np.savez("shifted.npz", **sinogram | {"offset_mm": 40.0})
    shifted = QUICK | {"input": "shifted.npz", "workdir": "b"}
    assert "measurement.offset_mm" in run_expecting_error(**shifted)
    assert "miss the data" in ctsde(**shifted, measurement__check_data=False).text


def test_a_scan_with_its_mask(ctsde, run_expecting_error, tissue, read):
    mask = np.pad(np.zeros((8, 8)), 8, constant_values=1)
    np.save("mask.npy", mask)
    flags = QUICK | {
        "input": tissue,
        "measurement__operator": "inpaint",
        "measurement__noise_hu": 20,
    }
    assert "--mask" in run_expecting_error(**flags)
    ctsde(**flags, mask="mask.npy", workdir="out")
    std = read("out/std.nii.gz")
    assert np.sqrt(np.mean(std[:, mask == 0] ** 2)) == pytest.approx(100, rel=0.2)
    assert np.sqrt(np.mean(std[:, mask == 1] ** 2)) == pytest.approx(19.6, rel=0.2)


def test_a_coarse_scan_gives_a_finer_grid_over_the_same_field(ctsde, tissue):
    flags = {
        "measurement__operator": "downsample",
        "measurement__factor": 2,
        "measurement__noise_hu": 5,
    }
    ctsde(**QUICK, **flags, input=tissue, workdir="out")
    fine, coarse = nibabel.load("out/mean.nii.gz"), nibabel.load(tissue)
    assert fine.shape == (48, 48, 2)
    np.testing.assert_allclose(fine.affine @ [0.5, 2.5, 1, 1], coarse.affine @ [0, 1, 1, 1])


def test_a_method_that_fails_the_check_is_labelled_in_the_report(ctsde, tissue):
    flags = {"sampling__method": "projection", "measurement__operator": "inpaint"}
    ctsde("--simulate", **QUICK, **flags, input=tissue, workdir="out")
    assert "projection fails --mode=check" in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    ("method", "verdict"), [("multistep", "passes"), ("euler_guided", "FAILS")]
)
def test_the_check_tells_right_from_wrong(ctsde, method, verdict):
    assert f"Verdict: {verdict}" in ctsde(mode="check", sampling__method=method, check__size=6).text


def test_python_takes_a_users_own_function():
    operator = custom.from_function((8, 8), lambda image: image[::2])
    overrides = {"sampling.num_samples": 200}
    result = package.reconstruct(
        np.full((4, 8), 140.0), operator, GaussianNoise(100), config="gaussian", overrides=overrides
    )
    np.testing.assert_allclose(
        [result.mean[::2].mean(), result.mean[1::2].mean()], [90, 40], atol=5
    )
    np.testing.assert_allclose(
        [result.std[::2].mean(), result.std[1::2].mean()], [70.7, 100], rtol=0.06
    )


@pytest.mark.parametrize(
    ("method", "setting"), [("snips", "rate"), ("projection", "weight"), ("projection", "snr")]
)
def test_a_samplers_own_setting_changes_its_samples(method, setting):
    def compute_std(**settings):
        overrides = {"sampling.method": method, "sampling.steps": 3} | settings
        arguments = np.zeros((4, 4)), structured.identity((4, 4)), GaussianNoise(40)
        return package.reconstruct(*arguments, config="gaussian", overrides=overrides).std

    assert np.abs(compute_std(**{f"sampling.{setting}": 0.5}) - compute_std()).max() > 1
