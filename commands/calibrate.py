"""`--mode=calibrate`: samples the posteriors of held-out patients, and fits the guarantees."""

import logging
import shlex
from collections.abc import Callable, Iterator, Set
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import FrozenConfigDict
from tqdm.auto import tqdm

from .. import devices
from ..calibration import fit, records, validation
from ..calibration.records import Record
from ..calibration.request import Request, require_enough
from ..ct_io.scans import LabelMapError, find_scans, read_labels
from ..ct_io.volume import Volume
from ..errors import UserError, require
from ..metrics import compute_body_mask
from ..models.prior import Prior
from ..posterior.sample_slice import SliceResult
from ..report import statements
from ..storage import archive, calibrations, workdir
from ..storage.atomic import write_json
from ..storage.calibrations import Conditions, StoredCalibration
from ..storage.fingerprints import compute_fingerprint
from ..storage.hashes import compute_slice_hash
from ..storage.manifest import Manifest
from . import calibrated, calibration_settings, labels, priors, references
from .arguments import CommandArguments, compute_scan_seed
from .job import Job
from .plans import SamplingPlan, build_sampling_plan
from .progress import Progress
from .scans import open_volume
from .scheduling import sample_slices

log = logging.getLogger(__name__)

_RECORDS, _METRICS = "records", "calibration.json"


class CalibrationCase(NamedTuple):
    """One scan. The readers of its reference and labels, if it has them, take its volume."""

    name: str
    patient: str
    read: Callable[[], Volume]
    read_reference: Callable[[Volume], Volume] | None
    read_labels: Callable[[Volume], np.ndarray] | None


@dataclass(frozen=True)
class CalibrationPlan(SamplingPlan):
    request: Request
    cases: list[CalibrationCase]


class Cohort(NamedTuple):
    """The usable cases, each with the record key of every selected slice, by slice index.

    A key is a fingerprint of all that the record depends on.
    """

    record_keys: list[tuple[CalibrationCase, dict[int, str]]]
    conditions: Conditions
    measured_as: str

    def group_by_patient(self) -> list[list[str]]:
        patients: dict[str, list[str]] = {}
        for case, keys in self.record_keys:
            patients.setdefault(case.patient, []).extend(keys.values())
        return list(patients.values())


def build_plan(config: FrozenConfigDict, arguments: CommandArguments) -> CalibrationPlan:
    require(
        arguments.input is not None,
        "Calibration needs --input: a directory of clean scans, held out of training.",
    )
    arguments.parse_slice_range()
    return build_case_plan(config, arguments, find_cases(arguments))


def find_cases(arguments: CommandArguments) -> list[CalibrationCase]:
    require(
        arguments.labels is None or not arguments.labels.is_file(),
        "For calibration, --labels names a directory of maps named like the scans.",
    )
    scans = find_scans(arguments.input_path, arguments.series, every_series=True)
    label_files = labels.find_label_files(arguments, scans)
    reference_scans = references.find_references(arguments, scans)
    return [
        CalibrationCase(
            scan.name,
            scan.patient,
            scan.read,
            (lambda _, scan=scan: reference_scans[scan.name].read()) if reference_scans else None,  # type: ignore[misc]
            partial(read_labels, label_files[scan.name]) if scan.name in label_files else None,
        )
        for scan in scans
    ]


def build_case_plan(
    config: FrozenConfigDict,
    arguments: CommandArguments,
    cases: list[CalibrationCase],
    prior: Prior | None = None,
) -> CalibrationPlan:
    """Cases without references are clean, and their measurement is simulated."""
    arguments = replace(arguments, simulate=cases[0].read_reference is None)
    request = Request(seed=config.seed, **config.calibration)
    require_enough(request, len({case.patient for case in cases}), config.sampling.num_samples)
    plan = build_sampling_plan(config, arguments, prior=prior)
    return CalibrationPlan(**vars(plan), request=request, cases=cases)


def run(plan: CalibrationPlan) -> dict[str, Any]:
    cohort, directory = collect_records(plan), plan.arguments.workdir
    load = partial(load_record, plan)
    with workdir.acquire_run_lock(directory):
        stored = fit_calibration(plan, cohort, load)
        if (directory / calibrations.FILE_NAME).exists():
            log.info("Replacing the calibration here. Its command restores it from the records.")
        stored.save(directory)
        calibration, guarantees = stored.calibration, statements.describe_guarantees(stored)
        validated = validation.validate(calibration, cohort.group_by_patient(), load)
        by_tissue = {tissue: values._asdict() for tissue, values in validated.items()}
        metrics = {"patients": calibration.n, "margin": calibration.margin.value} | by_tissue[
            "body"
        ]
        details = {
            "by_tissue": by_tissue,
            "conditions": cohort.conditions,
            "guarantees": guarantees,
        }
        write_json(directory / _METRICS, metrics | details)
    for sentence in guarantees.values():
        log.info("%s", sentence)
    flags = _format_flags(plan.arguments)
    log.info("Intervals average %.0f HU. Use them with %s", metrics["length_hu"], flags)
    return {"prior": plan.prior.name} | metrics


def collect_records(plan: CalibrationPlan) -> Cohort:
    """Validates every scan, then samples and saves the records that are missing."""
    arguments = plan.arguments
    log.info("Prior: %s. Running on %s.", plan.prior.name, devices.describe_devices())
    cohort = read_cohort(plan)
    paths = {key: _get_record_path(plan, key) for keys in cohort.group_by_patient() for key in keys}
    with workdir.acquire_run_lock(arguments.workdir):
        names = [calibrations.FILE_NAME, _METRICS]
        if arguments.record_cache is None:
            names += [f"{_RECORDS}/{path.name}" for path in paths.values()]
        fingerprint = compute_fingerprint(cohort.conditions, plan.options.seed)
        Manifest.load(arguments.workdir, "calibrate").start(fingerprint, names, arguments.overwrite)
        reusable = {
            key
            for key, path in paths.items()
            if (path in arguments.sampled_records or not arguments.overwrite)
            and archive.is_intact(path)
        }
        for key, record in sample_records(plan, cohort, reusable):
            paths[key].parent.mkdir(exist_ok=True)
            archive.save(paths[key], record._asdict())
            arguments.sampled_records.add(paths[key])
    return cohort


def load_record(plan: CalibrationPlan, key: str) -> Record:
    return Record(**archive.load(_get_record_path(plan, key), "Run the same command again.")[0])


def read_cohort(plan: CalibrationPlan) -> Cohort:
    """Reads and validates every case, before any is sampled."""
    record_keys, conditions, measured_as = [], dict[str, Any](), ""
    case_by_slice_hash: dict[str, CalibrationCase] = {}
    for case in tqdm(plan.cases, "Reading", unit="scan", disable=None):
        try:
            job = _open_case(plan, case)
            job.validate()
            model = job.scan.model
            derived = calibrations.derive_conditions(plan.prior, model, plan.options.sampler)
            conditions = conditions or derived
            require(
                conditions == derived,
                "Its size differs from the others', so it needs another operator.",
            )
            records.require_labels(job.labels is not None or plan.request.grouping != "labels")
            slice_indices = _select_slices(job, case, case_by_slice_hash)
        except LabelMapError:
            log.info("Leaving out %s: it is a label map.", case.name)
            continue
        except UserError as error:
            raise UserError(f"Cannot calibrate on {case.name}: {error}") from error
        seed = (plan.options.seed, job.scan_seed)
        # A real slice's noise estimate may come from any slice of its scan.
        measured = None if job.is_simulated else job.scan.observations
        shared = compute_fingerprint(plan.prior, model, plan.options.sampler, seed, measured)
        keys = {i: compute_fingerprint(shared, i, job.get_ground_truth(i)) for i in slice_indices}
        if keys:
            record_keys.append((case, keys))
        description = statements.describe_measurement(model, job.is_simulated)
        measured_as = ". ".join(map(": ".join, description.items()))
    cohort = Cohort(record_keys, conditions, measured_as)
    require_enough(plan.request, len(cohort.group_by_patient()), plan.options.sampler.num_samples)
    return cohort


def sample_records(
    plan: CalibrationPlan, cohort: Cohort, reusable: Set[str]
) -> Iterator[tuple[str, Record]]:
    """Yields the key and the record of each slice whose key is not `reusable`."""

    def compute_record(job: Job, index: int, result: SliceResult) -> Record:
        truth, valid, slice_labels = job.get_ground_truth(index)
        assert truth is not None
        return calibrated.compute_record(
            plan.prior, result.samples, truth, valid, slice_labels, plan.options.seed
        )

    progress = Progress(plan)
    with progress.show_bar(sum(len(keys) for _, keys in cohort.record_keys), len(reusable)):
        for case, keys in cohort.record_keys:
            done = [index for index, key in keys.items() if key in reusable]
            if len(done) == len(keys):
                continue
            job = _open_case(plan, case)
            results = sample_slices(
                job, list(keys), partial(compute_record, job), progress.update, done
            )
            with closing(results):
                yield from ((keys[index], record) for index, record in results)


def fit_calibration(
    plan: CalibrationPlan, cohort: Cohort, load: Callable[[str], Record]
) -> StoredCalibration:
    """`load` returns the record of a key."""
    calibration = fit.calibrate(cohort.group_by_patient(), plan.request, load)
    settings = calibration_settings.collect_settings(plan)
    return StoredCalibration(calibration, cohort.conditions, cohort.measured_as, settings)


def _get_record_path(plan: CalibrationPlan, key: str) -> Path:
    return (plan.arguments.record_cache or plan.arguments.workdir) / _RECORDS / f"{key}.npz"


def _format_flags(arguments: CommandArguments) -> str:
    """Returns the flags that apply the calibration. It stores no path, so they repeat its files."""
    paths = {"calibration": arguments.workdir} | arguments.list_paths()
    if checkpoint := priors.find_checkpoint(arguments):
        paths["checkpoint"] = checkpoint
    flags = (flag for flag in paths if flag not in ("labels", "reference"))
    return shlex.join(f"--{flag}={paths[flag]}" for flag in flags)


def _open_case(plan: CalibrationPlan, case: CalibrationCase) -> Job:
    scan = open_volume(plan, case.read())
    return Job(
        scan,
        compute_scan_seed(case.name),
        scan.select_slice_indices(),
        labels=None if case.read_labels is None else case.read_labels(scan.volume),
        reference=None if case.read_reference is None else case.read_reference(scan.volume),
    )


def _select_slices(
    job: Job, case: CalibrationCase, case_by_slice_hash: dict[str, CalibrationCase]
) -> list[int]:
    """Returns the selected slices that hold tissue.

    Raises:
        UserError: If any true slice trained the prior, or also belongs to another patient.
    """
    images = (job.reference or job.scan.volume).hu
    tissue_indices = [index for index, hu in enumerate(images) if compute_body_mask(hu).any()]
    for slice_hash in (compute_slice_hash(images[index]) for index in tissue_indices):
        require(
            slice_hash not in job.scan.plan.prior.metadata.slice_hashes,
            "The prior was trained on a slice of it. Use held-out patients only.",
        )
        owner = case_by_slice_hash.setdefault(slice_hash, case)
        require(
            owner.patient == case.patient,
            f"It shares a slice with {owner.name}. Keep one of the two.",
        )
    return [index for index in tissue_indices if index in job.slice_indices]
