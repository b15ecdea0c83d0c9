"""Writing a map as a DICOM series in the source's study. These files identify the patient."""

import hashlib
import uuid
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.valuerep import format_number_as_ds

from ..errors import UserError
from ..units import WINDOW_HU
from .checks import MAX_ABS_HU
from .dicom import Frame
from .dicom_files import (
    MANUFACTURER,
    get_text,
    is_derived_by_ctsde,
    read_header,
    suppress_pydicom_output,
)
from .volume import Volume

_PATIENT_GROUPS = (0x0010, 0x0012)
_REQUIRED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "PatientPosition"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
    *("PositionReferenceIndicator", "KVP", "AcquisitionNumber"),
)
_OPTIONAL = (
    *("SpecificCharacterSet", "StudyDescription", "BodyPartExamined"),
    *("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod"),
    *("TimezoneOffsetFromUTC", "IssuerOfAccessionNumberSequence", "BurnedInAnnotation"),
    "LongitudinalTemporalInformationModified",
)
_CONTRAST_BOLUS = (  # PS3.3 C.7.6.4.
    *("ContrastBolusAgent", "ContrastBolusAgentSequence", "ContrastBolusRoute"),
    *("ContrastBolusAdministrationRouteSequence", "ContrastBolusVolume", "ContrastBolusTotalDose"),
    *("ContrastBolusStartTime", "ContrastBolusStopTime", "ContrastFlowRate"),
    *("ContrastFlowDuration", "ContrastBolusIngredient", "ContrastBolusIngredientConcentration"),
)
_CODE_KEYWORDS = (
    *("CodeValue", "LongCodeValue", "URNCodeValue", "CodeMeaning"),
    *("CodingSchemeDesignator", "CodingSchemeVersion"),
)
_SERIES_NUMBERS = {"mean": 9001, "std": 9002, "lower": 9003, "upper": 9004}
_OUTWARDS = {"lower": np.floor, "upper": np.ceil}  # Storing a bound must not narrow it.


def write_series(directory: Path, name: str, values: np.ndarray, like: Volume) -> None:
    """Writes 00001.dcm and so on to `directory`, in place of an earlier series. Other files stay.

    The UIDs follow from the source and the values, so the same result gives the same bytes.
    """
    if not like.is_dicom:
        raise UserError(
            "DICOM results need a DICOM input, whose study they join. Use the NIfTI maps."
        )
    if np.isnan(values).any():
        raise ValueError(f"The {name} map holds NaN, which DICOM cannot store.")
    directory.parent.mkdir(parents=True, exist_ok=True)
    with (
        suppress_pydicom_output(),
        TemporaryDirectory(prefix=".unfinished.", dir=directory.parent) as staging,
    ):
        _write_slices(Path(staging), name, values, like)
        directory.mkdir(exist_ok=True)
        for path in directory.glob("[0-9]" * 5 + ".dcm"):
            with suppress(Exception):  # A file that cannot be parsed is not known to be ours.
                if is_derived_by_ctsde(read_header(path)[0]):
                    path.unlink()
        for path in sorted(Path(staging).iterdir()):
            path.replace(directory / path.name)


def _write_slices(directory: Path, name: str, values: np.ndarray, like: Volume) -> None:
    image = _copy_patient_and_study(like)
    _describe_series(image, name, values, like)
    _describe_pixels(image, name, values)
    planes = like.as_stored(values).T
    for number, (plane, frame) in enumerate(zip(planes, like.dicom_frames, strict=True), 1):
        _describe_slice(image, number, frame)
        levels = plane.clip(-MAX_ABS_HU, MAX_ABS_HU) / float(image.RescaleSlope)
        image.PixelData = (
            _OUTWARDS.get(name.removeprefix("band_"), np.rint)(levels).astype("<i2").tobytes()
        )
        image.save_as(directory / f"{number:05}.dcm", enforce_file_format=True)


def _copy_patient_and_study(like: Volume) -> Dataset:
    source, image = like.dicom_frames[0].header, Dataset()
    inherited = [tag for tag in source.keys() if tag.group in _PATIENT_GROUPS and tag.element]  # noqa: SIM118
    for key in (*inherited, *_REQUIRED, *_OPTIONAL):
        if key in source:
            image.add(deepcopy(source[key]))
    _copy_contrast_module(image, like)
    image.remove_private_tags()
    for keyword in _REQUIRED:
        image.setdefault(keyword, None)
    # Laterality is required for paired body parts and forbidden for others, unless this is there.
    image.ImageLaterality = get_text(source, "ImageLaterality") or get_text(source, "Laterality")
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
        setattr(
            image, keyword, get_text(source, keyword) or _derive_uid(keyword, _hash_array(like.hu))
        )
    return image


def _copy_contrast_module(image: Dataset, like: Volume) -> None:
    """The CT Image IOD requires the Contrast/Bolus module if contrast media were used."""
    headers = [frame.header for frame in like.dicom_frames]
    source = max(headers, key=lambda header: sum(bool(header.get(k)) for k in _CONTRAST_BOLUS))
    keywords = [keyword for keyword in _CONTRAST_BOLUS if keyword in source]
    for keyword in keywords:
        image.add(deepcopy(source[keyword]))
    agents = image.get("ContrastBolusAgentSequence") or []
    for agent in agents:  # In enhanced files, items also hold attributes that this IOD lacks.
        for element in list(agent):
            if element.keyword not in _CODE_KEYWORDS:
                del agent[element.tag]
    if keywords:
        image.setdefault(
            "ContrastBolusAgent", get_text(agents[0], "CodeMeaning") if agents else None
        )


def _describe_series(image: Dataset, name: str, values: np.ndarray, like: Volume) -> None:
    source = get_text(like.dicom_frames[0].header, "SeriesInstanceUID")
    image.SeriesInstanceUID = _derive_uid(
        image.StudyInstanceUID,
        source,
        name,
        _hash_array(values),
        _hash_array(like.slice_positions_mm),
    )
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    image.SOPClassUID, image.Modality, image.Manufacturer = uid.CTImageStorage, "CT", MANUFACTURER
    image.ImageType = ["DERIVED", "SECONDARY", "AXIAL"]
    image.SeriesNumber = _SERIES_NUMBERS.get(name, 9005)
    image.SeriesDescription = f"{MANUFACTURER} {name} (research only)"
    image.DerivationDescription = f"Posterior sampling with a learned prior: {name}, in HU"
    image.ImageComments = "For research only. Not for diagnosis."


def _describe_pixels(image: Dataset, name: str, values: np.ndarray) -> None:
    peak = float(np.clip(max(values.max(), -values.min()), 16, MAX_ABS_HU))
    image.SamplesPerPixel, image.PhotometricInterpretation = 1, "MONOCHROME2"
    image.BitsAllocated, image.BitsStored, image.HighBit, image.PixelRepresentation = 16, 16, 15, 1
    # A power of two is exact both as a float and as a short decimal string.
    image.RescaleSlope = str(2.0 ** max(np.ceil(np.log2(peak / 32767)), -10))
    image.RescaleIntercept, image.RescaleType = 0, "HU"
    low, high = (0, round(peak)) if name == "std" else WINDOW_HU
    image.WindowCenter, image.WindowWidth = (low + high) / 2, high - low


def _describe_slice(image: Dataset, number: int, frame: Frame) -> None:
    image.InstanceNumber = number
    image.SOPInstanceUID = _derive_uid(image.SeriesInstanceUID, str(number))
    image.Rows, image.Columns = frame.header.Rows, frame.header.Columns
    image.ImagePositionPatient = _format_decimals(
        frame.get_numbers("ImagePositionPatient", (0, 0, 0))
    )
    for keyword in ("ImageOrientationPatient", "PixelSpacing", "SliceThickness"):
        setattr(image, keyword, _format_decimals(frame.get_numbers(keyword, ())))
    image.pop("SourceImageSequence", None)
    if get_text(frame.header, "SOPClassUID") and get_text(frame.header, "SOPInstanceUID"):
        image.SourceImageSequence = [_build_source_reference(frame)]


def _build_source_reference(frame: Frame) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID = frame.header.SOPClassUID
    item.ReferencedSOPInstanceUID = frame.header.SOPInstanceUID
    if "PerFrameFunctionalGroupsSequence" in frame.header:
        item.ReferencedFrameNumber = frame.index + 1
    return item


def _format_decimals(numbers: np.ndarray) -> list[str]:
    return [format_number_as_ds(float(number)) for number in numbers.flat]


def _hash_array(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()


def _derive_uid(*sources: str) -> str:
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, ' '.join(('ctsde', *sources))).int}"
