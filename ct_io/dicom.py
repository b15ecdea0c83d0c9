"""Reading the files of one DICOM series, classic or enhanced, as a Volume."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from ..errors import UserError
from ..units import AIR_HU
from .checks import check_size
from .dicom_files import DAMAGED, get_frame_value, read_header, suppress_pydicom_output
from .dicom_pixels import decode, decode_in_child
from .geometry import POSITION_TOLERANCE_MM, VoxelGrid
from .volume import Volume

type FrameAddress = tuple[Path, int]
"""A file, and the index of a frame in it."""

_GROUPS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "SliceThickness": "PixelMeasuresSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
}


@dataclass(frozen=True, eq=False, repr=False)
class Frame:
    """One slice: a frame of a file, with that file's header."""

    path: Path
    header: Dataset
    index: int

    def get(self, keyword: str) -> object:
        return get_frame_value(self.header, self.index, _GROUPS[keyword], keyword)

    def get_numbers(self, keyword: str, default: object = None) -> np.ndarray:
        value = self.get(keyword)
        if value is None and default is None:
            raise UserError(
                f"A DICOM slice has no {keyword}, so its voxels cannot be placed. "
                "Export the series again with its geometry."
            )
        return np.array(default if value is None else value, float)

    def to_hu(self, stored: np.ndarray) -> np.ndarray:
        slope = self.get_numbers("RescaleSlope", 1)
        return stored * slope + self.get_numbers("RescaleIntercept", 0)

    @property
    def pixel_steps(self) -> np.ndarray:
        """The moves to the next column and the next row, as stored."""
        cosines = self.get_numbers("ImageOrientationPatient").reshape(2, 3)
        return cosines * self.get_numbers("PixelSpacing").reshape(2, 1)[::-1]


def read_volume(addresses: Sequence[FrameAddress]) -> Volume:
    with _translate_errors():
        frames, geometry = _sort_frames(_open_frames(addresses))
        volume = Volume.from_slices(_iterate_slices(frames, geometry), geometry)
    return replace(volume, dicom_frames=frames)


def decode_hu(addresses: Sequence[FrameAddress]) -> Generator[np.ndarray]:
    """Yields each frame in HU, in its stored orientation."""
    with _translate_errors():
        frames = _open_frames(addresses)
        images = zip(frames, _decode_frames(frames), strict=True)
    for _ in frames:
        with _translate_errors():
            frame, stored = next(images)
            hu = frame.to_hu(stored)
        yield hu


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        with suppress_pydicom_output():
            yield
    except UserError, MemoryError:
        raise
    except Exception:  # Of many types, and their text may quote the header.
        raise UserError(DAMAGED) from None


def _open_frames(addresses: Sequence[FrameAddress]) -> list[Frame]:
    get_header = cache(lambda path: read_header(path)[0])
    frames = [Frame(path, get_header(path), index) for path, index in addresses]
    sizes = {(frame.header.Rows, frame.header.Columns) for frame in frames}
    if len(sizes) > 1:
        raise _build_mismatch_error("matrix size")
    check_size((len(frames), *sizes.pop()))
    return frames


def _sort_frames(frames: list[Frame]) -> tuple[tuple[Frame, ...], VoxelGrid]:
    """Sorts the frames from the feet up by position alone; names and numbers often mislead."""
    steps = frames[0].pixel_steps
    if any(np.abs(frame.pixel_steps - steps).max() > 1e-3 for frame in frames):
        raise _build_mismatch_error("pixel spacing or orientation")
    normal = np.cross(*frames[0].get_numbers("ImageOrientationPatient").reshape(2, 3))
    normal *= np.sign(normal[2])
    default_position = (0, 0, 0) if len(frames) == 1 else None
    positions = np.array(
        [frame.get_numbers("ImagePositionPatient", default_position) for frame in frames]
    )
    order = np.argsort(positions @ normal)
    positions = positions[order]
    _check_distinct(positions @ normal)
    thickness = abs(frames[0].get_numbers("SliceThickness", 1)) or 1
    affine = np.eye(4)
    affine[:3] = np.column_stack([*steps, normal * thickness, positions[0]])
    header = frames[0].header
    geometry = VoxelGrid.from_affine(affine, (header.Columns, header.Rows, len(frames)))
    origins = geometry.origins[0] + (positions - positions[0])
    return tuple(frames[i] for i in order), replace(geometry, origins=origins)


def _check_distinct(heights: np.ndarray) -> None:
    if not np.isfinite(heights).all():
        raise UserError(DAMAGED)
    if repeats := int((np.diff(heights) < POSITION_TOLERANCE_MM).sum()):
        raise UserError(
            f"The series has repeated positions ({repeats} of {len(heights)} slices): it holds "
            "phases or time points with different pixels, and no AcquisitionNumber separates "
            "them. Keep one slice at each position."
        )


def _build_mismatch_error(what: str) -> UserError:
    return UserError(
        f"The slices of the series differ in {what}. Give the files of one stack alone."
    )


def _iterate_slices(
    frames: Sequence[Frame], geometry: VoxelGrid
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    for frame, pixels in zip(frames, _decode_frames(frames), strict=True):
        stored = geometry.layout.to_view(pixels.T)[0]
        yield frame.to_hu(stored), _find_tagged_padding(stored, frame)


def _decode_frames(frames: Sequence[Frame]) -> Iterator[np.ndarray]:
    addresses = [(str(frame.path), frame.index) for frame in frames]
    syntaxes = {frame.header.file_meta.get("TransferSyntaxUID") for frame in frames}
    if syntaxes <= {None, uid.RLELossless, *uid.UncompressedTransferSyntaxes}:
        return decode(addresses)
    return decode_in_child(addresses, (frames[0].header.Rows, frames[0].header.Columns))


def _find_tagged_padding(stored: np.ndarray, frame: Frame) -> np.ndarray | None:
    ends = [frame.header.get("PixelPaddingValue"), frame.header.get("PixelPaddingRangeLimit")]
    # The cast undoes a common mistake: -2000 written as the unsigned 63536.
    values = np.array([end for end in ends if isinstance(end, int)]).astype(stored.dtype)
    if not values.size:
        return None
    fill_hu = frame.to_hu(values).max()
    if frame.header.get("LossyImageCompression") == "01" and fill_hu <= -2000:
        return frame.to_hu(stored) < (fill_hu + AIR_HU) / 2  # Compression has blurred the fill.
    return (values.min() <= stored) & (stored <= values.max())
