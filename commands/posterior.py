"""`--mode=posterior`: samples every slice of every scan, and resumes an interrupted run.

Several hosts each sample their share of the slices, and the last to finish writes the results.
"""

import logging
from collections.abc import Iterable
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import FrozenConfigDict

from .. import devices
from ..ct_io.scans import LabelMapError, Scan, read_labels
from ..errors import UserError, describe_error, require
from ..regions import RegionRow
from ..report.window import parse_window
from ..storage import workdir
from ..storage.atomic import write_json
from ..storage.calibrations import StoredCalibration
from ..storage.manifest import Manifest, OutputConflictError
from ..storage.slice_store import SliceStore
from . import calibration_settings, labels, outputs, references
from .arguments import CommandArguments, compute_scan_seed
from .job import Job
from .plans import SamplingPlan, build_sampling_plan
from .progress import Progress
from .report_files import REPORT
from .scans import find_inputs, open_scan
from .scheduling import sample_slices

log = logging.getLogger(__name__)

_MODE, _SUMMARY, _SLICE_DIRECTORY = "posterior", "summary.json", ".slices"
_STARTED_MARKER = f"{_SLICE_DIRECTORY}/started"


@dataclass(frozen=True)
class PosteriorPlan(SamplingPlan):
    stored_calibration: StoredCalibration | None
    scans: list[Scan]
    label_files: dict[str, Path]
    reference_scans: dict[str, Scan]


def build_plan(config: FrozenConfigDict, arguments: CommandArguments) -> PosteriorPlan:
    arguments = replace(arguments, simulate=arguments.simulate or arguments.input is None)
    arguments.parse_slice_range()
    parse_window(arguments.window)
    if arguments.hosts > 1 and arguments.overwrite:
        raise UserError("With --hosts, one could --overwrite another's work. Give a new --workdir.")
    stored = StoredCalibration.load(arguments.calibration) if arguments.calibration else None
    if stored is not None:
        config, arguments = calibration_settings.adopt_settings(stored, config, arguments)
    scans = find_inputs(arguments)
    plan = build_sampling_plan(config, arguments, stored.prior_id if stored else "")
    label_files = labels.find_label_files(arguments, scans)
    return PosteriorPlan(
        **vars(plan),
        stored_calibration=stored,
        scans=scans,
        label_files=label_files,
        reference_scans=references.find_references(arguments, scans),
    )


def run(plan: PosteriorPlan) -> dict[str, Any]:
    """Returns the prior's name and the scan's metrics, or their mean over scans."""
    directory = plan.arguments.workdir
    log.info("Prior: %s. Running on %s.", plan.prior.name, devices.describe_devices())
    # A calibration holds only for the method that it was made with.
    progress = Progress(plan, "" if plan.stored_calibration else "--config=fast")
    if len(plan.scans) == 1:
        metrics = _process_scan(plan, plan.scans[0], 0, directory, progress)
    else:
        with _acquire_run_lock(directory, plan.arguments):
            metrics = _process_scans(plan, directory, progress)
    return {"prior": plan.prior.name} | metrics


def save_results(
    job: Job,
    slices: Iterable[tuple[dict[str, np.ndarray], dict[str, Any]]],
    region_rows: list[RegionRow],
    directory: Path,
) -> None:
    """Writes a validated job's outputs from the results of `Job.reduce_slice`."""
    job.validate_outputs()
    store = SliceStore(directory / _SLICE_DIRECTORY, job.slice_indices)
    with workdir.acquire_run_lock(directory):
        job, _ = _start_job(job, store, directory)
        for index, (images, summary) in zip(job.slice_indices, slices, strict=True):
            store.save(index, images, summary)
        _finish_job(job, store, directory, region_rows)


def _acquire_run_lock(directory: Path, arguments: CommandArguments) -> AbstractContextManager[None]:
    return workdir.acquire_run_lock(directory, arguments.host if arguments.hosts > 1 else None)


def _process_scans(plan: PosteriorPlan, directory: Path, progress: Progress) -> dict[str, Any]:
    """A scan that cannot be used does not stop the others."""
    with workdir.acquire_write_lock(directory):
        Manifest.load(directory, _MODE).start("several scans", [_SUMMARY], plan.arguments.overwrite)
    if plan.arguments.overwrite:
        _invalidate_results(directory / scan.name for scan in plan.scans)
    done, failed, has_conflict = {}, {}, False
    for scan_number, scan in enumerate(plan.scans, 1):
        log.info("Scan %s", scan.name)
        progress.later_scan_count = len(plan.scans) - scan_number
        scan_seed = compute_scan_seed(scan.name)
        try:
            done[scan.name] = _process_scan(plan, scan, scan_seed, directory / scan.name, progress)
        except LabelMapError:
            log.info("Left out: it is a label map.")
        except (UserError, MemoryError) as error:
            failed[scan.name] = describe_error(error)
            has_conflict |= isinstance(error, OutputConflictError)
            log.error("Not done: %s", failed[scan.name])
    with workdir.acquire_write_lock(directory):
        is_finished = all(
            Manifest.load(directory / name, _MODE).output_fingerprint for name in done
        )
        if is_finished and not (has_conflict and (directory / _SUMMARY).exists()):
            write_json(directory / _SUMMARY, {"done": list(done), "failed": list(failed)})
    if failed:
        reasons = " ".join(f"[{name}] {message}" for name, message in failed.items())
        error_type = OutputConflictError if has_conflict else UserError
        raise error_type(f"{len(done)} scans are done and {len(failed)} failed. {reasons}")
    return outputs.average_scalars(list(done.values()))


def _invalidate_results(directories: Iterable[Path]) -> None:
    """Lets an interrupted `--overwrite` run resume without that flag, and still redo each scan."""
    for directory in filter(workdir.is_initialized, directories):
        # A conflict is reported when that scan is processed.
        with suppress(OutputConflictError), workdir.acquire_run_lock(directory):
            replace(Manifest.load(directory, _MODE), fingerprint=None).save()


def _process_scan(
    plan: PosteriorPlan, scan: Scan, scan_seed: int, directory: Path, progress: Progress
) -> dict[str, Any]:
    """Returns the scan's metrics, or nothing while other hosts have slices left."""
    opened = open_scan(plan, scan)
    slice_indices = opened.select_slice_indices()
    label_file = plan.label_files.get(scan.name)
    label_map = None if label_file is None else read_labels(label_file, opened.volume)
    reference = plan.reference_scans[scan.name].read() if plan.reference_scans else None
    job = Job(
        opened,
        scan_seed,
        slice_indices,
        label_map,
        plan.stored_calibration,
        plan.arguments.dicom,
        reference,
    )
    job.validate()
    for caution in outputs.list_setting_cautions(job):
        log.warning("Caution: %s", caution)

    store = SliceStore(directory / _SLICE_DIRECTORY, slice_indices)
    with _acquire_run_lock(directory, plan.arguments):
        with workdir.acquire_write_lock(directory):
            job, manifest = _start_job(job, store, directory)
            is_complete = _is_complete(job, manifest)
        if is_complete:
            log.info("These results are there already.")
        else:
            _sample_slices(job, store, progress)
            with workdir.acquire_write_lock(directory):
                if not _finish_job(job, store, directory):
                    return {}
        log.info("Results are in %s. Open %s.", directory, directory / REPORT)
        return outputs.read_metrics(directory)


def _start_job(job: Job, store: SliceStore, directory: Path) -> tuple[Job, Manifest]:
    """Reserves the job's files. Derived DICOM of an earlier run stays part of its outputs."""
    manifest, arguments = Manifest.load(directory, _MODE), job.scan.plan.arguments
    names = [store.get_path(index).relative_to(directory).as_posix() for index in job.slice_indices]
    manifest.reject_unrecorded_files(outputs.list_file_names(job))
    manifest.start(job.compute_fingerprint(), [*names, _STARTED_MARKER], arguments.overwrite)
    if arguments.hosts > 1:  # From now on, a host with other settings is refused.
        store.directory.mkdir(exist_ok=True)
        (directory / _STARTED_MARKER).touch()
    dicom_names = [name for name in manifest.files if name.startswith(outputs.DICOM_DIRECTORY)]
    if any((directory / name).exists() for name in dicom_names):
        job = replace(job, writes_dicom=True)
    return job, manifest


def _is_complete(job: Job, manifest: Manifest) -> bool:
    is_current = manifest.output_fingerprint == job.compute_output_fingerprint()
    return is_current and manifest.are_intact(outputs.list_file_names(job))


def _list_assigned_indices(job: Job) -> list[int]:
    """Returns the slices that this host samples."""
    arguments = job.scan.plan.arguments
    return [i for i in job.slice_indices if (job.scan_seed + i) % arguments.hosts == arguments.host]


def _sample_slices(job: Job, store: SliceStore, progress: Progress) -> None:
    """Saves the missing slices of this host, while the workers sample the next."""
    assigned = _list_assigned_indices(job)
    done = store.list_intact_slices(assigned)
    if len(done) == len(assigned):
        return
    slices = sample_slices(job, assigned, job.reduce_slice, progress.update, done)
    with progress.show_bar(len(assigned), len(done)), closing(slices):
        for index, (images, summary) in slices:
            store.save(index, images, summary)


def _finish_job(
    job: Job, store: SliceStore, directory: Path, region_rows: list[RegionRow] | None = None
) -> bool:
    """Writes the outputs. Returns False if slices of other hosts are missing."""
    manifest = Manifest.load(directory, _MODE)
    if _is_complete(job, manifest):  # Another host has written them meanwhile.
        return True
    manifest.record_checksums([], output_fingerprint=None)
    # This host's slices have just been written or verified, and reading verifies them again.
    own = {index for index in _list_assigned_indices(job) if store.get_path(index).exists()}
    others = [index for index in job.slice_indices if index not in own]
    if missing_count := len(others) - len(store.list_intact_slices(others)):
        require(
            job.scan.plan.arguments.hosts > 1,
            f"{missing_count} files in {store.directory} were removed or damaged during the run. "
            "Run the command again.",
        )
        log.info("This host's slices are done. %d are left to the others.", missing_count)
        return False
    manifest.reserve(outputs.list_file_names(job))
    outputs.write_outputs(directory, job, store, region_rows)
    manifest.record_checksums(outputs.list_file_names(job), job.compute_output_fingerprint())
    return True
