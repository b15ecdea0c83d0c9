"""Distributes a scan's slices over the local devices and over worker threads.

With enough slices, each device samples its own. A worker thread runs a whole slice: noise
estimation, sampling and reduction. Otherwise the slices run in turn, each on all devices.
"""

import math
import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from contextlib import nullcontext
from dataclasses import fields, replace
from queue import SimpleQueue
from threading import Event

import jax

from .. import devices
from ..parallel import map_in_threads
from ..posterior.sample_slice import SliceResult
from .job import Job
from .scans import OpenedScan

_MAX_PENDING_VALUES = 2**29  # 2 GB of samples, over all workers.
_MIN_RELATIVE_UTILIZATION = 0.8  # Dividing by sample also idles the devices during host work.


def sample_slices[T](
    job: Job,
    slice_indices: Sequence[int],
    reduce_slice: Callable[[int, SliceResult], T],
    on_progress: Callable[[int], None],
    skipped_indices: Sequence[int] = (),
) -> Generator[tuple[int, T]]:
    """Yields each index with its reduced result, in order. Closing it stops the workers.

    Args:
        job: The scan and its settings.
        slice_indices: The slices of this process.
        reduce_slice: Maps an index and its result to what is kept. It must be thread-safe.
        on_progress: Receives the number of samples in each finished chunk, or 1 for each slice
            if no samples are drawn. It must be thread-safe.
        skipped_indices: Those that an earlier run has finished. They count in the choice of the
            schedule, so that a resumed run executes the same programs.
    """
    sample_count = job.scan.plan.options.sampler.num_samples
    pixel_count = math.prod(job.scan.observations.image_shape)
    worker_count = choose_worker_count(len(slice_indices), sample_count, pixel_count)
    pending_indices = sorted(set(slice_indices) - set(skipped_indices))
    is_compiled, is_stopped = Event(), Event()

    def report_progress(count: int) -> None:
        is_compiled.set()
        if is_stopped.is_set():
            raise CancelledError
        on_progress(count)

    def process_slice(scan: OpenedScan, index: int) -> tuple[int, T]:
        result = scan.sample(index, job.scan_seed, report_progress)
        if not sample_count:
            report_progress(1)
        return index, reduce_slice(index, result)

    if worker_count == 1:
        yield from (process_slice(job.scan, index) for index in pending_indices)
        return

    idle_workers = _build_workers(job.scan, worker_count)
    precision = jax.config.jax_default_matmul_precision  # JAX's contexts are thread-local.

    def run_worker(index: int) -> tuple[int, T]:
        if index != pending_indices[0]:
            is_compiled.wait()  # Other devices then load the programs from the compilation cache.
        if is_stopped.is_set():
            raise CancelledError
        device, scan = worker = idle_workers.get()
        binding = nullcontext() if device is None else devices.bind_device(device)
        try:
            with binding, jax.default_matmul_precision(precision):
                return process_slice(scan, index)
        finally:
            idle_workers.put(worker)

    def stop_workers() -> None:
        is_stopped.set()
        is_compiled.set()

    yield from map_in_threads(run_worker, pending_indices, worker_count, stop_workers)


def choose_worker_count(slice_count: int, sample_count: int, pixel_count: int) -> int:
    """Returns the number of slices to process concurrently. 1 divides each over all devices."""
    device_count, sample_count = devices.get_device_count(), max(sample_count, 1)

    def compute_utilization(count: int) -> float:
        return count / device_count / math.ceil(count / device_count)

    relative_utilization = compute_utilization(slice_count or 1) / compute_utilization(sample_count)
    max_count = _MAX_PENDING_VALUES // (sample_count * pixel_count) - 1
    if relative_utilization < _MIN_RELATIVE_UTILIZATION or max_count < device_count:
        return 1
    # With spare cores, a device's second worker does its host work while the first samples.
    has_spare_cores = (os.process_cpu_count() or 1) > device_count and max_count >= 2 * device_count
    return max(min(device_count * (2 if has_spare_cores else 1), slice_count), 1)


def _build_workers(
    scan: OpenedScan, worker_count: int
) -> SimpleQueue[tuple[jax.Device | None, OpenedScan]]:
    """Returns each worker's device, or None for the only one, and a scan with its weights there."""
    workers: list[tuple[jax.Device | None, OpenedScan]] = [(None, scan)]
    if devices.get_device_count() > 1:
        workers = [(d, _copy_prior(scan, d)) for d in devices.get_devices()[:worker_count]]
    queue: SimpleQueue[tuple[jax.Device | None, OpenedScan]] = SimpleQueue()
    for index in range(worker_count):
        queue.put(workers[index % len(workers)])
    return queue


def _copy_prior(scan: OpenedScan, device: jax.Device) -> OpenedScan:
    prior = scan.plan.prior
    values = {field.name: getattr(prior, field.name) for field in fields(prior)}
    prior = replace(prior, **devices.copy_arrays(values, device))
    return replace(scan, plan=replace(scan.plan, prior=prior))
