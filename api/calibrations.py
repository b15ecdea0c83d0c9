"""`calibrate`, and the calibration that it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

from ..commands import calibrate as command
from ..commands.calibrate import CalibrationCase
from ..ct_io.volume import Volume
from ..errors import require
from ..report import statements
from ..storage import calibrations, workdir
from ..storage.calibrations import StoredCalibration
from ..storage.fingerprints import compute_fingerprint
from ..storage.manifest import Manifest
from . import inputs
from .inputs import ImageInput, PathInput, Spacing
from .priors import DenoiserFunction, convert_prior
from .settings import load_settings


@dataclass(frozen=True, repr=False)
class Calibration:
    """A conformal calibration, for `denoise(calibration=...)` and `--calibration`."""

    stored: StoredCalibration

    @property
    def guarantees(self) -> dict[str, str]:
        """Each guarantee as a sentence."""
        return statements.describe_guarantees(self.stored)

    def __repr__(self) -> str:
        return f"Calibration(patients={self.stored.calibration.n}, {self.stored.measured_as!r})"

    def save(self, output_directory: PathInput, *, overwrite: bool = False) -> None:
        """Writes calibration.npz in a directory. Another calibration there needs `overwrite`."""
        directory = Path(output_directory).expanduser()
        fingerprint = compute_fingerprint(
            self.stored.calibration.to_stored(), self.stored.conditions
        )
        with workdir.acquire_run_lock(directory):
            manifest = Manifest.load(directory, "calibrate")
            manifest.start(fingerprint, [calibrations.FILE_NAME], overwrite)
            self.stored.save(directory)

    @classmethod
    def load(cls, path: PathInput) -> Self:
        """Reads what `save` or `--mode=calibrate` wrote: the directory, or its calibration.npz."""
        return cls(StoredCalibration.load(Path(path).expanduser()))


def calibrate(
    scans: Sequence[ImageInput] | PathInput,
    noise_hu: float | None = None,
    *,
    references: Sequence[ImageInput] | PathInput | None = None,
    labels: Sequence[ImageInput] | PathInput | None = None,
    risk: float | None = None,
    num_samples: int | None = None,
    seed: int | None = None,
    spacing_mm: Spacing = None,
    prior: DenoiserFunction | None = None,
    config: PathInput = "small",
    checkpoint: PathInput | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Calibration:
    """Fits a conformal calibration on held-out patients, as `--mode=calibrate` does.

    Args:
        scans: One scan for each patient, in any form that `denoise` takes, or a directory. Without
            `references` they are clean, and their measurement is simulated.
        noise_hu: The level of white noise. For pairs without it, the noise is estimated.
        references: The true scan for each of `scans`, which are then noisy. A directory goes with
            a directory, and is paired as `--reference` is.
        labels: A label map for each scan, or likewise a directory.
        risk: The fraction of body pixels that the intervals may miss, if not 0.1.

    The other keywords are those of `denoise`.

    Raises:
        UserError: If an input or a setting is not usable, or there are too few patients.
    """
    keywords = {"measurement.noise_hu": noise_hu, "sampling.num_samples": num_samples}
    keywords |= {"calibration.risk": risk, "seed": seed}
    loaded, arguments = load_settings(config, checkpoint, overrides, keywords)
    companions = {"references": references, "labels": labels}
    if isinstance(scans, str | PathLike):
        paths = [_convert_directory(name, value) for name, value in companions.items()]
        arguments = replace(arguments, input=str(scans), reference=paths[0], labels=paths[1])
        cases = command.find_cases(arguments)
    else:
        for name, items in companions.items():
            require(
                items is None
                or (not isinstance(items, str | PathLike) and len(items) == len(scans)),
                f"{name} must be a sequence with one item for each of the {len(scans)} scans.",
            )
        cases = [
            CalibrationCase(
                f"scan {index}",
                str(index),
                partial(inputs.convert_scan, scan),
                _bind_item(inputs.convert_reference, references, index),
                _bind_item(inputs.convert_labels, labels, index),
            )
            for index, scan in enumerate(scans)
        ]
    require(cases, "scans is empty. Give one scan for each patient.")
    cases = [
        case._replace(read=partial(_read_with_spacing, case.read, spacing_mm)) for case in cases
    ]
    converted = None if prior is None else convert_prior(prior, cases[0].read().hu.shape[1:])
    plan = command.build_case_plan(loaded, arguments, cases, converted)
    cohort = command.read_cohort(plan)
    records = dict(command.sample_records(plan, cohort, reusable=frozenset()))
    return Calibration(command.fit_calibration(plan, cohort, records.__getitem__))


def _convert_directory(name: str, value: Any) -> Path | None:
    require(
        value is None or isinstance(value, str | PathLike),
        f"scans is a directory, so {name} must be one too.",
    )
    return value and Path(value).expanduser()


def _bind_item(convert: Callable, items: Any, index: int) -> Callable | None:
    return None if items is None else partial(convert, items[index])


def _read_with_spacing(read: Callable[[], Volume], spacing_mm: Spacing) -> Volume:
    return inputs.convert_scan(read(), spacing_mm)
