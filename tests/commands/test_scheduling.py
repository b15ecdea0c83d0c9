"""Slices on several devices and threads, runs without samples, and the progress messages."""

import csv
import json
import logging
import threading
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import ctsde as package
from ctsde.commands.progress import Progress
from ctsde.commands.scheduling import choose_worker_count
from ctsde.indexing import select_evenly_spaced_indices
from ctsde.parallel import map_in_threads
from ctsde.posterior.options import SamplerOptions

pytestmark = pytest.mark.usefixtures("skip_plots")

GAUSSIAN = {"config": "gaussian", "mode": "posterior", "measurement__noise_hu": 80}
# Records each slice's device, and each program that XLA compiles and does not load from the cache.
RECORD_DEVICES = """
import atexit, json, threading, jax
from jax._src import compiler
from ctsde.posterior import white_noise
jax.config.update("jax_compilation_cache_dir", "cache")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
condition, compile_program = white_noise.condition_on_image, compiler.backend_compile_and_load
record, barrier = {"devices": [], "programs": []}, threading.Barrier(2, timeout=60)
def record_condition(prior, *arguments):
    arrays = (jax.jit(abs)(1.0), *jax.tree.leaves(prior.denoiser))
    record["devices"].append(sorted({d.id for array in arrays for d in array.devices()}))
    if len(record["devices"]) in (3, 4):
        barrier.wait()
    return condition(prior, *arguments)
def record_program(backend, module, *arguments):
    record["programs"].append(str(module.operation.attributes["sym_name"]))
    return compile_program(backend, module, *arguments)
white_noise.condition_on_image, compiler.backend_compile_and_load = record_condition, record_program
atexit.register(lambda: open("record.json", "w").write(json.dumps(record)))
"""


def test_devices_sample_their_own_slices_with_one_compilation(ctsde, scan, read, spawn):
    options = GAUSSIAN | {"input": scan(slices=4, noise_hu=80)}
    spawn(**options, workdir="two", devices=2, prelude=RECORD_DEVICES).wait_for_exit()
    record = read("record.json")
    assert {tuple(ids) for ids in record["devices"]} <= {(0,), (1,)}
    assert len({tuple(ids) for ids in record["devices"]}) == 2
    programs = [name for name in record["programs"] if "convert_element_type" not in name]
    assert len(set(programs)) == len(programs) > 2
    ctsde(**options, workdir="one")
    for name in ("mean", "std", "quantile_0.05"):
        np.testing.assert_allclose(
            read(f"two/{name}.nii.gz"), read(f"one/{name}.nii.gz"), atol=1e-3
        )


@pytest.mark.parametrize(
    ("device_count", "cpu_count", "slice_count", "sample_count", "expected"),
    [
        (2, 2, 1, 32, 1),
        (2, 2, 3, 32, 1),
        (2, 2, 300, 32, 2),
        (1, 16, 300, 32, 2),
        (8, 32, 4, 32, 1),
        (8, 32, 4, 0, 4),
        (8, 32, 300, 32, 16),
        (8, 32, 300, 128, 8),
        (8, 32, 300, 1024, 1),
    ],
)
def test_worker_count(monkeypatch, device_count, cpu_count, slice_count, sample_count, expected):
    monkeypatch.setattr("ctsde.devices.get_device_count", lambda: device_count)
    monkeypatch.setattr("os.process_cpu_count", lambda: cpu_count)
    assert choose_worker_count(slice_count, sample_count, 512**2) == expected


def test_a_thread_pool_keeps_the_order_and_bounds_the_pending_results():
    items, second_is_done = count(), threading.Event()

    def square(item):
        assert item != 0 or second_is_done.wait(60)
        second_is_done.set()
        return item**2

    results = map_in_threads(square, items, thread_count=2)
    assert [next(results) for _ in range(4)] == [0, 1, 4, 9]
    results.close()
    assert next(items) == 6


def test_an_error_in_a_thread_pool_stops_the_running_calls():
    is_started, is_stopped, outcomes = threading.Event(), threading.Event(), []

    def fail_or_wait(item):
        if item == 0:
            is_started.wait(60)
            raise ValueError("first item")
        is_started.set()
        outcomes.append(is_stopped.wait(60))

    with pytest.raises(ValueError, match="first item"):
        list(map_in_threads(fail_or_wait, range(100), 2, is_stopped.set))
    assert outcomes in ([True], [True, True])


def test_evenly_spaced_indices():
    assert select_evenly_spaced_indices(10, 5) == [1, 3, 5, 7, 9]
    assert select_evenly_spaced_indices(2, 4) == [0, 0, 1, 1]


def test_zero_samples_give_the_same_mean_and_no_other_map(ctsde, scan, read):
    labels = scan("labels.nii", hu=np.pad(np.ones((2, 8, 8), "f"), ((0, 0), (20, 20), (20, 20))))
    options = GAUSSIAN | {"input": scan(), "simulate": True, "labels": labels}
    ctsde(**options, workdir="full")
    ctsde(**options, workdir="out", sampling__num_samples=0)
    np.testing.assert_array_equal(read("out/mean.nii.gz"), read("full/mean.nii.gz"))
    names = sorted(path.name for path in Path("out").glob("*.nii.gz"))
    assert names == ["mean.nii.gz", "noisy.nii.gz", "removed.nii.gz"]
    metrics = read("out/metrics.json")
    assert metrics["psnr_mean"] == read("full/metrics.json")["psnr_mean"]
    assert [metrics[name] for name in ("std_hu", "coverage", "cautions")] == [None, None, []]
    row, full_row = (
        next(csv.DictReader(Path(name, "regions.csv").read_text().splitlines()))
        for name in ("out", "full")
    )
    assert row == full_row | {"sample_lower_hu": "", "sample_upper_hu": ""}
    assert "the posterior mean alone" in Path("out/report.html").read_text()
    assert "multistep, 13 steps" in Path("full/report.html").read_text()

    result = package.denoise(read("out/noisy.nii.gz"), 80, num_samples=0, config="gaussian")
    assert (result.std, result.quantiles) == (None, {})
    np.testing.assert_allclose(result.mean, read("out/mean.nii.gz"), atol=1e-3)
    result.save("saved")
    assert json.loads(Path("saved/config.json").read_text())["sampling"]["num_samples"] == 0
    with pytest.raises(package.UserError, match="num_samples is 0"):
        package.denoise(result.mean, 80, num_samples=0, config="gaussian", statistics={"m": max})


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"sampling__method": "euler_guided"}, "estimates the mean from its samples"),
        ({"measurement__operator": "blur"}, "estimates the mean from its samples"),
        ({"sampling__keep_samples": True}, "needs sampling.num_samples above 0"),
        ({"sampling__num_samples": 1}, "or 0 for the posterior mean alone"),
        ({"mode": "sample", "model__sigma_max": 50}, "needs --mode=posterior"),
        ({"mode": "eval", "input": "phantoms"}, "needs --mode=posterior"),
    ],
)
def test_zero_samples_are_refused_where_samples_are_needed(
    run_expecting_error, options, expected_message
):
    defaults = {"config": "gaussian", "mode": "posterior", "sampling__num_samples": 0}
    assert expected_message in run_expecting_error(**defaults | options)


@pytest.mark.parametrize(
    ("method", "slice_count", "later_scan_count", "expected_messages"),
    [
        ("multistep", 18, 0, []),
        ("multistep", 30, 0, ["about 16 minutes. One-step sampling is much faster: FAST."]),
        ("multistep", 3, 99, ["about 2.7 hours. One-step sampling is much faster: FAST."]),
        ("moment_matching", 30, 0, ["about 16 minutes."]),
    ],
)
def test_a_long_run_is_announced_once(
    monkeypatch, method, slice_count, later_scan_count, expected_messages
):
    """Each sample takes one second."""
    messages = []
    monkeypatch.setattr(logging.Logger, "handle", lambda _, r: messages.append(r.getMessage()))
    monkeypatch.setattr(logging.Logger, "isEnabledFor", lambda *_: True)
    monkeypatch.setattr("ctsde.commands.progress.monotonic", count().__next__)
    options = SimpleNamespace(sampler=SamplerOptions(method))
    progress = Progress(
        SimpleNamespace(options=options, prior=SimpleNamespace(is_learned=True)), "FAST"
    )
    progress.later_scan_count = later_scan_count
    with progress.show_bar(slice_count):
        for _ in range(64):
            progress.update(1)
    assert messages[0].startswith("Compiling")
    assert messages[1:] == [f"This run will take {text}" for text in expected_messages]
