"""Converts the axis order, units and centre of rotation of other projectors' sinograms."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import require
from .geometry import Geometry
from .registry import CONVENTIONS, DEFAULT_CONVENTION, ConventionEntry


def convert_data(fields: Mapping[str, Any], data: np.ndarray) -> tuple[dict[str, Any], np.ndarray]:
    """Returns the fields and the data as line integrals of shape (..., views, detectors).

    `sinogram_std` is scaled with the data, and `detectors` is set from their shape.
    """
    convention, view_count = _get_convention(fields), np.size(fields["angles_deg"])
    require(
        data.ndim in (2, 3) and data.dtype.kind in "fiu",
        f"The sinogram has shape {data.shape} and type {data.dtype}, but must hold real numbers "
        "on two axes, or on three with slices first.",
    )
    stored_shape = data.shape[-2:]
    if convention.has_detectors_first:
        data = data.swapaxes(-2, -1)
    axes = [f"{view_count} views", "detectors"][:: -1 if convention.has_detectors_first else 1]
    remedy = (
        "It looks transposed. Set measurement.convention: only skimage has detectors first."
        if data.shape[-1] == view_count
        else "Set measurement.views or measurement.angles_deg."
    )
    require(
        data.shape[-2] == view_count,
        f"The sinogram has shape {stored_shape}, but must be ({', '.join(axes)}). {remedy}",
    )
    converted = {"detectors": data.shape[-1], **fields}
    # `build_operator` reports a missing or invalid pixel_mm.
    pixel_mm = fields.get("pixel_mm", 1.0) if convention.has_pixel_lengths else 1.0
    scale = converted.pop("sinogram_scale", None)
    require(
        scale is None or 0 < scale < math.inf,
        f"sinogram_scale is {scale}, but must be a finite number above 0.",
    )
    scale = scale or pixel_mm
    if "sinogram_std" in converted:
        converted["sinogram_std"] *= scale
    return converted, data if scale == 1 else data * scale


def convert_geometry(fields: Mapping[str, Any], geometry: Geometry) -> Geometry:
    """Returns `geometry` with the convention's centre of rotation added to its own."""
    if not _get_convention(fields).has_integer_center:
        return geometry
    shape, detector_count = np.array(geometry.shape), geometry.detector_count
    circle_count, diagonal_count = shape.min(), math.ceil(math.sqrt(2) * shape.max())
    require(
        detector_count in (circle_count, diagonal_count),
        f"The sinogram has {detector_count} detectors, but scikit-image gives {circle_count} or "
        f"{diagonal_count} for an image of shape {geometry.shape}. Set measurement.image_size to "
        f"{detector_count} for circle=True or {int(detector_count / math.sqrt(2))} for "
        "circle=False, or set measurement.shape.",
    )
    center_index = shape // 2
    if detector_count == circle_count:  # circle=True crops to a square, rounding its start up.
        center_index = (shape - circle_count + 1) // 2 + circle_count // 2
    row_mm, column_mm = ((center_index - (shape - 1) / 2) * geometry.pixel_mm).tolist()
    middle_index = (detector_count - 1) / 2
    return replace(
        geometry,
        offset_mm=geometry.offset_mm + (middle_index - detector_count // 2) * geometry.pitch_mm,
        center_mm=(geometry.center_mm[0] + column_mm, geometry.center_mm[1] - row_mm),
    )


def _get_convention(fields: Mapping[str, Any]) -> ConventionEntry:
    name = fields.get("convention", DEFAULT_CONVENTION)
    require(
        name in CONVENTIONS, f"convention is {name!r}, but must be one of {', '.join(CONVENTIONS)}."
    )
    return CONVENTIONS[name]
