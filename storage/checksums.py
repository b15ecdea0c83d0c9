"""SHA-256 checksums, which detect a truncated or corrupted file."""

import hashlib
from collections.abc import Mapping
from pathlib import Path


def compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_checksums(directory: Path) -> dict[str, str]:
    """Returns the checksum of every file below `directory`, by relative POSIX path."""
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): compute_checksum(path) for path in paths}


def find_damaged_files(directory: Path, checksums: Mapping[str, str | None]) -> list[str]:
    """Returns the names in `checksums` whose file is missing or has another checksum."""
    return [
        name
        for name, expected in checksums.items()
        if not (directory / name).is_file() or compute_checksum(directory / name) != expected
    ]
