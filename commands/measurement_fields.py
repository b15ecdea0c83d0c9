"""Collects the fields of a linear measurement from a file, the flags and the config."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import FrozenConfigDict

from ..configs.loader import replace_values
from ..ct_io import measurements
from ..ct_io.array_files import open_npy, read_labels
from ..ct_io.volume import Volume
from ..errors import require
from ..operators import builders, conventions
from ..operators.base import Shape
from ..operators.builders import Fields
from ..operators.registry import (
    MEASURED_SINOGRAM_SETTINGS,
    NOISE_FIELDS,
    OPERATORS,
    list_operators,
)
from ..posterior.options import MeasurementOptions
from .arguments import CommandArguments

_SCALAR_FIELDS = (*NOISE_FIELDS, "pixel_mm", "detector_mm", "source_mm")
_STATED_FIELDS = (
    *_SCALAR_FIELDS,
    *("detectors", "offset_mm", "center_mm", "water_per_mm", "convention", "sinogram_scale"),
)
_KEYS_BY_DERIVED_FIELD = {
    "angles_deg": ("views", "arc_deg", "angles_deg"),
    "kernel": ("blur_pixels",),
    "factor": ("factor",),
    "fraction": ("fraction",),
    "shape": ("image_size", "shape"),
}


def is_data_file(path: Path, operator: str) -> bool:
    """Returns whether `path` holds a measurement's data, not an image."""
    suffix = path.suffix.lower()
    return suffix == ".npz" or (suffix == ".npy" and not OPERATORS[operator].has_image_data)


def adopt_file_settings(config: FrozenConfigDict, arguments: CommandArguments) -> FrozenConfigDict:
    """Returns the config with the operator and the other values that a measurement file gives."""
    require(
        not (arguments.simulate and arguments.has_measurement_file),
        "A .npz file holds a measurement already. Leave out --simulate.",
    )
    section = config.measurement
    if arguments.simulate or not is_data_file(arguments.input_path, section.operator):
        return config
    fields = measurements.read(arguments.input_path)
    implied = list_operators(lambda entry: entry.implied_by in fields)
    operator = fields.get("operator", implied[0] if implied else section.operator)
    require(operator in OPERATORS, f"The file's operator must be one of {', '.join(OPERATORS)}.")
    require(
        operator == section.operator or "measurement.operator" not in arguments.overridden,
        f"measurement.operator is {section.operator}, but the file is of {operator}. Leave it out.",
    )
    require(
        "mask" not in fields or OPERATORS[operator].file_flag == "mask",
        f"The file has a mask. Set measurement.operator to {_list_operators_taking('mask')}.",
    )
    values = {name: fields.get(name) for name in _SCALAR_FIELDS if section[name] is None}
    values |= {name: fields.get(name) for name in ("factor", "fraction")}
    values["views"] = fields["angles_deg"].size if "angles_deg" in fields else None
    adopted = {
        key: int(value) if isinstance(section[name], int) else float(value)
        for name, value in values.items()
        if (key := f"measurement.{name}") not in arguments.overridden
        and value is not None
        and 0 < value < np.inf
    }
    return replace_values(config, {"measurement.operator": operator} | adopted)


def derive_fields(options: MeasurementOptions, shape: Shape, seed: int) -> Fields:
    """Returns the fields that follow from the config alone."""
    return builders.derive_fields(asdict(options) | {"shape": shape, "seed": seed})


def read_stated_fields(
    options: MeasurementOptions, arguments: CommandArguments, volume: Volume | None
) -> Fields:
    """Returns the fields that the user stated. A mask in NIfTI must lie on `volume`'s grid."""
    fields = {
        name: np.array(value) if isinstance(value, tuple) else value
        for name in _STATED_FIELDS
        if (value := getattr(options, name)) is not None
        and not (options.is_simulated and name in MEASURED_SINOGRAM_SETTINGS)  # From a config file.
    }
    for name, path in arguments.list_paths().items():
        if not (operators := _list_operators_taking(name)):
            continue
        require(
            OPERATORS[options.operator].file_flag == name,
            f"--{name} needs measurement.operator={operators}.",
        )
        if name == "mask" and volume is not None and path.suffix.lower() != ".npy":
            masks = read_labels(path, volume)
            require(
                (masks == masks[0]).all(), "The mask differs by slice. Give one for all slices."
            )
            fields[name] = masks[0]
        else:
            fields[name] = np.array(open_npy(path))
    return fields


def read_measurement(
    options: MeasurementOptions, arguments: CommandArguments, path: Path, seed: int
) -> tuple[Fields, np.ndarray]:
    """Returns the fields of a measurement file, completed by the flags, and its data."""
    stored, stated = measurements.read(path), read_stated_fields(options, arguments, None)
    derived = derive_fields(options, _get_configured_shape(options), seed)
    explicit = {
        name: derived[name]
        for name, keys in _KEYS_BY_DERIVED_FIELD.items()
        if name in derived and any(f"measurement.{key}" in arguments.overridden for key in keys)
    }
    for name, value in (explicit | stated).items():
        require(
            name not in stored or _is_equal(stored[name], value),
            f"The file and the flags disagree on {name}. Leave the flag out, or correct the file.",
        )
    data, rank = stored.pop("data"), get_data_rank(options)
    require(
        data.ndim in (rank, rank + 1) and data.size,
        f"The data have shape {data.shape}. Give {rank} axes, or a first one more for slices.",
    )
    shape = _infer_image_shape(options, stored, data)
    fields = derive_fields(options, shape, seed) | stated | stored | {"shape": shape}
    if options.operator == "radon":
        return conventions.convert_data(fields, data)
    return fields, data


def get_data_rank(options: MeasurementOptions) -> int:
    """Returns the number of axes of one slice's data."""
    return 1 if options.operator == "matrix" else 2


def _list_operators_taking(flag: str) -> str:
    return " or ".join(list_operators(lambda entry: entry.file_flag == flag))


def _infer_image_shape(options: MeasurementOptions, fields: Fields, data: np.ndarray) -> Shape:
    if "shape" in fields:
        require(fields["shape"].shape == (2,), "The file's `shape` must be (rows, columns).")
        return int(fields["shape"][0]), int(fields["shape"][1])
    if options.operator in ("radon", "matrix"):
        return _get_configured_shape(options)
    factor = int(fields.get("factor", options.factor)) if options.operator == "downsample" else 1
    return data.shape[-2] * factor, data.shape[-1] * factor


def _get_configured_shape(options: MeasurementOptions) -> Shape:
    return options.shape or (options.image_size, options.image_size)


def _is_equal(stored: Any, stated: Any) -> bool:
    if isinstance(stored, str):
        return stored == stated
    return np.shape(stored) == np.shape(stated) and np.allclose(stored, stated)
