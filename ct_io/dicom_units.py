"""Whether the header of a CT frame declares Hounsfield units (HU)."""

import re
from collections.abc import Sequence

from pydicom import Dataset

# Matched against a name's letters. "US" (unspecified) is common in conventional scans.
_HU_OR_UNSPECIFIED = re.compile(
    r"(hou?n[ds]*f[ie]+ld|hnsfu|hu|(no)?units?|mod(ified)?|scale|ct(number|value)s?"
    r"|unspecified|unknown|none|us)*"
)
_PARAMETRIC_IMAGE_TYPE = re.compile(
    r"R?CB[FV]|R?MTT|TTP|T_?MAX|EFF_ATOMIC_NUM|Z_?EFF|ELECTRON_DENSITY"
    r"|MAT_(SPECIFIC|FRACTIONAL|VALUE_BASED)"
)


def declares_other_units(
    rescale_type: str, image_type: Sequence[str], value_mappings: Sequence[Dataset]
) -> bool:
    """Returns True for a perfusion, material or other parametric map.

    Args:
        rescale_type: The frame's RescaleType, or "".
        image_type: The values of its FrameType or ImageType.
        value_mappings: The items of its RealWorldValueMappingSequence.
    """
    units = [
        code for item in value_mappings for code in item.get("MeasurementUnitsCodeSequence") or []
    ]
    names = [str(code.get("CodeValue") or code.get("CodeMeaning") or "") for code in units]
    if not _allows_hu(rescale_type) or (names and not any(map(_allows_hu, names))):
        return True
    is_derived_perfusion = "DERIVED" in image_type and "PERFUSION" in image_type
    return any(map(_PARAMETRIC_IMAGE_TYPE.fullmatch, image_type)) or (
        is_derived_perfusion and not rescale_type.upper().startswith("H")
    )


def _allows_hu(unit_name: str) -> bool:
    return bool(_HU_OR_UNSPECIFIED.fullmatch(re.sub(r"[^a-z%]", "", unit_name.lower())))
