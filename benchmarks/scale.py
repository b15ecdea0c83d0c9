"""Wall time and peak memory of whole commands, on small and large generated inputs."""

import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from ctsde import devices
from ctsde.ct_io.phantoms import abdomen
from ctsde.training import dataset, pipeline

from . import common

_PYTHON = "import ctsde, numpy; ctsde.denoise(numpy.load('{}'), 80, overrides={})"
# A process starts with its parent's peak memory, so each command gets a small parent of its own.
_WATCHER = """
import resource, subprocess, sys, time
start, status = time.perf_counter(), subprocess.call(sys.argv[1:])
print(status, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
# Writes the time that a worker thread spends in the sampler, averaged over the workers. That
# includes the one network evaluation of `one_step`.
_TIMED_COMMAND = """
import collections, pathlib, statistics, sys, threading, time
import jax
from ctsde import main, sampling
from ctsde.posterior import one_step
seconds = collections.Counter()
def add_timer(function):
    def call(*arguments):
        start = time.perf_counter()
        result = jax.block_until_ready(function(*arguments))
        seconds[threading.get_ident()] += time.perf_counter() - start
        return result
    return call
sampling.sample_ensemble = add_timer(sampling.sample_ensemble)
one_step.condition_decoder = add_timer(one_step.condition_decoder)
status = main.main(sys.argv[1:])
pathlib.Path("sampler_seconds").write_text(str(statistics.mean(seconds.values() or [0])))
sys.exit(status)
"""
_FEW_CALLS = {"sampling.num_samples": 2, "sampling.steps": 2}


def _measure_process(directory: str, *arguments: str) -> tuple[float, float]:
    """The seconds and peak GB of one Python process, with the directory's own compilation cache."""
    environment = os.environ | {"XDG_CACHE_HOME": f"{directory}/cache"}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command = [sys.executable, "-c", _WATCHER, sys.executable, *arguments]
    output = subprocess.check_output(
        command, cwd=directory, env=environment, stderr=subprocess.DEVNULL
    )
    status, wall, kilobytes = map(float, output.split()[-3:])
    if status and "--no-such-flag" not in arguments:
        raise RuntimeError(f"{' '.join(arguments)} failed.")
    return wall, kilobytes / 2**20


def _measure_command(directory: str, *flags: str, keys: dict | None = None) -> tuple[float, float]:
    overrides = (f"--config.{key}={value}" for key, value in (keys or {}).items())
    workdir = f"--workdir={tempfile.mkdtemp(dir=directory)}"
    return _measure_process(directory, "-m", "ctsde.main", workdir, *flags, *overrides)


def _write_scan(
    directory: str, name: str, size: int, slices: int, seed: int = 0, noise_hu: int = 80
) -> str:
    hu = np.resize(abdomen(seed, size, min(slices, 4)), (slices, size, size))
    (path := Path(directory, f"{name}.npy")).parent.mkdir(exist_ok=True)
    np.save(path, hu + noise_hu * np.random.default_rng(seed).standard_normal(hu.shape, "f"))
    return str(path)


def _compute_command_rows(directory: str) -> Iterator[tuple]:
    run = partial(_measure_command, directory)
    denoise = partial(run, "--mode=posterior", "--config.measurement.noise_hu=80")
    yield "`--help`", *run("--help")
    yield "A flag error", *run("--no-such-flag")
    small = _write_scan(directory, "small", 128, 1)
    yield "One 128² slice, first run", *denoise(f"--input={small}")
    yield "One 128² slice", *denoise(f"--input={small}")
    yield "The same from Python", *_measure_process(directory, "-c", _PYTHON.format(small, {}))
    yield "The same, 320 samples", *denoise(f"--input={small}", keys={"sampling.num_samples": 320})
    denoise(f"--input={_write_scan(directory, 'warm', 512, 1)}", keys=_FEW_CALLS)
    for slices in (10, 100):
        path = _write_scan(directory, "large", 512, slices)
        yield f"{slices} slices of 512², few calls", *denoise(f"--input={path}", keys=_FEW_CALLS)
    yield (
        "The same from Python",
        *_measure_process(directory, "-c", _PYTHON.format(path, _FEW_CALLS)),
    )
    for scans in (4, 40):
        for seed in range(scans):
            _write_scan(directory, f"many/{seed}", 512, 1, seed)
        yield f"{scans} scans of one such slice", *denoise("--input=many", keys=_FEW_CALLS)


def commands(flags: Namespace) -> None:
    with tempfile.TemporaryDirectory() as directory:
        title = "Few calls: 2 samples of 2 steps, so that all but the network shows"
        common.print_table(
            title, ("Command", "Seconds", "Peak memory, GB"), _compute_command_rows(directory)
        )


def write_dicom_series(directory: Path, slice_count: int, noise_hu: float) -> None:
    """Writes 512² slices as a scanner does: clipped at -1024 HU, with padding in the corners."""
    directory.mkdir()
    phantom, rng = abdomen(0, 512, 4), np.random.default_rng(0)
    is_padding = np.hypot(*np.ogrid[-255.5:256, -255.5:256]) > 256
    dataset = Dataset()
    dataset.SOPClassUID, dataset.Modality = uid.CTImageStorage, "CT"
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = uid.generate_uid(), uid.generate_uid()
    dataset.ImageOrientationPatient, dataset.PixelSpacing = [1, 0, 0, 0, 1, 0], [0.75, 0.75]
    dataset.RescaleSlope, dataset.RescaleIntercept = 1, 0
    for index in range(slice_count):
        hu = np.maximum(rng.normal(phantom[index % len(phantom)], noise_hu).round(), -1024)
        dataset.ImagePositionPatient = [0, 0, index]
        dataset.set_pixel_data(np.where(is_padding, -3024, hu).astype("i2"), "MONOCHROME2", 16)
        dataset.save_as(directory / f"{index}.dcm", enforce_file_format=True)


def scan(flags: Namespace) -> None:
    """A whole scan from DICOM to the report, after a short run that fills the compilation cache."""
    keys = {"measurement.noise_hu": 40} | flags.overrides
    arguments = ["-c", _TIMED_COMMAND, "--mode=posterior", f"--config={flags.config}"]
    arguments += [f"--config.{key}={value}" for key, value in keys.items() if value != ""]
    count = flags.slice_count
    with tempfile.TemporaryDirectory() as directory:
        for name, slice_count in (("first", devices.get_device_count()), ("timed", count)):
            write_dicom_series(Path(directory, name), slice_count, noise_hu=40)
            total_s, peak_gb = _measure_process(
                directory, *arguments, f"--input={name}", f"--workdir={name}-output"
            )
        sampler_s = float(Path(directory, "sampler_seconds").read_text())
    common.print_table(
        f"{count} DICOM slices of 512² with --config={flags.config}, start-up included",
        ("Seconds", "In the sampler, per slice", "Outside it, per slice", "Peak memory, GB"),
        [(total_s, sampler_s / count, (total_s - sampler_s) / count, peak_gb)],
    )


def modes(flags: Namespace) -> None:
    def compute_rows(directory: str) -> Iterator[tuple]:
        small, large = (
            _write_scan(directory, "small", 128, 1, noise_hu=0),
            _write_scan(directory, "large", 512, 200, noise_hu=0),
        )
        for seed in range(20):
            _write_scan(directory, f"cohort/{seed}", 128, 1, seed, noise_hu=0)
        short, few = {"training.n_iters": 10}, {"sampling.steps": 2}
        sinogram = {
            "measurement.operator": "radon",
            "measurement.views": 23,
            "sampling.num_samples": 2,
        }
        scored = {"eval.enable_bpd": False, "eval.num_images": 2}
        runs = {
            "`train`, 10 steps, one 128² slice": (["--mode=train", f"--input={small}"], short),
            "`train`, 10 steps, 200 slices of 512²": (["--mode=train", f"--input={large}"], short),
            "`posterior`, 23 views of 128², 2 samples": (
                ["--mode=posterior", "--simulate", f"--input={small}"],
                sinogram,
            ),
            "`calibrate`, 20 slices of 128², 2 steps": (
                ["--mode=calibrate", "--input=cohort"],
                few,
            ),
            "`eval`, one 128² slice, no likelihood": (["--mode=eval", f"--input={small}"], scored),
            "`eval`, 2 of 200 slices of 512², few calls": (
                ["--mode=eval", f"--input={large}"],
                scored | _FEW_CALLS,
            ),
            "`sample`, Gaussian prior, 32 of 512²": (
                ["--mode=sample", "--config=gaussian"],
                {"model.sigma_max": 50},
            ),
            "`check`": (["--mode=check"], {}),
        }
        for name, (arguments, keys) in runs.items():
            yield name, *_measure_command(directory, *arguments, keys=keys)

    with tempfile.TemporaryDirectory() as directory:
        common.print_table(
            "First runs", ("Command", "Seconds", "Peak memory, GB"), compute_rows(directory)
        )


def data(flags: Namespace) -> None:
    """One pass over a data set, so that no slice comes from the pipeline's cache."""
    with tempfile.TemporaryDirectory() as directory:
        volume = abdomen(0, 512, 50)
        stored = common.measure_seconds(
            lambda: dataset.prepare(Path(directory), "", [[lambda: volume]] * 20, 0)
        )
        examples = dataset.load(Path(directory)).splits["train"]
        read = common.measure_seconds(
            lambda: sum(
                map(len, pipeline.iterate_batches(examples, 512, True, 0, range(0, 1000, 40)))
            )
        )
    common.print_table(
        "1000 slices of 512², slices a second",
        ("Prepared", "Delivered"),
        [(round(1000 / stored), round(1000 / read))],
    )


if __name__ == "__main__":
    common.run_parts(__doc__, commands, scan, modes, data)
