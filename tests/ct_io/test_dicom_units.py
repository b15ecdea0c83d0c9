import numpy as np
import pytest

from ctsde.ct_io.scans import find_scans
from ctsde.errors import UserError
from ctsde.tests.ct_io.scan_files import dataset, dicom_slices, enhanced, phantom, read, write


def build_mapping(unit):
    item = dataset(MeasurementUnitsCodeSequence=[dataset(CodeValue=unit)])
    return {"RealWorldValueMappingSequence": [item]}


@pytest.mark.parametrize(
    "tags",
    [
        *({"RescaleType": name} for name in ("hu", "H.U.", "HU_MOD", "US", "Houndsfield Unit")),
        {"RescaleType": "HOUNSFIELD UNITS (HU)"},
        build_mapping("[hnsf'U]"),
        {"ImageType": ["ORIGINAL", "PRIMARY", "PERFUSION", "NONE"]},
        {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "VMI"]},
    ],
)
def test_every_declaration_of_hu_is_read(tmp_path, tags):
    np.testing.assert_array_equal(read(write(dicom_slices(**tags), tmp_path)).hu, phantom())


@pytest.mark.parametrize(
    "tags",
    [
        *({"RescaleType": name} for name in ("MGML", "Z_EFF", "HU/s", "%")),
        {"RescaleType": "HU", **build_mapping("mg/cm3")},
        {"RescaleType": "US", "ImageType": ["DERIVED", "PRIMARY", "PERFUSION"]},
        {"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "MTT"]},
    ],
)
def test_a_parametric_map_is_skipped_and_named(tmp_path, caplog, tags):
    write(dicom_slices(), tmp_path / "ct")
    write(dicom_slices(SeriesInstanceUID="2.25.8", **tags), tmp_path / "map")
    assert [scan.name for scan in find_scans(tmp_path, every_series=True)] == ["ct"]
    assert f"not Hounsfield units (HU) in {tmp_path / 'map'}" in caplog.text


def test_units_in_a_functional_group(tmp_path):
    (ds,) = enhanced(dicom_slices())
    ds.SharedFunctionalGroupsSequence[0].update(build_mapping("ml/100ml/s"))
    with pytest.raises(UserError, match="not Hounsfield"):
        read(write([ds], tmp_path))
