"""Converts the forms in which Python callers hold a scan or a label map."""

from os import PathLike
from pathlib import Path

import numpy as np
from nibabel.spatialimages import SpatialImage
from numpy.typing import ArrayLike

from ..ct_io import array_files, nifti
from ..ct_io.scans import find_scans
from ..ct_io.volume import StoredImage, Volume
from ..errors import require

type PathInput = str | PathLike[str]
type ImageInput = Volume | PathInput | SpatialImage | ArrayLike
"""A loaded scan, a path, a nibabel image, or an array of shape ([slices,] rows, columns)."""

SCAN_TYPES = (Volume, str, PathLike, SpatialImage)
"""The forms of `ImageInput` that bring their own grid."""

type Spacing = float | tuple[float, float] | None


def load_scan(path: PathInput, series: str | int | None = None) -> Volume:
    """Reads one CT scan.

    Args:
        path: A NIfTI, .npy or DICOM file, or a directory that holds one scan.
        series: The DICOM series' number, where there are several.

    Returns:
        The scan. Its `hu` has the shape (slices, rows, columns), in the radiological view.

    Raises:
        UserError: If `path` does not hold exactly one usable scan.
    """
    scans = find_scans(path, None if series is None else str(series))
    require(
        len(scans) == 1,
        f"{path} holds {len(scans)} scans. Give the path of one, or list them with "
        "ctsde.ct_io.scans.find_scans.",
    )
    return scans[0].read()


def convert_scan(image: ImageInput, spacing_mm: Spacing = None) -> Volume:
    """Returns `image` as a scan. `spacing_mm` must agree with a spacing that it has already."""
    pair = (
        (spacing_mm, spacing_mm) if isinstance(spacing_mm, int | float | np.number) else spacing_mm
    )
    if isinstance(image, str | PathLike):
        image = load_scan(image)
    elif isinstance(image, SpatialImage):
        image = array_files.build_volume(nifti.convert_image(image))
    if not isinstance(image, Volume):
        return Volume.from_array(image, pair)
    return image if pair is None else image.apply_spacing(pair, "spacing_mm")


def convert_reference(image: ImageInput, scan: Volume) -> Volume:
    """Returns the reference scan. An array takes the grid of `scan`, in the order of `scan.hu`."""
    if isinstance(image, SCAN_TYPES):
        return convert_scan(image)
    return array_files.build_volume(_place_array(image, scan, "reference"))


def convert_labels(labels: ImageInput, scan: Volume) -> np.ndarray:
    """Returns an int32 label map of the shape of `scan.hu`."""
    if isinstance(labels, str | PathLike):
        return array_files.read_labels(Path(labels).expanduser(), scan)
    if isinstance(labels, SpatialImage):
        return array_files.extract_labels(nifti.convert_image(labels), scan)
    return array_files.extract_labels(_place_array(labels, scan, "labels"), scan)


def _place_array(values: object, scan: Volume, name: str) -> StoredImage:
    array = np.asarray(values)
    require(
        array.dtype.kind in "fiub" and (1, *array.shape)[-3:] == scan.hu.shape and array.ndim < 4,
        f"{name} has shape {array.shape} and type {array.dtype}, but must hold numbers in the "
        f"scan's shape {scan.hu.shape}, which is (slices, rows, columns).",
    )
    return StoredImage(array.reshape(scan.hu.shape), scan.geometry)
