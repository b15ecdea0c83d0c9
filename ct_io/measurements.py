"""Measurements on disk: data, and named fields that say how they were taken."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from ..operators.builders import Fields
from ..storage import archive
from .array_files import open_npy
from .geometry import VoxelGrid

FORMAT_VERSION = 2
"""Format 2 adds the optional fields `convention`, `sinogram_scale` and `center_mm`."""
FILE_NAME = "measurement.npz"

_STRINGS = ("operator", "convention")
_ARRAYS = (
    *("data", "shape", "mask", "kernel", "matrix"),
    *("angles_deg", "center_mm", "affine", "stored_shape"),
)
_NUMBERS = (
    *(
        "format_version",
        "noise_hu",
        "sinogram_std",
        "sinogram_scale",
        "photons",
        "factor",
        "fraction",
        "pattern_seed",
    ),
    *("pixel_mm", "detectors", "detector_mm", "offset_mm", "source_mm", "water_per_mm"),
)


def read(path: Path) -> Fields:
    """A .npz file of fields, or a .npy file of the data alone."""
    if path.suffix.lower() == ".npy":
        return {"data": np.array(open_npy(path))}
    arrays, _ = archive.load(path, "Save it with numpy.savez.")
    fields = {name: _validate_fields(name, value) for name, value in arrays.items()}
    if fields.pop("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise UserError("The measurement file is of a later format. Upgrade ctsde.")
    if "data" not in fields:
        raise UserError("The measurement file has no array named `data`. Save the data under it.")
    return fields


def write(path: Path, fields: Fields, data: np.ndarray, grid: VoxelGrid) -> None:
    stored_shape = grid.layout.to_stored(np.broadcast_to(0, grid.shape)).shape
    place = {"affine": grid.affine(), "stored_shape": stored_shape}
    archive.save(path, fields | place | {"data": data, "format_version": FORMAT_VERSION})


def grid_of(fields: Fields, shape: tuple[int, ...]) -> VoxelGrid:
    """Where results of this shape lie: as the file says, or else as a plain array's do."""
    if "affine" not in fields or "stored_shape" not in fields:
        pixel_mm = fields.get("pixel_mm")
        return VoxelGrid.of_array(shape, None if pixel_mm is None else (pixel_mm, pixel_mm))
    stored_shape = tuple(int(size) for size in fields["stored_shape"].ravel())
    if fields["affine"].shape == (4, 4) and len(stored_shape) > 1:
        grid = VoxelGrid.from_affine(fields["affine"].astype(float), stored_shape)
        if grid.shape == (1, *shape)[-3:]:
            return replace(grid, has_known_spacing="pixel_mm" in fields or not grid.has_unit_steps)
    raise UserError("The file's `affine` and `stored_shape` do not fit its data. Leave them out.")


def _validate_fields(name: str, value: np.ndarray) -> Any:
    if name in _STRINGS:
        return str(value.astype(str))
    if name not in _ARRAYS + _NUMBERS:
        raise UserError(
            f"The measurement file has an array named {name!r}, which would be ignored. "
            f"The known ones are {', '.join(_STRINGS + _ARRAYS + _NUMBERS)}."
        )
    if value.dtype.kind not in "fiub" or (name in _NUMBERS and value.size != 1):
        expected = "one real number" if name in _NUMBERS else "real numbers"
        raise UserError(f"The measurement file's {name!r} must be {expected}.")
    return value.item() if name in _NUMBERS else value
