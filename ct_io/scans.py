"""Finding the scans in a file or a directory, from names and headers alone."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import UserError
from . import array_files, nifti
from .array_files import read_labels
from .checks import LabelMapError
from .skipped_files import OWN_OUTPUT, SkippedFile, log_skipped_files
from .volume import Volume

if TYPE_CHECKING:
    from .dicom_series import Series

__all__ = ["WORKDIR_MARKER", "LabelMapError", "Scan", "find_scans", "read_labels"]

WORKDIR_MARKER = ".ctsde"
"""A directory that holds a file of this name has been a workdir."""

_MAP_NAME = re.compile(r"(mean|std|removed|quantile_.+|(band_)?(lower|upper)|sample_\d+)\.nii\.gz")
_OWN_HIDDEN_NAMES = (WORKDIR_MARKER, ".turn.lock", ".slices", ".unfinished.")
_DICOM_SUFFIX = re.compile(r"\.(dcm|dicom|ima)$", re.IGNORECASE)
_UNSAFE_IN_A_NAME = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|\ud800-\udfff]|^\.')


@dataclass(frozen=True)
class Scan:
    name: str
    """From its path, which may name a patient: for the console and result subdirectories only."""
    files: tuple[Path, ...]
    patient: str = field(repr=False)
    """Equal for scans of one patient, as far as headers tell. Never to be stored."""
    read: Callable[[], Volume] = field(repr=False, compare=False)
    """Reads the voxels. Raises UserError if it cannot, and LabelMapError for a label map."""


def find_scans(
    path: str | os.PathLike[str], series: str | None = None, *, every_series: bool = False
) -> list[Scan]:
    """Every NIfTI and .npy file, and one DICOM series for each patient, sorted by name.

    `series` picks among a patient's series; without it, `every_series` returns them all.
    Every file that is skipped is logged.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a scan, or a directory of scans.")
    root = path.parent if path.name.upper() == "DICOMDIR" and path.is_file() else path
    skipped: list[SkippedFile] = []
    scans, dicom_files = [], []
    for file in _walk(root, set(), skipped) if root.is_dir() else [root]:
        if not array_files.SUFFIX.search(file.name):
            if _is_dicom(file):
                dicom_files.append(file)
            else:
                skipped.append((file, "files in other formats"))
        elif _is_result_map(file, root):
            skipped.append((file, OWN_OUTPUT))
        else:
            scans.append(_build_array_scan(file, root))
    found: list[Series] = []
    other_dicom: list[SkippedFile] = []
    if dicom_files:
        from .dicom_series import find_series

        found, other_dicom = find_series(dicom_files)
    log_skipped_files(skipped + other_dicom)
    if found:
        scans += _build_dicom_scans(found, root, series, every_series, is_only_input=not scans)
    if not scans:
        contents = {reason for _, reason in other_dicom} | {OWN_OUTPUT} & {r for _, r in skipped}
        raise UserError(
            f"The input holds no axial CT, only {', '.join(sorted(contents))}. Give a CT scan."
            if contents
            else f"No scan was found in {path}. Give DICOM, .nii, .nii.gz or .npy files."
        )
    if series is not None and not dicom_files:
        raise UserError("--series picks a DICOM series, but the input has none. Leave it out.")
    return _make_names_unique(sorted(scans, key=lambda scan: (scan.name, scan.files)))


def _walk(directory: Path, visited: set[Path], skipped: list[SkippedFile]) -> Iterator[Path]:
    """Yields the regular files beneath `directory`, and appends other entries to `skipped`."""
    visited.add(directory.resolve())  # Links are followed, and may form a loop.
    try:
        entries = sorted(directory.iterdir())
    except OSError as error:
        raise UserError(f"{directory} cannot be listed ({error.strerror}). Move it.") from error
    for entry in entries:
        if entry.name.startswith("."):
            if not entry.name.startswith(_OWN_HIDDEN_NAMES):
                skipped.append((entry, "hidden entries"))
        elif entry.is_dir():
            if entry.resolve() in visited:
                skipped.append((entry, "directories already read under another path"))
            else:
                yield from _walk(entry, visited, skipped)
        elif entry.is_file() or not entry.exists():  # A broken link is an unreadable scan.
            yield entry
        else:
            skipped.append((entry, "special files"))


def _is_result_map(file: Path, root: Path) -> bool:
    """Whether ctsde wrote `file`. A simulated noisy.nii.gz is a scan if it is the input itself."""
    has_map_name = bool(_MAP_NAME.fullmatch(file.name))
    if file == root:
        return has_map_name and nifti.is_ctsde_map(file)
    # The name also identifies a map that is damaged, or that another program saved again.
    is_in_nested_workdir = file.parent != root and os.path.lexists(file.parent / WORKDIR_MARKER)
    return (has_map_name and is_in_nested_workdir) or nifti.is_ctsde_map(file)


def _is_dicom(path: Path) -> bool:
    if _DICOM_SUFFIX.search(path.name):
        return True
    try:
        with path.open("rb") as file:
            start = file.read(132)
    except OSError:
        return path.exists()  # It may be a slice, which must not go missing unnoticed.
    # Old archives leave out the preamble, and start at an early element of group 2 or 8.
    return start[128:] == b"DICM" or bool(re.match(rb"[\x02\x08]\0[\0-\x16]\0[A-Z\0-\x40]", start))


def _build_array_scan(file: Path, root: Path) -> Scan:
    patient = _hash_identity(array_files.SUFFIX.sub("", str(file.relative_to(root))))
    return Scan(_derive_name(file, root), (file,), patient, partial(array_files.read_volume, file))


def _build_dicom_scans(
    found: list[Series], root: Path, label: str | None, every_series: bool, is_only_input: bool
) -> list[Scan]:
    from . import dicom, dicom_series

    if label is not None or not every_series:
        found = dicom_series.select_series(found, label)
    scans = []
    for series in found:
        location = Path(os.path.commonpath(series.files))
        name = _derive_name(location, root)
        if series.label and location == root and len(found) > 1:
            name = f"series-{series.label}"
        read: Callable[[], Volume] = partial(dicom.read_volume, series.frames)
        if series.problem:
            read = partial(_raise_error, series.problem)
        scans.append(Scan(name, series.files, _hash_identity(series.patient), read))
    if is_only_input and len(found) == 1 and found[0].problem not in (None, dicom.DAMAGED):
        raise UserError(found[0].problem)
    return scans


def _raise_error(problem: str) -> Volume:
    raise UserError(problem)


def _hash_identity(identity: str) -> str:
    return hashlib.sha256(identity.encode(errors="backslashreplace")).hexdigest()


def _derive_name(location: Path, root: Path) -> str:
    relative = str(location.relative_to(root)) if location != root else root.absolute().name
    stem = _DICOM_SUFFIX.sub("", array_files.SUFFIX.sub("", relative))
    short = stem.encode(errors="replace")[-200:].decode(errors="ignore")
    return _UNSAFE_IN_A_NAME.sub("_", short) or "scan"


def _make_names_unique(scans: list[Scan]) -> list[Scan]:
    """Numbers the names that clash, even if only on a disk that ignores letter case."""
    plain, given, named = {scan.name.casefold() for scan in scans}, set[str](), []
    for scan in scans:
        name = scan.name
        if name.casefold() in given:
            numbered = (f"{scan.name}-{number}" for number in count(2))
            name = next(n for n in numbered if not (n.casefold() in plain or n.casefold() in given))
        given.add(name.casefold())
        named.append(replace(scan, name=name))
    return named
