"""Reporting the files of an input directory that are not read as scans."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

log = logging.getLogger(__name__)

type SkippedFile = tuple[Path, str]
"""A path, and a noun phrase for its content."""

OWN_OUTPUT = "results written by ctsde"
_MAX_LISTED_NAMES = 8


def log_skipped_files(skipped: Iterable[SkippedFile]) -> None:
    """Logs one line for each directory and reason."""
    groups = defaultdict(list)
    for path, reason in sorted(set(skipped)):
        groups[path.parent, reason].append(path.name)
    for (directory, reason), names in groups.items():
        listing = ", ".join(names[:_MAX_LISTED_NAMES])
        if len(names) > _MAX_LISTED_NAMES:
            listing += f" and {len(names) - _MAX_LISTED_NAMES} more"
        log.warning("Skipping %s in %s: %s", reason, directory, listing)
