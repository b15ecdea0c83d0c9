"""Pairs each scan with its label map under `--labels`."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from ..ct_io.array_files import SUFFIX
from ..ct_io.scans import Scan
from ..errors import require
from .arguments import CommandArguments

log = logging.getLogger(__name__)


def find_label_files(arguments: CommandArguments, scans: Sequence[Scan]) -> dict[str, Path]:
    """Returns label maps by scan name, and logs the scans that have none.

    In a `--labels` directory, a map has the relative path of its scan under `--input`, or the
    scan's name, followed by any array suffix.
    """
    if arguments.labels is None:
        return {}
    if arguments.labels.is_file():
        require(
            len(scans) == 1,
            f"--labels names one file, but there are {len(scans)} scans. Give a directory.",
        )
        return {scans[0].name: arguments.labels}
    files_by_stem: dict[str, list[Path]] = {}
    for parent, _, names in os.walk(arguments.labels, followlinks=True):
        for path in (Path(parent, name) for name in sorted(names) if SUFFIX.search(name)):
            files_by_stem.setdefault(_get_relative_stem(path, arguments.labels), []).append(path)
    label_files, root = {}, arguments.input_path
    for scan in scans:
        stem = _get_relative_stem(Path(os.path.commonpath(scan.files)), root)
        parent_stem = _get_relative_stem(scan.files[0].parent, root)
        is_array = bool(SUFFIX.search(scan.files[0].name))
        stems = (stem, scan.name) if is_array else (scan.name, stem, parent_stem)
        matches = next((files_by_stem[each] for each in stems if each in files_by_stem), [])
        require(
            len(matches) < 2,
            f"--labels has several maps for scan {scan.name}: {', '.join(map(str, matches))}. "
            "Keep one.",
        )
        if matches:
            label_files[scan.name] = matches[0]
    require(
        label_files,
        f"No file under --labels={arguments.labels} matches a scan. Give each map the relative "
        f"path of its scan under --input, or the scan's name, like {scans[0].name}.nii.gz.",
    )
    if unmatched_names := [scan.name for scan in scans if scan.name not in label_files]:
        log.warning("--labels has no map for these scans: %s.", ", ".join(unmatched_names))
    return label_files


def _get_relative_stem(path: Path, root: Path) -> str:
    return SUFFIX.sub("", Path(os.path.relpath(path, root)).as_posix())
