"""sweep.html: the table of all runs, and a plot of each metric against the swept values."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from .rendering import render_template
from .sweep_ranking import SweepRun, describe_goal, find_best_runs, parse_numbers, sort_runs

_MAX_LEGEND_ENTRIES, _MAX_TICKS = 10, 8
_MIN_LOG_AXIS_RATIO = 8


def write_sweep_page(path: Path, title: str, keys: Sequence[str], runs: Sequence[SweepRun]) -> None:
    """`keys` are the swept config keys."""
    runs = sort_runs(runs, keys)
    columns = list(dict.fromkeys(name for run in runs for name in run.cells))
    metrics = [c for c in columns if any(isinstance(run.cells.get(c), float) for run in runs)]
    shared = _find_shared_cells(runs, [c for c in columns if c not in (*keys, *metrics, "status")])
    render_template(
        "sweep.html",
        path,
        title=title.strip() or "Sweep",
        keys=keys,
        runs=runs,
        shared=shared,
        columns=[column for column in columns if column not in shared],
        format_cell=_format_cell,
        goals={metric: describe_goal(metric, runs) for metric in metrics},
        best={metric: find_best_runs(metric, runs) for metric in metrics},
        cautions=list(dict.fromkeys(caution for run in runs for caution in run.cautions)),
        plots={metric: _render_plot(metric, keys, runs) for metric in metrics},
    )


def build_plot(metric: str, keys: Sequence[str], runs: Sequence[SweepRun]) -> Figure:
    """The first key is the x axis, and each combination of the others a line. `runs` are sorted."""
    ticks = list(dict.fromkeys(run.cells[keys[0]] for run in runs))
    numbers = parse_numbers(ticks)
    x_values = dict(zip(ticks, numbers or range(len(ticks)), strict=True))
    points = [(x_values[run.cells[keys[0]]], run.cells.get(metric)) for run in runs]
    lines: dict[str, list[tuple[float, Any]]] = {}
    for run, point in zip(runs, points, strict=True):
        if point[1] is not None:
            lines.setdefault(", ".join(run.cells[key] for key in keys[1:]), []).append(point)

    figure = Figure(figsize=(4.6, 3.2), layout="constrained")
    axes = figure.subplots()
    for label, line in lines.items():
        axes.plot(*zip(*line, strict=True), "o-", label=_escape_mathtext(label))
    if best := [points[index] for index in find_best_runs(metric, runs)]:
        axes.plot(*zip(*best, strict=True), "o", markersize=13, fillstyle="none", color="#14733a")
    for target in {run.get_target(metric) for run in runs}:
        if target is not None:
            axes.axhline(target, color="#5b6675", linestyle="--", linewidth=1)
    if numbers and 0 < _MIN_LOG_AXIS_RATIO * numbers[0] <= numbers[-1]:
        axes.set_xscale("log")
    if not numbers or len(ticks) <= _MAX_TICKS:
        axes.set_xticks(list(x_values.values()), map(_escape_mathtext, ticks))
        axes.minorticks_off()
    axes.set(title=metric, xlabel=keys[0])
    axes.grid(alpha=0.3)
    if 1 < len(lines) <= _MAX_LEGEND_ENTRIES:
        axes.legend(title=", ".join(key.rpartition(".")[2] for key in keys[1:]), fontsize="small")
    return figure


def _find_shared_cells(runs: Sequence[SweepRun], columns: Sequence[str]) -> dict[str, str]:
    """Returns the text of those `columns` that are equal in all runs that have them."""
    texts = {c: {_format_cell(run.cells[c]) for run in runs if c in run.cells} for c in columns}
    return {column: values.pop() for column, values in texts.items() if len(values) == 1}


def _render_plot(metric: str, keys: Sequence[str], runs: Sequence[SweepRun]) -> str:
    """Returns a PNG in base64."""
    build_plot(metric, keys, runs).savefig(png := io.BytesIO(), format="png", dpi=130)
    return base64.b64encode(png.getvalue()).decode()


def _format_cell(value: Any) -> str:
    if value is None:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _escape_mathtext(text: str) -> str:
    return text.replace("$", r"\$")
