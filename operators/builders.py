"""Builds an operator and its noise model from the fields of a measurement file."""

import math
import pkgutil
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..correlated_noise import compute_radial_frequency
from ..errors import UserError, require
from . import custom, structured
from .base import LinearOperator, Shape
from .conventions import convert_geometry
from .geometry import Geometry, even_angles
from .noise import GaussianNoise, Noise, PhotonNoise
from .radon import WATER_PER_MM, radon
from .registry import NOISE_FIELDS, OPERATORS

type Fields = dict[str, Any]
"""Scalars and arrays by name. `operator` is a key of the registry, and `shape` is the image's."""

type Settings = Mapping[str, Any]
"""The fields of `MeasurementOptions`, with the run's `seed` and the image's `shape`."""


def derive_fields(settings: Settings) -> Fields:
    """Returns the fields that follow from the settings alone."""
    entry = OPERATORS[settings["operator"]]
    fields = {name: settings[name] for name in ("operator", "shape")}
    if entry.derive_function:
        return fields | pkgutil.resolve_name(entry.derive_function)(settings)
    return fields | {name: settings[name] for name in entry.settings}


def build_operator(fields: Fields) -> LinearOperator:
    entry, shape = OPERATORS[fields["operator"]], (int(fields["shape"][0]), int(fields["shape"][1]))
    try:
        operator = pkgutil.resolve_name(entry.function)(shape, fields)
    except KeyError as error:
        name = error.args[0]
        flag = f"--{name}" if name == entry.file_flag else f"--config.measurement.{name}"
        raise UserError(
            f"{fields['operator']} needs `{name}`. Give {flag}, or put it in the .npz file."
        ) from None
    require(operator.shape == shape, f"The mask has shape {operator.shape}, but the image {shape}.")
    return operator


def build_noise(fields: Fields) -> Noise:
    allowed = OPERATORS[fields["operator"]].default_noise
    given = [name for name in NOISE_FIELDS if name in fields]
    require(
        len(given) == 1 and given[0] in allowed,
        f"{fields['operator']} requires exactly one of measurement.{' or '.join(allowed)}, as a "
        f"flag or in the file; got {' and '.join(given) or 'nothing'}.",
    )
    return (PhotonNoise if given == ["photons"] else GaussianNoise)(fields[given[0]])


def build_identity(shape: Shape, fields: Fields) -> LinearOperator:
    return structured.identity(shape)


def build_inpaint(shape: Shape, fields: Fields) -> LinearOperator:
    return structured.inpaint(fields["mask"])


def build_fourier(shape: Shape, fields: Fields) -> LinearOperator:
    return structured.masked_fourier(fields["mask"])


def build_blur(shape: Shape, fields: Fields) -> LinearOperator:
    return structured.blur(shape, fields["kernel"])


def build_downsample(shape: Shape, fields: Fields) -> LinearOperator:
    return structured.downsample(shape, int(fields["factor"]))


def build_compressed_sensing(shape: Shape, fields: Fields) -> LinearOperator:
    return structured.compressed_sensing(shape, fields["fraction"], int(fields["pattern_seed"]))


def build_matrix(shape: Shape, fields: Fields) -> LinearOperator:
    return custom.from_matrix(shape, fields["matrix"])


def build_radon(shape: Shape, fields: Fields) -> LinearOperator:
    geometry = Geometry(
        shape,
        fields["pixel_mm"],
        tuple(fields["angles_deg"].ravel().tolist()),
        int(fields["detectors"]) if "detectors" in fields else None,
        fields.get("detector_mm"),
        fields.get("offset_mm", 0.0),
        fields.get("source_mm", math.inf),
        tuple(np.ravel(fields.get("center_mm", (0.0, 0.0))).tolist()),
    )
    return radon(convert_geometry(fields, geometry), fields.get("water_per_mm", WATER_PER_MM))


def derive_angles(settings: Settings) -> Fields:
    if settings["angles_deg"] is not None:
        return {"angles_deg": np.array(settings["angles_deg"])}
    arc_deg = settings["arc_deg"] or (180.0 if settings["source_mm"] is None else 360.0)
    return {"angles_deg": np.array(even_angles(settings["views"], arc_deg))}


def derive_gaussian_kernel(settings: Settings) -> Fields:
    return {"kernel": structured.gaussian_kernel(settings["blur_pixels"])}


def derive_sensing_pattern(settings: Settings) -> Fields:
    return {"fraction": settings["fraction"], "pattern_seed": settings["seed"]}


def draw_pixel_mask(settings: Settings) -> Fields:
    """Only a simulation draws a mask. Measured data come with theirs."""
    if not settings["is_simulated"]:
        return {}
    draws = np.random.default_rng(settings["seed"]).random(settings["shape"])
    return {"mask": draws < settings["fraction"]}


def draw_frequency_mask(settings: Settings) -> Fields:
    """Favours low frequencies. A coefficient and its complex conjugate share one draw."""
    if not settings["is_simulated"]:
        return {}
    draws = np.random.default_rng(settings["seed"]).random(tuple(settings["shape"]))
    paired_draws = np.minimum(draws, np.roll(draws[::-1, ::-1], 1, (0, 1)))
    cost = compute_radial_frequency(settings["shape"]) * paired_draws
    return {"mask": cost <= np.quantile(cost, settings["fraction"])}
