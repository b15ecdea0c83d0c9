"""The config values that a calibration stores, and that a run which applies it adopts."""

import logging
from dataclasses import asdict, replace
from typing import Any

from ml_collections import FrozenConfigDict

from ..configs import loader
from ..configs.validation import NOISE_LEVEL_KEYS
from ..errors import require
from ..operators.registry import OPERATORS
from ..posterior.registry import SAMPLER_SETTINGS
from ..storage.calibrations import DOSE_CONDITIONS, StoredCalibration
from . import usage
from .arguments import CommandArguments
from .plans import SamplingPlan

log = logging.getLogger(__name__)

_PER_RUN_KEYS = ("measurement.pixel_mm", "model.bundled")
# Unset, these describe a geometry too, such as a parallel beam and detectors of one pixel.
_BEAM_KEYS = [
    f"measurement.{name}"
    for name in ("source_mm", "detectors", "detector_mm", "offset_mm", "center_mm", "water_per_mm")
]
_EVEN_ANGLE_KEYS = ["measurement.views", "measurement.arc_deg"]


def collect_settings(plan: SamplingPlan) -> dict[str, Any]:
    """Returns the resolved config values that reproduce a calibration's conditions."""
    patterns = [
        "measurement.*",
        *loader.prefix_keys("sampling", plan.options.sampler.get_settings()),
    ]
    if not plan.prior.is_learned:
        patterns.append("model.*")
    operator_entry = OPERATORS[plan.options.measurement.operator]
    if "fraction" in operator_entry.settings and plan.arguments.mask is None:
        patterns.append("seed")  # It draws the sampling pattern.
    values = {
        key: value
        for key, value in loader.flatten_config(plan.config)
        if usage.matches_any(key, " ".join(patterns))
        and value is not None
        and key not in _PER_RUN_KEYS
    }
    unused = usage.find_unused_keys("calibrate", plan.config, plan.arguments, values)
    return {key: value for key, value in values.items() if key not in unused}


def adopt_settings(
    stored: StoredCalibration, config: FrozenConfigDict, arguments: CommandArguments
) -> tuple[FrozenConfigDict, CommandArguments]:
    """Returns the config with the calibration's value for each key that the user left unset.

    The returned arguments list those keys as `overridden`.
    """
    for key, value in loader.prefix_keys("calibration", asdict(stored.calibration.request)).items():
        if key in arguments.overridden:
            require(
                config[key] == value,
                f"{key} is {config[key]}, but the calibration was made with {value}. Leave it out, "
                "or run --mode=calibrate with it.",
            )
    excluded = _list_excluded_patterns(stored, config, arguments)
    unset_keys = dict(loader.flatten_config(config)).keys() - arguments.overridden
    adopted = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in stored.settings.items()
        if key in unset_keys - arguments.configured and not usage.matches_any(key, excluded)
    }
    if changes := [f"{key}={value}" for key, value in adopted.items() if config[key] != value]:
        log.info("From the calibration: %s.", ", ".join(changes))
    overridden = arguments.overridden.union(adopted)
    return loader.replace_values(config, adopted), replace(arguments, overridden=overridden)


def _list_excluded_patterns(
    stored: StoredCalibration, config: FrozenConfigDict, arguments: CommandArguments
) -> str:
    """Returns the keys that would contradict the user's choices, or misdescribe measured data."""
    user_keys = {k for k in arguments.overridden | arguments.configured if config[k] is not None}

    def is_changed(key: str) -> bool:
        return key in user_keys and config[key] != stored.settings.get(key)

    has_noise = arguments.has_noise_file or not user_keys.isdisjoint(NOISE_LEVEL_KEYS)
    exclusions = [
        (["model.*"], arguments.checkpoint or is_changed("model.name")),
        ([f"sampling.{name}" for name in SAMPLER_SETTINGS], is_changed("sampling.method")),
        (["measurement.*", "seed"], arguments.has_measurement_file),
        (["measurement.*", "sampling.method"], is_changed("measurement.operator")),
        (NOISE_LEVEL_KEYS, has_noise),
        (list(DOSE_CONDITIONS), stored.is_for_scanner_noise and not arguments.simulate),
        (_BEAM_KEYS, "measurement.operator" in user_keys or not arguments.simulate),
        (_EVEN_ANGLE_KEYS, "measurement.angles_deg" in user_keys),
        (["measurement.angles_deg"], not user_keys.isdisjoint(_EVEN_ANGLE_KEYS)),
    ]
    return " ".join(key for keys, is_excluded in exclusions if is_excluded for key in keys)
