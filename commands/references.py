"""Pairs each scan with its `--reference`: the true scan on the same grid."""

from collections.abc import Sequence

import numpy as np

from ..ct_io.scans import Scan, find_scans
from ..ct_io.volume import Volume
from ..errors import UserError, require
from .arguments import CommandArguments


def find_references(arguments: CommandArguments, scans: Sequence[Scan]) -> dict[str, Scan]:
    """Returns the reference of each scan by name: the one of its name, or else of its patient."""
    if arguments.reference is None:
        return {}
    require(
        not arguments.simulate, "With --simulate the input is the truth. Leave out --reference."
    )
    candidates = find_scans(arguments.reference)
    if len(scans) == len(candidates) == 1:
        return {scans[0].name: candidates[0]}
    references = {}
    for scan in scans:
        matches = [other for other in candidates if other.name == scan.name]
        matches = matches or [other for other in candidates if other.patient == scan.patient]
        require(
            len(matches) == 1,
            f"--reference holds {len(matches)} scans with the name or the patient of {scan.name}. "
            "Give exactly one.",
        )
        references[scan.name] = matches[0]
    return references


def check_reference(reference: Volume, scan: Volume) -> None:
    """Raises UserError, with the difference, unless both scans have one grid."""
    grid = reference.geometry
    if not reference.has_known_spacing:
        grid = grid.replace_spacing(scan.spacing_mm)
    if grid.matches(scan.geometry):
        return
    if reference.hu.shape != scan.hu.shape:
        difference = f"its shape is {reference.hu.shape}, and the scan's {scan.hu.shape}"
    elif not np.allclose(grid.steps[1:], scan.geometry.steps[1:], atol=1e-4):
        difference = (
            f"its pixels differ in size or direction, with {reference.spacing_mm} mm against "
            f"{scan.spacing_mm} mm"
        )
    else:
        offset_mm = np.linalg.norm(grid.origins - scan.geometry.origins, axis=1).max()
        difference = f"its slices are up to {offset_mm:.2f} mm from the scan's"
    raise UserError(
        f"The reference is on another grid: {difference}. Resample it to the scan's grid."
    )
