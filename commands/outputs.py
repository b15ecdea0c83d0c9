"""The files of a finished scan: maps, figure, report, metrics and settings."""

import json
import logging
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from .. import metrics
from ..ct_io import measurements
from ..ct_io.nifti import write_map
from ..low_dose.scores import average_noise_power, measure_dose_fraction
from ..parallel import get_thread_count, run_in_background
from ..posterior.linear import LinearModel
from ..regions import RegionRow
from ..report import statements
from ..storage.atomic import write_json
from ..storage.slice_store import SliceStore
from ..storage.tables import write_csv
from .job import MEASUREMENT_DATA, Job
from .region_rows import compute_region_rows
from .report_files import FIGURE, REPORT, SPECTRA, write_report_files

log = logging.getLogger(__name__)

METRICS = "metrics.json"
DICOM_DIRECTORY = "dicom"
_REGIONS, _CONFIG, _NOISY_IMAGE = "regions.csv", "config.json", "noisy.nii.gz"
_CONFIG_SECTIONS = ("model", "seed", "measurement", "sampling", "uncertainty")
_MAX_MAP_VALUES = 2**28  # 1 GB, over all threads.

type _Summaries = list[dict[str, Any]]
"""For each slice, the summary from `Job.reduce_slice`."""


def list_file_names(job: Job) -> list[str]:
    """Returns the relative path of every file that `write_outputs` writes."""
    names = [f"{name}.nii.gz" for name in job.list_volume_names()]
    if job.is_simulated:
        is_linear = isinstance(job.scan.model, LinearModel)
        names.append(measurements.FILE_NAME if is_linear else _NOISY_IMAGE)
    if job.labels is not None:
        names.append(_REGIONS)
    if job.writes_dicom:
        names += [
            f"{DICOM_DIRECTORY}/{name}/{instance_number:05}.dcm"
            for name in job.list_map_names()
            for instance_number in range(1, len(job.slice_indices) + 1)
        ]
    return [*names, FIGURE, REPORT, _CONFIG, METRICS]


def write_outputs(
    directory: Path, job: Job, store: SliceStore, region_rows: list[RegionRow] | None = None
) -> None:
    """Writes every file. metrics.json comes last, so it marks a finished run.

    `region_rows` are computed from `store` unless the caller has them.
    """

    def write_volume(name: str) -> None:
        (directory / name).parent.mkdir(exist_ok=True)
        write_map(directory / f"{name}.nii.gz", store.stack(name), job.slab)

    # Each thread holds one map in memory. Much of the report is written by one thread.
    thread_count = min(get_thread_count(), max(_MAX_MAP_VALUES // job.slab.hu.size, 1))
    with run_in_background(write_volume, job.list_volume_names(), thread_count):
        contents = _write_summaries(directory, job, store, region_rows)
    _write_measurement(directory, job, store)
    if job.writes_dicom:
        _write_dicom(directory, job, store)
    write_json(directory / METRICS, contents)


def _write_summaries(
    directory: Path, job: Job, store: SliceStore, region_rows: list[RegionRow] | None
) -> dict[str, Any]:
    """Writes the regions, the report and the settings. Returns the contents of metrics.json."""
    plan, stored, summaries = job.scan.plan, job.stored_calibration, store.read_notes()
    scan_metrics = aggregate_metrics(summaries)
    headlines = statements.format_headlines(scan_metrics)
    findings = _list_findings(job, summaries, scan_metrics)
    for label, text in [*headlines.items(), *(("Caution", finding) for finding in findings)]:
        log.info("%s: %s", label, text)
    cautions, region_tables = list_setting_cautions(job) + findings, []
    if job.labels is not None:
        rows = compute_region_rows(job, store, summaries) if region_rows is None else region_rows
        write_csv(directory / _REGIONS, [row._asdict() for row in rows], RegionRow._fields)
        region_tables = statements.build_region_tables(rows)
    write_report_files(directory, job, store, summaries, scan_metrics, cautions, region_tables)
    config = plan.config.to_dict()
    settings = {section: config[section] for section in _CONFIG_SECTIONS}
    write_json(directory / _CONFIG, {"prior": plan.prior.name} | settings)

    header = {"prior": plan.prior.name, "simulated": job.is_simulated, "cautions": cautions}
    if stored is not None:
        header["guarantees"] = statements.describe_guarantees(stored)
    if not job.slab.evenly_spaced:
        header["slice_positions_mm"] = job.slab.slice_positions_mm.tolist()
    per_slice = [
        {"slice": index} | s["diagnostics"] | s["prediction"] | aggregate_metrics([s])
        for index, s in zip(job.slice_indices, summaries, strict=True)
    ]
    return header | scan_metrics | {"per_slice": per_slice}


def list_cautions(job: Job, summaries: _Summaries, scan_metrics: dict[str, Any]) -> list[str]:
    """Returns what a reader of the maps must know. `scan_metrics` is from `aggregate_metrics`."""
    return list_setting_cautions(job) + _list_findings(job, summaries, scan_metrics)


def list_setting_cautions(job: Job) -> list[str]:
    plan = job.scan.plan
    return statements.list_setting_cautions(plan.prior, plan.options, job.scan.volume)


def _list_findings(job: Job, summaries: _Summaries, scan_metrics: dict[str, Any]) -> list[str]:
    """Returns the cautions that follow from the results."""
    findings = statements.list_diagnostic_cautions([s["diagnostics"] for s in summaries])
    if spectra := scan_metrics.get(SPECTRA):
        assumed_fraction = job.scan.plan.options.measurement.dose_fraction
        findings += statements.list_dose_cautions(assumed_fraction, measure_dose_fraction(spectra))
    if (stored := job.stored_calibration) is not None:
        findings += statements.list_calibration_cautions(
            stored, [s["prediction"] for s in summaries]
        )
    return findings


def read_metrics(directory: Path) -> dict[str, float]:
    return average_scalars([json.loads((directory / METRICS).read_bytes())])


def average_scalars(rows: list[dict[str, Any]]) -> dict[str, float]:
    """Returns the mean of each float, over the rows that have it."""
    names = dict.fromkeys(name for row in rows for name in row if isinstance(row[name], float))
    return {n: float(np.mean([row[n] for row in rows if row.get(n) is not None])) for n in names}


def aggregate_metrics(summaries: _Summaries) -> dict[str, Any]:
    averages: dict[str, Any] = average_scalars(
        [s["diagnostics"] | s["prediction"] for s in summaries]
    )
    if "statistics" not in summaries[0]:
        return averages
    if spectra := average_noise_power([s.get("noise_power") for s in summaries]):
        averages[SPECTRA] = spectra
    return averages | metrics.aggregate_metrics([s["statistics"] for s in summaries])


def _write_measurement(directory: Path, job: Job, store: SliceStore) -> None:
    """Writes the data that a simulation has measured."""
    if job.is_simulated and isinstance(model := job.scan.model, LinearModel):
        path = directory / measurements.FILE_NAME
        measurements.write(path, model.fields, store.stack(MEASUREMENT_DATA), job.slab.geometry)
    elif job.is_simulated:
        write_map(directory / _NOISY_IMAGE, store.stack("input"), job.slab)


def _write_dicom(directory: Path, job: Job, store: SliceStore) -> None:
    """Writes each series to a staging directory first, so that no partial file takes its name."""
    from ..ct_io.derived_dicom import write_series

    staging_directory = store.directory / DICOM_DIRECTORY
    try:
        for name in job.list_map_names():
            write_series(staging_directory / name, name, store.stack(name), job.slab)
            series_directory = directory / DICOM_DIRECTORY / name
            series_directory.mkdir(parents=True, exist_ok=True)
            for path in list((staging_directory / name).iterdir()):
                shutil.move(path, series_directory / path.name)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
