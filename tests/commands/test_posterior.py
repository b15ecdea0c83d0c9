import errno
import re
import signal
from contextlib import contextmanager
from pathlib import Path

import jax
import nibabel
import numpy as np
import pytest
from PIL import Image

import ctsde as package
from ctsde.storage import archive, workdir

pytestmark = pytest.mark.usefixtures("skip_plots")

GAUSSIAN = {"config": "gaussian", "mode": "posterior", "measurement__noise_hu": 80}
MAPS = ["mean", "std", "quantile_0.05", "quantile_0.5", "quantile_0.95"]


@contextmanager
def log_compiles_in_all_threads():
    jax.config.update("jax_log_compiles", True)
    try:
        yield
    finally:
        jax.config.update("jax_log_compiles", False)


def read_map_bytes(directory):
    return [(Path(directory) / f"{name}.nii.gz").read_bytes() for name in MAPS]


def test_maps_are_the_closed_form_in_hu_on_the_input_grid(ctsde, scan, read):
    path = scan(noise_hu=80)
    outcome = ctsde(**GAUSSIAN, input=path, workdir="out", sampling__num_samples=400)
    assert "Prior: Gaussian" in outcome.text
    gain = 100**2 / (100**2 + 80**2)
    mean, std = 40 + gain * (read(path) - 40), 80 * gain**0.5
    np.testing.assert_allclose(read("out/mean.nii.gz"), mean, atol=0.01)
    assert np.std(read("out/quantile_0.5.nii.gz") - mean) < 1.5 * std / 20  # Of 400 samples: 1.25.
    assert read("out/std.nii.gz").mean() == pytest.approx(std, rel=0.05)
    assert np.mean(read("out/quantile_0.95.nii.gz") - mean) == pytest.approx(1.645 * std, rel=0.05)
    for name in MAPS:
        image = nibabel.load(f"out/{name}.nii.gz")
        assert image.get_data_dtype() == np.float32
        np.testing.assert_allclose(image.affine, nibabel.load(path).affine)
    assert not list(Path("out").rglob("sample*"))
    assert read("out/config.json")["sampling"]["steps"] == 13


@pytest.mark.draws_plots
def test_a_simulation_under_the_true_prior_is_scored_as_calibrated(ctsde, scan, read):
    path = scan(hu=np.random.default_rng(5).normal(40, 100, (1, 96, 96)).astype(np.float32))
    ctsde("--simulate", **GAUSSIAN, input=path, workdir="out")
    scores = read("out/metrics.json")
    assert scores["std_over_error"] == pytest.approx(1, abs=0.05)
    assert scores["coverage"] == pytest.approx(0.9, abs=0.02)
    assert np.std(read("out/noisy.nii.gz") - read(path)) == pytest.approx(80, rel=0.03)
    # The figure shows this run's images: the input panel alone has a wide range of grey levels.
    pixels = np.asarray(Image.open("out/figure.png").convert("RGB")).reshape(-1, 3)
    greys = pixels[np.ptp(pixels, axis=1) == 0, 0]
    assert np.mean((greys > 40) & (greys < 215)) > 0.2


def test_a_trained_prior_needs_no_settings_and_takes_any_size(ctsde, scan, read, trained):
    path = scan(hu=read(scan(size=64, slices=1))[:, :61, :55])
    for name, checkpoint in {"directory": trained, "file": trained / "prior.npz"}.items():
        ctsde("--simulate", mode="posterior", checkpoint=checkpoint, input=path, workdir=name)
    scores = read("directory/metrics.json")
    assert scores["psnr_mean"] > scores["psnr_input"] + 2
    assert read("directory/config.json")["model"]["nf"] == 8
    # The workdir and its file are one prior, so a calibration made with either accepts both.
    np.testing.assert_array_equal(read("file/mean.nii.gz"), read("directory/mean.nii.gz"))
    assert read("file/metrics.json")["prior"] == scores["prior"]


def test_samples_do_not_depend_on_chunks_devices_or_other_slices(
    ctsde, scan, read, trained, spawn, tmp_path
):
    options = {"mode": "posterior", "checkpoint": trained, "input": scan(noise_hu=80)}
    options |= {
        "measurement__noise_hu": 80,
        "sampling__num_samples": 5,
        "sampling__keep_samples": True,
    }
    spawn(**options, workdir=tmp_path / "eight", devices=8).wait_for_exit()
    ctsde(**options, workdir="one", sampling__chunk_size=2, slices=1)
    samples = [read(f"one/samples/sample_00{i}.nii.gz") for i in range(5)]
    for i, sample in enumerate(samples):
        np.testing.assert_allclose(
            sample, read(f"eight/samples/sample_00{i}.nii.gz")[1:], atol=0.02
        )
    assert np.std(samples, axis=0).min() > 0
    np.testing.assert_allclose(read("one/std.nii.gz"), np.std(samples, axis=0, ddof=1), atol=1e-3)
    assert "need 19 samples" in read("one/metrics.json")["cautions"][0]


def test_python_gives_the_command_lines_maps(ctsde, scan, read):
    path = scan(noise_hu=80)
    ctsde(**GAUSSIAN, input=path, workdir="out")
    result = package.denoise(read(path), 80, config="gaussian")
    np.testing.assert_array_equal(result.std, read("out/std.nii.gz"))
    np.testing.assert_array_equal(result.quantiles[0.05], read("out/quantile_0.05.nii.gz"))
    kept = {"sampling.keep_samples": True, "sampling.num_samples": 3}
    single = package.denoise(read(path)[0], 80, config="gaussian", overrides=kept)
    assert (single.mean.shape, single.samples.shape) == ((48, 48), (3, 48, 48))


@pytest.mark.parametrize("method", ["multistep", "euler", "euler_guided"])
def test_nothing_compiles_again_for_another_scan_level_or_last_chunk(ctsde, scan, method, caplog):
    options = GAUSSIAN | {
        "sampling__method": method,
        "sampling__chunk_size": 3,
        "sampling__num_samples": 5,
    }
    with log_compiles_in_all_threads():
        ctsde("--simulate", **options, input=scan(size=44), workdir="first")
        assert (
            sum(
                m.startswith("Compiling")
                and "jit(_first_call)" not in m
                and "key<" in m
                and "44,44" in m
                for m in caplog.messages
            )
            == 1
        )
        caplog.clear()
        ctsde(
            "--simulate",
            **options | {"measurement__noise_hu": 33},
            input=scan(seed=1, size=44),
            workdir="second",
        )
    assert not [message for message in caplog.messages if "Compiling" in message]


def test_padding_comes_back_as_air_with_zero_std(ctsde, scan, read):
    hu = read(scan(noise_hu=80))
    outside = np.hypot(*np.ogrid[-23.5:24, -23.5:24]) > 24
    ctsde(**GAUSSIAN, input=scan(hu=np.where(outside, np.float32(-3024), hu)), workdir="out")
    assert (read("out/mean.nii.gz")[:, outside] == -1024).all()
    assert ((read("out/std.nii.gz") == 0) == outside).all()


KILL_AT_THIRD_SAVE = """
import os, numpy, signal
real, calls = numpy.savez, []
def savez(path, **arrays):
    real(path, **arrays)
    calls.append(path)
    if len(calls) == 3:
        os.truncate(path, 100)
        os.kill(os.getpid(), {signal})
        __import__("time").sleep(1)
        raise OSError("The write was cut short.")
numpy.savez = savez
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
"""


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_an_interrupted_run_resumes_to_the_same_bytes(ctsde, scan, spawn, tmp_path, stop, status):
    # jit's cache ignores the optimization level. A program that an earlier test compiled with
    # optimizations would round differently from the child's.
    jax.clear_caches()
    options = GAUSSIAN | {"input": scan(slices=6, noise_hu=80)}
    ctsde(**options, workdir=tmp_path / "unbroken")
    prelude = KILL_AT_THIRD_SAVE.format(signal=int(stop))
    text = spawn(**options, workdir=tmp_path / "out", prelude=prelude).wait_for_exit(status)
    assert "Traceback" not in text
    assert not list((tmp_path / "out").glob("[!.]*"))
    resumed = ctsde(**options, workdir=tmp_path / "out").text
    assert re.findall(r"(\d+)/192", resumed)[0] == "64"  # Two slices of 32 samples were saved.
    assert read_map_bytes(tmp_path / "out") == read_map_bytes(tmp_path / "unbroken")


def test_a_full_disk_is_named_and_the_run_resumes_later(
    ctsde, run_expecting_error, scan, monkeypatch
):
    options, save = GAUSSIAN | {"input": scan(slices=3, noise_hu=80)}, archive.save

    def full(path, *arguments):
        if path.name == "2.npz":
            raise OSError(errno.ENOSPC, "No space left on device")
        save(path, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(archive, "save", full)
        assert "No space left" in run_expecting_error(**options, workdir="out")
    assert "64/96" in ctsde(**options, workdir="out").text
    ctsde(**options, workdir="unbroken")
    assert read_map_bytes("out") == read_map_bytes("unbroken")


def test_results_are_replaced_only_with_overwrite(ctsde, run_expecting_error, scan):
    options = GAUSSIAN | {"input": scan(noise_hu=80), "workdir": "out"}
    ctsde(**options)
    first = read_map_bytes("out")
    assert "there already" in ctsde(**options).text
    assert "--overwrite" in run_expecting_error("--config.seed=1", **options)
    assert "--overwrite" in run_expecting_error(
        **options | {"input": scan("other.nii", seed=1, noise_hu=80)}
    )
    with workdir.acquire_run_lock(Path("out")):
        assert "Another run" in run_expecting_error(**options)
    assert "could delete" in run_expecting_error(
        "--overwrite", **options | {"input": "out/mean.nii.gz"}
    )
    assert read_map_bytes("out") == first
    ctsde("--overwrite", **options, uncertainty__quantiles="0.1,0.9")
    assert sorted(path.name for path in Path("out").glob("q*")) == [
        "quantile_0.1.nii.gz",
        "quantile_0.9.nii.gz",
    ]
    scan("theirs/mean.nii.gz")
    assert "did not write" in run_expecting_error("--overwrite", **options | {"workdir": "theirs"})


def test_one_bad_scan_in_a_directory_is_named_and_the_others_are_done(
    run_expecting_error, scan, read
):
    for seed, name in enumerate(["in/a.nii.gz", "in/b.nii.gz", "in/ç d.nii"]):
        scan(name, seed, noise_hu=80)
    Path("in/b.nii.gz").write_bytes(Path("in/b.nii.gz").read_bytes()[:3000])
    for _ in range(2):  # The workdir lies in the input, and is not taken for scans.
        assert "2 scans are done and 1 failed. [b]" in run_expecting_error(
            **GAUSSIAN, input="in", workdir="in/out"
        )
    assert read("in/out/summary.json") == {"done": ["a", "ç d"], "failed": ["b"]}
    assert read("in/out/ç d/mean.nii.gz").shape == (2, 48, 48)
