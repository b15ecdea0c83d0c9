"""The manifest of an output directory: the files that each mode wrote, and from which inputs.

ctsde replaces or deletes a result only if the manifest lists it. A name is listed before its file
is written, and its checksum afterwards, so an interrupted run leaves no unlisted result.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Self

import filelock

from ..errors import UserError, require
from ..parallel import map_in_threads
from . import migrations
from .atomic import get_temporary_path, write_json
from .checksums import compute_checksum, find_damaged_files

MANIFEST_NAME = ".ctsde"
FORMAT_VERSION = 2


class OutputConflictError(UserError):
    """The output directory holds files that this run must not replace, or another run holds it."""


@dataclass
class Manifest:
    """One mode's entry in the manifest.

    Attributes:
        fingerprint: Covers all that the computed values depend on. None if there are no results
            to protect.
        output_fingerprint: Covers what changes the files but not the values, such as a title.
            None until the files are complete.
        files: The checksum of each file by relative POSIX path, or None if none is recorded.
    """

    directory: Path
    mode: str
    fingerprint: str | None
    output_fingerprint: str | None
    files: dict[str, str | None]

    @classmethod
    def load(cls, directory: Path, mode: str) -> Self:
        entry = _read_entries(directory).get(mode, {})
        fingerprints = entry.get("fingerprint"), entry.get("output_fingerprint")
        return cls(directory, mode, *fingerprints, entry.get("files", {}))

    def save(self) -> None:
        entry = {key: getattr(self, key) for key in ("fingerprint", "output_fingerprint", "files")}
        with acquire_state_lock(self.directory):
            entries = _read_entries(self.directory) | {self.mode: entry}
            content = {"format_version": FORMAT_VERSION, "modes": entries}
            write_json(self.directory / MANIFEST_NAME, content)

    def start(self, fingerprint: str, names: Iterable[str], overwrite: bool) -> None:
        """Prepares the directory for a run that will write the files `names`.

        With `overwrite`, deletes the recorded files. Without it, they must have `fingerprint`.

        Raises:
            OutputConflictError: Before anything is changed.
        """
        names = list(names)
        self.reject_unrecorded_files(names)
        is_changed = self.fingerprint != fingerprint
        has_results = self.fingerprint and any((self.directory / n).exists() for n in self.files)
        if is_changed and has_results and not overwrite:
            raise OutputConflictError(
                f"{self.directory} holds results of another input, prior or settings, or of "
                "another ctsde version. Give another --workdir, or --overwrite to replace them."
            )
        if is_changed or overwrite:
            for name in self.files:
                self._delete_file(name)
            self.fingerprint, self.output_fingerprint, self.files = fingerprint, None, {}
        self.reserve(names)

    def reject_unrecorded_files(self, names: Iterable[str]) -> None:
        """Raises OutputConflictError if writing `names` would replace a file of the user's."""
        for name in (name for name in names if name not in self.files):
            parents = [self.directory / parent for parent in PurePosixPath(name).parents]
            if os.path.lexists(self.directory / name) or any(p.is_file() for p in parents):
                raise OutputConflictError(
                    f"{self.directory} holds {name}, which --mode={self.mode} would replace and "
                    "did not write. Move it, or give another --workdir."
                )

    def reserve(self, names: Iterable[str]) -> None:
        """Lists files that are about to be written."""
        names = list(names)
        self.reject_unrecorded_files(names)
        self.files = dict.fromkeys(names) | self.files
        self.save()

    def record_checksums(self, names: Iterable[str], output_fingerprint: str | None = None) -> None:
        """Marks files as completely written."""
        paths = {name: self.directory / name for name in names}
        self.files |= zip(paths, map_in_threads(compute_checksum, paths.values()), strict=True)
        self.output_fingerprint = output_fingerprint
        self.save()

    def are_intact(self, names: Iterable[str]) -> bool:
        """Returns whether each file exists with its recorded checksum."""
        checksums = {name: self.files.get(name) for name in names}
        return all(checksums.values()) and not find_damaged_files(self.directory, checksums)

    def _delete_file(self, name: str) -> None:
        path = self.directory / name
        for each_path in (path, get_temporary_path(path)):
            if each_path.is_file() or each_path.is_symlink():
                each_path.unlink()
        with suppress(OSError):  # The directory is not empty.
            for parent in PurePosixPath(name).parents[:-1]:
                (self.directory / parent).rmdir()


def acquire_state_lock(directory: Path) -> filelock.BaseFileLock:
    """Returns the lock that is held briefly to update the manifest or to take a run's locks."""
    directory.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(directory / ".ctsde.state.lock")


def _read_entries(directory: Path) -> dict[str, dict[str, Any]]:
    path = directory / MANIFEST_NAME
    if not path.exists():
        return {}
    try:
        content = json.loads(path.read_bytes())
        if "format_version" not in content:
            return migrations.migrate_manifest(directory, content)
        version, entries = int(content["format_version"]), content["modes"]
        names = [PurePosixPath(n) for entry in entries.values() for n in entry["files"].keys()]  # noqa: SIM118
        if any(name.is_absolute() or ".." in name.parts for name in names):
            raise ValueError("a listed file is outside the directory")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise OutputConflictError(
            f"{path}, the list of the files that ctsde wrote there, is damaged. Give another "
            "--workdir, or remove that file and the results. Keep checkpoints: training resumes."
        ) from error
    require(
        version <= FORMAT_VERSION,
        f"{path} has format {version}; this release reads up to {FORMAT_VERSION}. Upgrade ctsde.",
    )
    return entries
