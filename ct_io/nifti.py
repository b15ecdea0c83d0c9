"""Reading NIfTI-1 and NIfTI-2, and writing maps on a scan's grid."""

import gzip
import logging
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from io import BufferedIOBase
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.spatialimages import HeaderDataError, SpatialImage

from ..errors import UserError
from ..storage.atomic import atomic_write
from .checks import check_dimensions
from .geometry import NiftiSpace, VoxelGrid
from .volume import StoredImage, Volume

_MAP_DESCRIPTION, _SCAN_DESCRIPTION = "ctsde, HU", "CT scan, HU"
_QOFFSETS, _SROWS = ("qoffset_x", "qoffset_y", "qoffset_z"), ("srow_x", "srow_y", "srow_z")
_SPACE_FIELDS = ("qform_code", "sform_code", "quatern_b", "quatern_c", "quatern_d")
_SWAP_RAS_AND_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns.
_MAX_DEFLATE_RATIO = 1032
_SILENT = logging.Logger("nifti", logging.CRITICAL + 1)


def read_stored(path: Path) -> StoredImage:
    with _open_nifti(path) as (file, max_bytes):
        return _read(file, max_bytes)


def convert_image(image: SpatialImage) -> StoredImage:
    """Returns a nibabel image of any format as if it had been read from a NIfTI file."""
    check_dimensions(image.shape, image.get_data_dtype())
    values = image.get_fdata(caching="unchanged", dtype=np.float32)
    header = nib.Nifti1Image(values, image.affine, image.header).header
    geometry = _read_geometry(header)
    return StoredImage(geometry.layout.to_view(values), geometry)


def is_ctsde_map(path: Path) -> bool:
    """Whether `write_map` wrote this file, in any release. An unreadable file is not a map."""
    with suppress(UserError, OSError), _open_nifti(path) as (file, _):
        return _read_header(file)["descrip"].item().startswith(_MAP_DESCRIPTION.encode())
    return False


@contextmanager
def _open_nifti(path: Path) -> Iterator[tuple[BufferedIOBase, int]]:
    """Yields the decompressed stream, and an upper bound on its length."""
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            if file.peek(2)[:2] == b"\x1f\x8b":
                yield gzip.GzipFile(fileobj=file), size * _MAX_DEFLATE_RATIO
            else:
                yield file, size
    except (EOFError, zlib.error, gzip.BadGzipFile, HeaderDataError) as error:
        raise UserError(
            "The NIfTI file is truncated or damaged. Copy or export it again."
        ) from error


def write_map(path: Path, values: np.ndarray, like: Volume) -> None:
    """Writes float32 .nii.gz on the grid of `like`, in the axis order of the file it came from.

    The header marks the file as a map, which `find_scans` skips, unless `values` is `like.hu`.
    """
    from isal import isal_zlib  # It compresses noisy floats as well as zlib, five times faster.

    stored, header = like.as_stored(values), build_header(like)
    description = _SCAN_DESCRIPTION if values is like.hu else _MAP_DESCRIPTION
    header["descrip"] = description + ", uneven slice spacing" * (not like.evenly_spaced)
    compressor = isal_zlib.compressobj(1, wbits=31)
    with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(compressor.compress(header.binaryblock + bytes(4)))
        for plane in stored.reshape(stored.shape[:3]).T:
            file.write(compressor.compress(plane.astype(np.float32, copy=False).tobytes()))
        file.write(compressor.flush())


def build_header(like: Volume) -> nib.Nifti1Header:
    """Returns a header for float32 maps of `like`. It holds geometry only."""
    shape, geometry = like.as_stored(like.hu).shape, like.geometry
    header = _inherit_space(geometry, shape)
    if header is None:
        header, affine = nib.Nifti1Header(), _SWAP_RAS_AND_LPS @ geometry.affine()
        header.set_data_shape(shape)
        header.set_xyzt_units("mm" if geometry.has_known_spacing else "unknown")
        header.set_qform(affine, "scanner")
        header.set_sform(affine, "scanner")
    header.set_data_dtype(np.float32)
    header.set_data_offset(header.single_vox_offset)
    return header


def _inherit_space(geometry: VoxelGrid, shape: tuple[int, ...]) -> nib.Nifti1Header | None:
    """Returns the NIfTI input's transforms, adjusted for a slab or a finer grid."""
    if geometry.nifti_space is None:
        return None
    source, source_affine = geometry.nifti_space
    header = source.copy()
    to_source_index = np.linalg.solve(source_affine, geometry.affine()).round(6)
    if shape == source.get_data_shape() and np.allclose(to_source_index, np.eye(4)):
        return header
    if not (source["qform_code"] or source["sform_code"]):
        return None  # Without a transform, a header cannot hold an offset.
    header["dim"][1 : len(shape) + 1] = shape
    header["pixdim"][1:4] *= to_source_index.diagonal()[:3]
    for name, row in zip(_SROWS, source.get_sform() @ to_source_index, strict=False):
        header[name] = row
    with suppress(ValueError, HeaderDataError):  # An unused quaternion may be invalid.
        for name, row in zip(_QOFFSETS, source.get_qform() @ to_source_index, strict=False):
            header[name] = row[3]
    return header


def _copy_space(source: nib.Nifti1Header) -> nib.Nifti1Header:
    header = nib.Nifti1Header()
    header.set_data_shape(source.get_data_shape())
    for name in (*_SPACE_FIELDS, *_QOFFSETS, *_SROWS):
        header[name] = source[name]
    header["pixdim"][:4] = source["pixdim"][:4]
    header["xyzt_units"] = source["xyzt_units"] % 8
    return header


def _read(file: BufferedIOBase, max_bytes: int) -> StoredImage:
    header = _read_header(file)
    shape, dtype = header.get_data_shape(), header.get_data_dtype()
    check_dimensions(shape, dtype)
    geometry = _read_geometry(header)
    offset = max(header.get_data_offset(), header.single_vox_offset)
    length = math.prod(shape) * dtype.itemsize
    if offset + length > max_bytes:
        raise EOFError
    file.seek(offset)
    data = file.read(length)
    file.read(1)  # Reaching the end makes gzip verify its checksum.
    if len(data) < length:
        raise EOFError
    view = geometry.layout.to_view(np.frombuffer(data, dtype).reshape(shape, order="F"))
    slope, intercept = header.get_slope_inter()
    return StoredImage(view, geometry, slope or 1.0, intercept or 0.0)


def _read_header(file: BufferedIOBase) -> nib.Nifti1Header:
    block = file.read(nib.Nifti2Header.sizeof_hdr)
    for kind in (nib.Nifti2Header, nib.Nifti1Header):
        if kind.may_contain_header(block):
            header = kind(block[: kind.sizeof_hdr], check=False)
            header.check_fix(logger=_SILENT)
            if not np.isfinite(header["vox_offset"]):
                raise HeaderDataError
            return header
    raise UserError(
        "The file has no NIfTI header: it is truncated or another format. Export it again."
    )


def _read_geometry(header: nib.Nifti1Header) -> VoxelGrid:
    try:
        affine = _SWAP_RAS_AND_LPS @ header.get_best_affine()
    except ValueError as error:  # The quaternion is no rotation.
        raise HeaderDataError from error
    unit_code = int(header["xyzt_units"]) % 8
    has_origin = bool((header["qform_code"] or header["sform_code"]) and affine[:3, 3].any())
    affine[:3] *= _MM_PER_UNIT.get(unit_code, 1.0)
    geometry = VoxelGrid.from_affine(affine, header.get_data_shape())
    # An array that was saved with no affine, or with the identity, carries no spacing.
    has_known_spacing = bool(unit_code) or has_origin or not geometry.has_unit_steps
    space = NiftiSpace(_copy_space(header), affine)
    return replace(geometry, has_known_spacing=has_known_spacing, nifti_space=space)
