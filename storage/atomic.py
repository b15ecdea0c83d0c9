"""Atomic file writes: a partially written file never has the final name."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def get_temporary_path(path: Path) -> Path:
    """Returns the temporary path that `atomic_write` uses for `path`."""
    return path.with_name(f".unfinished.{path.name}")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a hidden path with the same suffixes, and renames it to `path` on success."""
    temporary_path = get_temporary_path(path)
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(
            json.dumps(value, indent=2, allow_nan=False) + "\n", encoding="utf-8"
        )
