"""Opening one DICOM file, and telling from its header whether it holds axial CT slices."""

import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, uid
from pydicom.filereader import read_partial

from .checks import MAX_SLICES
from .dicom_units import declares_other_units
from .skipped_files import OWN_OUTPUT

DAMAGED = (
    "A DICOM file of this scan is truncated, damaged or in an unsupported encoding. "
    "Copy the series again, or export it uncompressed."
)
REFORMATS = "coronal or sagittal images"
PARAMETRIC_MAPS = "maps whose units are not Hounsfield units (HU)"
MANUFACTURER = "ctsde"
"""Identifies the derived series that ctsde writes."""

_CT_CLASSES = {
    uid.CTImageStorage,
    uid.EnhancedCTImageStorage,
    uid.LegacyConvertedEnhancedCTImageStorage,
}
_ACQUISITION_KEYWORDS = {  # In enhanced files, and in classic ones.
    "FrameAcquisitionNumber": "AcquisitionNumber",
    "TemporalPositionIndex": "TemporalPositionIdentifier",
    "StackID": "StackID",
}
_VALUE_MAPPING = "RealWorldValueMappingSequence"
_MODALITY = 0x00080060
_PIXEL_DATA = {0x7FE00008, 0x7FE00009, 0x7FE00010}
_PLACEHOLDER = re.compile(r"(anon[a-z]*|unknown|none|removed|patient|name|id|[0\W_])*+", re.I)
_MIN_AXIAL_COSINE = 0.8  # 37 degrees; gantries tilt by 30 at most.
_MODALITIES = {"MR", "PT", "NM", "US", "CR", "DX", "MG", "XA", "RF", "SR", "SEG", "ECG", "OT"}
_MODALITIES |= {"RTDOSE", "RTPLAN", "RTSTRUCT", "RTIMAGE"}


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """What sorting one frame into a series needs. Identifiers that a file lacks are empty."""

    path: Path
    person: str = ""
    study: str = ""
    series: str = ""
    number: int = 0
    index: int = 0
    shape: tuple[int, int] = (0, 0)
    z_mm: float | None = None
    """The position along the slice normal."""
    acquisition: tuple[int, ...] = ()
    """The acquisition number, temporal position and stack ID, each 0 if absent."""
    acquisition_time: str = ""
    image_type: tuple[str, ...] = ()
    has_other_units: bool = False
    other_content: str | None = None
    """What the file holds, if that is not axial CT."""
    damaged: bool = False
    misnamed: bool = False
    """Only its suffix says DICOM, so it is no slice of the series that it lies beside."""

    @property
    def is_derived(self) -> bool:
        return "DERIVED" in self.image_type


def group_by[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


@contextmanager
def suppress_pydicom_output() -> Iterator[None]:
    """Silences pydicom, whose warnings and log lines quote header values."""
    logger = logging.getLogger("pydicom")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.disabled = was_disabled


def read_header(path: Path) -> tuple[Dataset, bool]:
    """Everything ahead of the pixels, and whether pixels follow."""
    has_pixels = False

    def at_pixels(tag: int, *_: Any) -> bool:
        nonlocal has_pixels
        has_pixels = tag in _PIXEL_DATA
        return has_pixels

    with path.open("rb") as file:
        return read_partial(file, at_pixels, force=True), has_pixels


def get_frame_value(header: Dataset, frame: int, group: str, keyword: str) -> Any:
    """An attribute of one frame, or None. Enhanced files keep it in the sequence `group`."""
    for item in [*_get_group_items(header, frame, group), header]:
        if keyword in item and not item[keyword].is_empty:
            return item[keyword].value
    return None


def _get_group_items(header: Dataset, frame: int, group: str) -> list[Dataset]:
    per_frame = header.get("PerFrameFunctionalGroupsSequence") or []
    shared = header.get("SharedFunctionalGroupsSequence") or []
    return [
        item for each in (*per_frame[frame : frame + 1], *shared) for item in each.get(group) or []
    ]


def get_frame_count(header: Dataset) -> int:
    return max(int(header.get("NumberOfFrames") or 1), 1)


def get_text(header: Dataset, keyword: str) -> str:
    return str(header.get(keyword) or "").strip()


def is_derived_by_ctsde(header: Dataset) -> bool:
    """Reads two attributes, since a de-identifier may remove either."""
    description = get_text(header, "SeriesDescription")
    return get_text(header, "Manufacturer") == MANUFACTURER or bool(
        re.fullmatch(rf"{MANUFACTURER} \S+ \(research only\)", description)
    )


def summarize_file(path: Path) -> list[Summary]:
    """Returns one summary for each CT frame of the file, or a single one for any other file."""
    try:
        with path.open("rb") as file:
            start = file.read(132)
        if any(start) and start[128:] != b"DICM" and not start.startswith((b"\2\0", b"\x08\0")):
            return [Summary(path, damaged=True, misnamed=True)]
        with suppress_pydicom_output():
            return _summarize_header(path, *read_header(path))
    except Exception:  # pydicom meets a damaged file with errors of a dozen types.
        return [Summary(path, damaged=True)]


def _summarize_header(path: Path, header: Dataset, has_pixels: bool) -> list[Summary]:
    names = [get_text(header, "PatientID"), get_text(header, "PatientName")]
    person = next((name for name in names if not _PLACEHOLDER.fullmatch(name)), "")
    study, series = get_text(header, "StudyInstanceUID"), get_text(header, "SeriesInstanceUID")
    summary = Summary(path, person, study, series, _parse_integer(header, "SeriesNumber"))
    other_content = _describe_other_content(header, has_pixels)
    if other_content or not has_pixels:
        return [replace(summary, other_content=other_content, damaged=not other_content)]
    count = min(get_frame_count(header), MAX_SLICES + 1)  # The reader refuses that many.
    if "PerFrameFunctionalGroupsSequence" not in header:
        first = _summarize_frame(summary, header, 0)
        return [replace(first, index=index) for index in range(count)]
    return [_summarize_frame(summary, header, index) for index in range(count)]


def _summarize_frame(summary: Summary, header: Dataset, index: int) -> Summary:
    get_value = partial(get_frame_value, header, index)
    frame_type = get_value("CTImageFrameTypeSequence", "FrameType") or header.get("ImageType")
    image_type = tuple(re.findall(r"\w+", str(frame_type or "").upper()))
    cosines = get_value("PlaneOrientationSequence", "ImageOrientationPatient")
    normal = np.cross(cosines[:3], cosines[3:]) if cosines else np.array([0, 0, 1])
    if "LOCALIZER" in image_type:
        return replace(summary, other_content="localizers")
    if abs(normal[2]) < _MIN_AXIAL_COSINE:
        return replace(summary, other_content=REFORMATS)
    position = get_value("PlanePositionSequence", "ImagePositionPatient")
    z_mm = np.dot(position, normal) * np.sign(normal[2]) if position else np.nan
    content = next(iter(_get_group_items(header, index, "FrameContentSequence")), header)
    mappings = _get_group_items(header, index, _VALUE_MAPPING) or header.get(_VALUE_MAPPING) or []
    rescale_type = str(get_value("PixelValueTransformationSequence", "RescaleType") or "")
    return replace(
        summary,
        index=index,
        shape=(int(header.Rows), int(header.Columns)),
        z_mm=float(z_mm) if np.isfinite(z_mm) else None,
        acquisition=tuple(
            _parse_integer(content, enhanced) or _parse_integer(header, classic)
            for enhanced, classic in _ACQUISITION_KEYWORDS.items()
        ),
        acquisition_time=get_text(content, "FrameAcquisitionDateTime")
        or get_text(header, "AcquisitionDate") + get_text(header, "AcquisitionTime"),
        image_type=image_type,
        has_other_units=declares_other_units(rescale_type, image_type, mappings),
    )


def _parse_integer(dataset: Dataset, keyword: str) -> int:
    """Returns the first integer in the attribute, or 0. De-identifiers put words in these."""
    try:
        digits = re.search(r"\d+", get_text(dataset, keyword))
    except ValueError, OverflowError:
        return 0
    return int(digits[0]) if digits else 0


def _describe_other_content(header: Dataset, has_pixels: bool) -> str | None:
    modality = get_text(header, "Modality")
    kind = get_text(header.file_meta, "MediaStorageSOPClassUID") or get_text(header, "SOPClassUID")
    # A file that was cut short may end in the middle of this UID.
    may_be_ct = any(ct.startswith(kind) for ct in _CT_CLASSES)
    if modality not in ("CT", "", "C"):
        return f"modality {modality}" if modality in _MODALITIES else "another modality"
    if not has_pixels:
        ends_before_modality = max(header.keys(), default=0) <= _MODALITY
        is_truncated = may_be_ct and (kind or modality or ends_before_modality)
        return None if is_truncated else "files without an image"
    if not (modality or may_be_ct):
        return "another modality"
    if is_derived_by_ctsde(header):
        return OWN_OUTPUT
    if "LOCALIZER" in get_text(header, "ImageType"):
        return "localizers"
    cosines = get_frame_value(header, 0, "PlaneOrientationSequence", "ImageOrientationPatient")
    is_color = header.get("SamplesPerPixel", 1) != 1
    is_color |= get_text(header, "PhotometricInterpretation") == "PALETTE COLOR"
    if is_color or not (cosines or kind in _CT_CLASSES):
        return "screen captures or images without an orientation"
    return PARAMETRIC_MAPS if kind == uid.ParametricMapStorage else None
