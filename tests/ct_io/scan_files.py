"""An asymmetric phantom, and writers that store it in the ways that scanners and tools do."""

import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom import Dataset, FileMetaDataset, uid

from ctsde.ct_io.scans import find_scans

PYDICOM_FILES = Path(pydicom.__file__).parent / "data" / "test_files"
NIBABEL_FILES = Path(nib.__file__).parent / "tests" / "data"
REAL = Path(__file__).resolve().parents[3] / "shared" / "ct"
NAME, PATIENT_ID = "Müller^Zoë", "MRN-4711"
ORIGIN = np.array([-11.0, -20.0, 30.0])
STEPS = np.array([[0, 0, 2.5], [0, 0.8, 0], [0.6, 0, 0]])  # To the next slice, row and column.
TILTED = np.array([[0, 0, 2.5], [0, 0.8 * 0.96, -0.8 * 0.28], [0.6, 0, 0]])
CORONAL = np.array([[0, 2.5, 0], [0, 0, -0.8], [0.6, 0, 0]])


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def phantom(slices=4):
    """Whole HU in the standard view. Its noise leaves it no symmetry."""
    rows, columns = np.mgrid[:40, :36]
    body = np.where(np.hypot(rows - 21, columns - 16) < 13, 40, -990)
    hu = body + np.random.default_rng(0).integers(-25, 25, (slices, 40, 36))
    hu[0, 12:15, 20:23] = 900
    return hu.astype(np.float32)


def outside_the_circle():
    rows, columns = np.mgrid[:40, :36]
    return np.broadcast_to(np.hypot(rows - 19.5, columns - 17.5) > 20, phantom().shape)


def positions(count=4):
    return ORIGIN + np.arange(count)[:, None] * STEPS[0]


def read(path, series=None):
    (scan,) = find_scans(path, series)
    return scan.read()


def nifti_image(hu=None, steps=STEPS, kind=nib.Nifti1Image):
    lps = np.vstack([np.column_stack([*steps[::-1], ORIGIN]), [0, 0, 0, 1]])
    return kind((phantom() if hu is None else hu).T, np.diag([-1, -1, 1, 1]) @ lps)


def saved(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(image, path)
    return path


def dicom_slices(hu=None, *, at=None, steps=STEPS, turn=lambda a: a, dtype="<i2", **tags):
    """Classic CT slices. `turn` rearranges each image, and the header follows it truthfully."""
    hu = phantom() if hu is None else hu
    at = positions(len(hu)) if at is None else at
    rows, columns = (turn(grid)[..., None] for grid in np.indices(hu.shape[1:]))
    offsets = rows * steps[1] + columns * steps[2]
    moves = np.array([offsets[0, 1], offsets[1, 0]]) - offsets[0, 0]
    sizes = np.linalg.norm(moves, axis=1)
    tags = {
        **_COMMON,
        "ImageOrientationPatient": (moves / sizes[:, None]).round(8).ravel().tolist(),
        "PixelSpacing": sizes[::-1].round(8).tolist(),
        "PixelRepresentation": int(dtype == "<i2"),
        "Rows": offsets.shape[0],
        "Columns": offsets.shape[1],
        **tags,
    }
    slices = []
    for number, (image, position) in enumerate(zip(hu, at, strict=True), 1):
        ds = dataset(SOPInstanceUID=uid.generate_uid(), InstanceNumber=number, **tags)
        ds.ImagePositionPatient = (position + offsets[0, 0]).round(6).tolist()
        ds.PixelData = (
            ((turn(image) - ds.RescaleIntercept) / ds.RescaleSlope).astype(dtype).tobytes()
        )
        ds.file_meta = FileMetaDataset()
        ds.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        slices.append(ds)
    return slices


def enhanced(slices):
    """One Enhanced CT file, whose geometry and rescale are in functional groups alone."""

    def group(source, *keywords):
        return [dataset(**{keyword: source.pop(keyword).value for keyword in keywords})]

    ds = slices[0]
    ds.PerFrameFunctionalGroupsSequence = [
        dataset(
            PlanePositionSequence=group(each, "ImagePositionPatient"),
            PixelValueTransformationSequence=group(each, "RescaleSlope", "RescaleIntercept"),
        )
        for each in slices
    ]
    ds.SharedFunctionalGroupsSequence = [
        dataset(
            PlaneOrientationSequence=group(ds, "ImageOrientationPatient"),
            PixelMeasuresSequence=group(ds, "PixelSpacing", "SliceThickness"),
        )
    ]
    ds.SOPClassUID, ds.NumberOfFrames = uid.EnhancedCTImageStorage, len(slices)
    ds.PixelData = b"".join(each.PixelData for each in slices)
    return [ds]


def dataset(**tags):
    ds = Dataset()
    ds.update(tags)
    return ds


def write(slices, directory, prefix="IM"):
    directory.mkdir(parents=True, exist_ok=True)
    for number, ds in enumerate(slices):
        ds.save_as(directory / f"{prefix}{number}", enforce_file_format=True)
    return directory


_COMMON = {
    "SpecificCharacterSet": "ISO_IR 192",
    "SOPClassUID": uid.CTImageStorage,
    "Modality": "CT",
    "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
    "PatientName": NAME,
    "PatientID": PATIENT_ID,
    "PatientPosition": "HFS",
    "StudyInstanceUID": "2.25.1",
    "SeriesInstanceUID": "2.25.2",
    "FrameOfReferenceUID": "2.25.3",
    "SeriesNumber": 2,
    "SeriesDescription": "Venous phase",
    "StudyID": "1",
    "StudyDate": "20200101",
    "StudyTime": "120000",
    **dict.fromkeys(["PatientBirthDate", "PatientSex", "ReferringPhysicianName", "KVP"]),
    **dict.fromkeys(["AccessionNumber", "PositionReferenceIndicator", "AcquisitionNumber"]),
    "Manufacturer": "Test",
    "BodyPartExamined": "ABDOMEN",
    "SliceThickness": 2.5,
    "SamplesPerPixel": 1,
    "PhotometricInterpretation": "MONOCHROME2",
    "BitsAllocated": 16,
    "BitsStored": 16,
    "HighBit": 15,
    "RescaleSlope": 1,
    "RescaleIntercept": -1024,
}
