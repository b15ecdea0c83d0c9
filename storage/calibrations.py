"""A calibration on disk, with the conditions under which it holds."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..calibration.guarantees import Calibration
from ..errors import UserError, require
from ..models.prior import Prior
from ..posterior.base import MeasurementModel
from ..posterior.options import SamplerOptions
from . import archive, migrations
from .hashes import compute_digest

FILE_NAME = "calibration.npz"
PRIOR_CONDITION = "the prior's id"
DOSE_CONDITIONS = ("measurement.photons", "measurement.low_dose_hu", "measurement.kernel")
_REMEDY = "Give the --workdir of a finished --mode=calibrate."

type Conditions = dict[str, Any]


def derive_conditions(prior: Prior, model: MeasurementModel, options: SamplerOptions) -> Conditions:
    """Returns everything that shapes an ensemble, apart from the patient, as JSON values."""
    conditions = {PRIOR_CONDITION: prior.id}
    for section, settings in (("measurement", model), ("sampling", options)):
        for name, value in settings.get_settings().items():
            array_id = np.ndim(value) and f"id {compute_digest(value.astype(float))}"
            conditions[f"{section}.{name}"] = array_id or value
    return conditions


@dataclass(frozen=True)
class StoredCalibration:
    """The content of calibration.npz.

    Attributes:
        calibration: The fitted margins and their guarantees.
        conditions: From `derive_conditions`. A run's must be equal.
        measured_as: A description of the calibration's measurement, for reports.
        settings: The config values that produced the conditions.
    """

    calibration: Calibration
    conditions: Conditions
    measured_as: str
    settings: dict[str, Any]

    def save(self, directory: Path) -> None:
        header, arrays = self.calibration.to_stored()
        header |= {name: getattr(self, name) for name in ("conditions", "measured_as", "settings")}
        archive.save(directory / FILE_NAME, arrays, header, compress=True)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Reads a calibration of any format from its file or its directory."""
        file = path if path.is_file() else path / FILE_NAME
        arrays, header = archive.load(file, _REMEDY) if file.exists() else ({}, {})
        require("conditions" in header, f"{path} holds no calibration. {_REMEDY}")
        try:
            calibration = Calibration.from_stored(header, arrays)
            header = migrations.migrate_calibration(header)
            return cls(calibration, header["conditions"], header["measured_as"], header["settings"])
        except (KeyError, TypeError) as error:
            raise UserError(
                f"{file} is an incomplete calibration ({error!r}). {_REMEDY}"
            ) from error

    @property
    def prior_id(self) -> str:
        return self.conditions[PRIOR_CONDITION]

    @property
    def is_for_scanner_noise(self) -> bool:
        return "measurement.noise_source" in self.conditions

    def check_conditions(self, actual: Conditions, is_simulated: bool) -> None:
        """Compares the conditions in both directions. One that either side lacks is unset."""
        expected = self.conditions
        if self.is_for_scanner_noise and not is_simulated:  # A real scan has no known dose.
            expected = {name: v for name, v in expected.items() if name not in DOSE_CONDITIONS}
        differences = [
            f"{name} is {_format_value(expected.get(name))}, but here it is "
            f"{_format_value(actual.get(name))}"
            for name in actual | expected
            if expected.get(name) != actual.get(name)
        ]
        require(
            not differences,
            f"The calibration holds only where {'; and where '.join(differences)}. "
            "Use its settings, or calibrate for these.",
        )


def _format_value(value: Any) -> str:
    return "unset" if value is None else str(value)
