"""The runs of a sweep: their order, and the best of them by each metric."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_HIGHEST_IS_BEST = ("psnr_mean", "ssim_mean")
_LOWEST_IS_BEST = ("error_hu", "bias", "std_error", "bits_per_dim", "length_hu")
_RATIOS = ("std_over_error", "std_ratio", "residual")


@dataclass(frozen=True)
class SweepRun:
    """One row of a sweep.

    Attributes:
        cells: The swept keys' values as text, the status, and the run's metrics.
        link: The path of the run's report or directory, relative to the sweep's page.
        nominal_coverage: The ideal value of the metric `coverage`.
    """

    cells: Mapping[str, Any]
    link: str | None = None
    cautions: Sequence[str] = ()
    nominal_coverage: float | None = None

    def get_target(self, metric: str) -> float | None:
        if metric == "coverage":
            return self.nominal_coverage
        return 1.0 if metric in _RATIOS else None


def parse_numbers(texts: Sequence[str]) -> list[float] | None:
    """Returns None unless every text is a finite number."""
    try:
        numbers = [float(text) for text in texts]
    except ValueError:
        return None
    return numbers if all(map(math.isfinite, numbers)) else None


def sort_runs(runs: Sequence[SweepRun], keys: Sequence[str]) -> list[SweepRun]:
    """Sorts by each key in turn: by value if it is numeric, and else in typed order."""
    ranks = {}
    for key in keys:
        texts = list(dict.fromkeys(run.cells[key] for run in runs))
        ranks[key] = dict(zip(texts, parse_numbers(texts) or range(len(texts)), strict=True))
    return sorted(runs, key=lambda run: [ranks[key][run.cells[key]] for key in keys])


def describe_goal(metric: str, runs: Sequence[SweepRun]) -> str:
    """Returns what makes a value of `metric` the best, or "" if no value is better than another."""
    if metric in _HIGHEST_IS_BEST:
        return "highest"
    if metric in _LOWEST_IS_BEST or "loss" in metric.split("_"):
        return "lowest"
    targets = {f"{target:g}" for run in runs if (target := run.get_target(metric)) is not None}
    if not targets:
        return ""
    return f"nearest {targets.pop() if len(targets) == 1 else 'its nominal level'}"


def find_best_runs(metric: str, runs: Sequence[SweepRun]) -> list[int]:
    """Returns the indices of the runs that tie for the best value, unless all of them do."""
    goal, costs = describe_goal(metric, runs), {}
    for index, run in enumerate(runs):
        value, target = run.cells.get(metric), run.get_target(metric)
        if goal and isinstance(value, float) and math.isfinite(value):
            signed_value = -value if goal == "highest" else value
            costs[index] = signed_value if target is None else abs(value - target)
    min_cost = min(costs.values(), default=0)
    best = [index for index, cost in costs.items() if cost == min_cost]
    return best if len(best) < len(costs) else []
