"""report.html and figure.png, from the stored slices of a finished scan."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import metrics
from ..ct_io.volume import Volume
from ..report import statements
from ..report.table import Table
from ..report.window import parse_window
from ..storage.slice_store import SliceStore
from .job import Job

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPORT, FIGURE = "report.html", "figure.png"

SPECTRA = "noise_power_spectra"
"""The key of the scan's mean noise power spectra in its metrics."""


def write_report_files(
    directory: Path,
    job: Job,
    store: SliceStore,
    summaries: list[dict[str, Any]],
    scan_metrics: dict[str, Any],
    cautions: list[str],
    region_tables: list[Table],
) -> None:
    from ..report import figure, page  # matplotlib takes a second to import.

    plan, stored, indices = job.scan.plan, job.stored_calibration, job.slice_indices
    slab, (row_mm, column_mm) = job.slab, job.slab.spacing_mm
    diagnostics = [summary["diagnostics"] for summary in summaries]
    tables = region_tables + statements.build_noise_tables(
        indices, diagnostics, (row_mm + column_mm) / 2
    )
    if spectra := scan_metrics.get(SPECTRA):
        tables.append(statements.build_spectrum_table(spectra))
    if stored is not None:
        tables += statements.build_calibration_tables(indices, [s["prediction"] for s in summaries])
    statistics = [summary["statistics"] for summary in summaries if "statistics" in summary]
    figure.save_figure(
        directory / FIGURE, build_slice_figure(job, store, len(store) // 2, cautions)
    )
    report = page.Report(
        plan.arguments.title,
        store,
        indices,
        row_mm / column_mm,
        statements.describe_run(plan.prior, job.scan.model, plan.options),
        statements.format_headlines(scan_metrics),
        metrics.compute_coverage_curve(statistics) if statistics else [],
        list(statements.describe_guarantees(stored).values()) if stored else [],
        cautions,
        tables=[table for table in tables if table.rows],
        targets=_format_targets(job),
        window=parse_window(plan.arguments.window),
        sample_count=plan.options.sampler.num_samples,
        input_noise=[s["input_noise"] for s in summaries if "input_noise" in s],
        padding=slab.padding,
        column_mm=column_mm if slab.has_known_spacing else None,
        slice_positions_mm=_compute_slice_positions(slab),
        is_oriented=_has_orientation(slab),
    )
    page.write_page(directory / REPORT, report)


def build_slice_figure(
    job: Job,
    slices: Sequence[Mapping[str, np.ndarray]],
    position: int,
    cautions: Sequence[str],
    window: str | Sequence[float] | None = None,
) -> Figure:
    """Returns the figure of `slices[position]`, the images from `Job.reduce_slice`.

    `window` is a preset's name, "LEVEL,WIDTH" or a pair of numbers. None takes the job's.
    """
    from ..report import figure

    arguments, (row_mm, column_mm) = job.scan.plan.arguments, job.slab.spacing_mm
    return figure.build_figure(
        slices[position],
        arguments.title,
        row_mm / column_mm,
        slice_number=job.slice_indices[position],
        cautions=cautions,
        window=parse_window(arguments.window if window is None else window),
    )


def _format_targets(job: Job) -> dict[str, str]:
    """Returns the ideal values of the headline figures, in their format and under their labels."""
    levels, stored = job.scan.plan.options.quantile_levels, job.stored_calibration
    exact = {"residual": 1, "std_over_error": 1, "coverage": np.ptp(levels) if levels else None}
    minima = {"calibrated_coverage": stored and 1 - stored.calibration.request.risk}
    return statements.format_headlines(exact) | {
        label: f"at least {text} on average"
        for label, text in statements.format_headlines(minima).items()
    }


def _compute_slice_positions(volume: Volume) -> list[float]:
    """Returns each slice's distance in mm from the first, along the slices' normal."""
    normal = np.cross(*volume.geometry.steps[1:])
    offsets = volume.slice_positions_mm - volume.slice_positions_mm[0]
    return np.abs(offsets @ normal / np.linalg.norm(normal)).round(4).tolist()


def _has_orientation(volume: Volume) -> bool:
    """Returns whether a header states the patient's directions, which an array does not."""
    space = volume.geometry.nifti_space
    if space is None:
        return volume.is_dicom
    has_transform = bool(space.header["qform_code"] or space.header["sform_code"])
    return has_transform and volume.has_known_spacing
