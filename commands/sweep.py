"""`--sweep`: one run of a mode for every combination of some config values."""

import itertools
import json
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from ml_collections import FrozenConfigDict

from ..configs import loader
from ..configs.validation import NOISE_LEVEL_KEYS
from ..errors import UserError, describe_error
from ..report.sweep_ranking import SweepRun
from ..storage import workdir
from ..storage.atomic import write_json
from ..storage.hashes import compute_digest
from ..storage.manifest import Manifest, OutputConflictError
from ..storage.tables import write_csv
from . import usage
from .arguments import TRAINING_MODES, CommandArguments

log = logging.getLogger(__name__)

MAX_RUNS = 1000
_TABLE, _PAGE, _OUTCOME = "sweep.csv", "sweep.html", ".outcome.json"


@dataclass(frozen=True)
class Sweep:
    """`runs` holds each run's values by key, as typed. The last key changes fastest."""

    config: str
    overrides: Mapping[str, str]
    runs: list[dict[str, str]]
    index: int | None

    @classmethod
    def parse(
        cls, config: str, overrides: Mapping[str, str], axes: Sequence[str], index: int | None
    ) -> Sweep:
        values: dict[str, list[str]] = {}
        for axis in axes:
            key, _, text = axis.removeprefix("config.").partition("=")
            items = [item.strip() for item in re.findall(r"\s*[(\[][^)\]]*[)\]]|[^,]+", text)]
            if not items or len(set(items)) < len(items):
                raise UserError(f"--sweep={axis} must read KEY=A,B, with different values.")
            if key in values or key in overrides:
                raise UserError(f"{key} is given twice. Put all its values in one --sweep.")
            values[key] = items
        runs = list(itertools.islice(itertools.product(*values.values()), MAX_RUNS + 1))
        if len(runs) > MAX_RUNS:
            raise UserError(f"The sweep has more than the limit of {MAX_RUNS} runs. Split it.")
        if index is not None and not (axes and 0 <= index < len(runs)):
            raise UserError(f"--sweep_index needs --sweep, and one of 0 to {len(runs) - 1}.")
        sweep = cls(config, overrides, [dict(zip(values, run, strict=True)) for run in runs], index)
        sweep.load_configs()
        return sweep

    def load_configs(self) -> list[FrozenConfigDict]:
        return [self._load_config(run) for run in self.runs]

    def execute(self, mode: str, command: ModuleType, arguments: CommandArguments) -> None:
        """Validates every run, then executes them. Each mode reuses its own finished results.

        A run that is refused its output directory stops the sweep, and the table stays as it is.
        """
        directory, failed_names = arguments.workdir, []
        self._validate_runs(mode, command, arguments)
        fingerprint = self._compute_fingerprint(mode, arguments)
        with workdir.acquire_write_lock(directory):
            Manifest.load(directory, "sweep").start(
                fingerprint, (_TABLE, _PAGE), arguments.overwrite
            )
        for run in self.runs if self.index is None else [self.runs[self.index]]:
            name = _get_run_name(run)
            log.info("Run %s", name)
            run_arguments = _derive_arguments(run, mode, arguments)
            outcome = _execute_run(command, self._load_config(run), run_arguments)
            path = directory / name / _OUTCOME
            if outcome["status"] == "failed":
                failed_names.append(name)
                if not arguments.overwrite and _read_outcome(path, fingerprint)["status"] == "done":
                    continue  # The earlier results are still there.
            path.parent.mkdir(exist_ok=True)
            write_json(path, {fingerprint: outcome})
        with workdir.acquire_write_lock(directory):
            self._write_summary(mode, directory, arguments.title, fingerprint)
        log.info("The sweep's results are in %s and %s.", directory / _TABLE, directory / _PAGE)
        if failed_names:
            raise UserError(
                f"{len(failed_names)} runs failed, as said above: {', '.join(failed_names)}."
            )

    def _load_config(self, run: dict[str, str]) -> FrozenConfigDict:
        return loader.load_config(self.config, {**self.overrides, **run})

    def _validate_runs(self, mode: str, command: ModuleType, arguments: CommandArguments) -> None:
        from .plans import Plan

        plans = []
        for run in self.runs:
            run_arguments = _derive_arguments(run, mode, arguments)
            try:
                plan = command.build_plan(self._load_config(run), run_arguments)
            except UserError as error:
                raise UserError(f"In the run {_get_run_name(run)}: {error}") from error
            plans.append(Plan(plan.config, plan.arguments))  # Releases the run's prior.
        usage.reject_unused_settings(mode, plans, arguments.overridden.union(self.runs[0]))

    def _compute_fingerprint(self, mode: str, arguments: CommandArguments) -> str:
        """Covers what the rows share. Each run's own fingerprint covers the files' contents."""
        paths = arguments.list_paths()
        if arguments.input is not None:
            paths["input"] = arguments.input_path
        resolved_paths = {flag: str(path.resolve()) for flag, path in paths.items()}
        selection = (arguments.simulate, arguments.slices, arguments.series)
        keys = list(self.runs[0])
        return compute_digest(mode, self.config, self.overrides, keys, resolved_paths, selection)

    def _write_summary(self, mode: str, directory: Path, title: str, fingerprint: str) -> None:
        from ..report import sweep_page  # matplotlib takes a second to import.
        from .report_files import REPORT

        page_runs = []
        for run in self.runs:
            run_directory = directory / _get_run_name(run)
            # A swept key keeps its position and its value as typed.
            row = run | _read_outcome(run_directory / _OUTCOME, fingerprint) | run
            if row["status"] != "done":
                page_runs.append(SweepRun(row))
                continue
            link = f"{run_directory.name}/{REPORT if (run_directory / REPORT).exists() else ''}"
            coverage = _get_nominal_coverage(mode, self._load_config(run))
            page_runs.append(SweepRun(row, link, _read_cautions(run_directory), coverage))
        write_csv(directory / _TABLE, [page_run.cells for page_run in page_runs])
        sweep_page.write_sweep_page(directory / _PAGE, title, list(self.runs[0]), page_runs)


def _derive_arguments(
    run: dict[str, str], mode: str, arguments: CommandArguments
) -> CommandArguments:
    """Returns one run's arguments. A training run in the sweep's workdir supplies its prior."""
    root, checkpoint = arguments.workdir, arguments.checkpoint
    if checkpoint is None and mode not in TRAINING_MODES and (root / workdir.CHECKPOINTS).exists():
        checkpoint = root
    return replace(
        arguments,
        workdir=root / _get_run_name(run),
        checkpoint=checkpoint,
        record_cache=root,
        overridden=arguments.overridden.union(run),
    )


def _execute_run(
    command: ModuleType, config: FrozenConfigDict, arguments: CommandArguments
) -> dict[str, Any]:
    """Returns the run's cells of the table: its status, resolved noise, prior and metrics."""
    try:
        plan = command.build_plan(config, arguments)
        metrics = command.run(plan)
    except OutputConflictError:
        raise
    except (UserError, OSError, RuntimeError, MemoryError) as error:
        log.error("Failed: %s", describe_error(error) or repr(error))
        return {"status": "failed"}
    levels = {key: plan.config[key] for key in NOISE_LEVEL_KEYS}
    noise = {key: f"{level:g}" for key, level in levels.items() if level}
    return {"status": "done", **noise, **metrics}


def _read_outcome(path: Path, fingerprint: str) -> dict[str, Any]:
    """A file that is missing, damaged or from another sweep counts as a run that is waiting."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        outcome = json.loads(path.read_bytes())[fingerprint]
        return {"status": outcome["status"]} | outcome
    return {"status": "waiting"}


def _read_cautions(run_directory: Path) -> list[str]:
    """Returns the distinct cautions of the run's scans. A damaged file contributes none."""
    from .outputs import METRICS

    cautions: list[str] = []
    for path in sorted(run_directory.rglob(METRICS)):
        with suppress(ValueError, KeyError, TypeError):
            cautions += map(str, json.loads(path.read_bytes())["cautions"])
    return list(dict.fromkeys(cautions))


def _get_nominal_coverage(mode: str, config: FrozenConfigDict) -> float | None:
    """Returns the ideal value of the run's `coverage` metric."""
    from ..posterior.closed_form import NOMINAL_COVERAGE

    if mode == "check":
        return NOMINAL_COVERAGE
    levels = config.uncertainty.quantiles
    return max(levels) - min(levels) if levels else None


def _get_run_name(run: dict[str, str]) -> str:
    """Returns the run's directory name, which does not depend on the sweep's other values."""
    return re.sub(r"[^\w.,=+-]", "_", ",".join(f"{key}={value}" for key, value in run.items()))
