"""Scans and label maps that are one array in one file: NIfTI and .npy."""

import re
from pathlib import Path
from tokenize import TokenError

import numpy as np

from ..errors import UserError
from . import nifti
from .array_axes import check_axis_order
from .checks import check_dimensions
from .geometry import VoxelGrid
from .volume import StoredImage, Volume

SUFFIX = re.compile(r"\.(nii|nii\.gz|npy)$", re.IGNORECASE)


def read_volume(path: Path) -> Volume:
    return build_volume(_read_stored(path, is_scan=True))


def build_volume(image: StoredImage) -> Volume:
    return Volume.from_slices(((hu, None) for hu in image.slices()), image.geometry)


def read_labels(path: Path, like: Volume) -> np.ndarray:
    """An int32 label map shaped like `like.hu`. For a slab, the file may cover the whole scan."""
    if not SUFFIX.search(path.name):
        raise UserError("A label map must be a .nii, .nii.gz or .npy file. Export it as NIfTI.")
    return extract_labels(_read_stored(path, is_scan=False), like)


def extract_labels(image: StoredImage, like: Volume) -> np.ndarray:
    grid = image.geometry
    if not (grid.has_known_spacing or grid.matches(like.geometry.whole or like.geometry)):
        grid = grid.replace_spacing(like.spacing_mm)
    labels = np.empty(like.hu.shape, np.int32)
    for index, values in enumerate(image.slices(_matching_slices(grid, like.geometry))):
        if not ((values >= 0) & (values < 2**31) & (values == values.round())).all():
            raise UserError(
                "The label map holds negative or fractional values, but labels are whole numbers "
                "from 0 up. Check that it is a segmentation, resampled by nearest neighbour."
            )
        labels[index] = values
    return labels


def _matching_slices(labels: VoxelGrid, scan: VoxelGrid) -> slice:
    if labels.matches(scan):
        return slice(None)
    whole = scan.whole or scan
    if labels.matches(whole):
        return slice(scan.start, scan.start + scan.shape[0])
    cause = "its voxels are elsewhere or of another size"
    if labels.shape != whole.shape:
        cause = f"it has {labels.shape} slices, rows and columns, and the scan {whole.shape}"
    raise UserError(f"The label map is on another grid: {cause}. Resample it to the scan's grid.")


def _read_stored(path: Path, is_scan: bool) -> StoredImage:
    try:
        is_npy = path.name.lower().endswith(".npy")
        return _read_npy(path, is_scan) if is_npy else nifti.read_stored(path)
    except OSError as error:
        raise UserError(f"The file cannot be read ({error.strerror}). Check its path.") from error


def open_npy(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")  # It never unpickles.
    except (ValueError, OverflowError, SyntaxError, TokenError) as error:
        raise UserError(
            "The .npy file is truncated, or is not an array of numbers. Save it with numpy.save."
        ) from error


def _read_npy(path: Path, is_scan: bool) -> StoredImage:
    array = open_npy(path)
    check_dimensions(array.shape, array.dtype)
    if is_scan:
        check_axis_order(array)
    geometry = VoxelGrid.of_array(array.shape)
    return StoredImage(geometry.layout.to_view(array), geometry)
