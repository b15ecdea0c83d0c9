"""Arrays and a JSON header in one .npz file, without pickle."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from ..errors import UserError
from .atomic import atomic_write

_HEADER_KEY = "header"
_MAX_BYTES = 2**33
# zipfile raises RuntimeError for a corrupted flag, and OSError for a corrupted offset.
_CORRUPTION_ERRORS = (
    *(ValueError, EOFError, KeyError, SyntaxError, TokenError, RuntimeError, OSError),
    *(zipfile.BadZipFile, zlib.error),
)


def save(path: Path, arrays: Mapping[str, Any], header: Any = None, compress: bool = False) -> None:
    """Atomically writes `arrays`, and the JSON value `header` unless it is None, to `path`."""
    if header is not None:
        arrays = {**arrays, _HEADER_KEY: np.frombuffer(json.dumps(header).encode(), np.uint8)}
    with atomic_write(path) as temporary_path:
        (np.savez_compressed if compress else np.savez)(
            temporary_path, allow_pickle=False, **arrays
        )


def load(
    path: Path, remedy: str, array_names: tuple[str, ...] | None = None
) -> tuple[dict[str, np.ndarray], Any]:
    """Returns the arrays and the JSON header of an archive. A missing header is `{}`.

    Args:
        path: The .npz file.
        remedy: The sentence that ends the error message.
        array_names: The arrays to read. None reads all, and verifies every member's checksum.

    Raises:
        UserError: The file is truncated or corrupted, contains a pickle, or exceeds 8 GB.
    """
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as zip_file:
                if sum(member.file_size for member in zip_file.infolist()) > _MAX_BYTES:
                    raise ValueError("its uncompressed size exceeds the limit of 8 GB")
                if array_names is None and (name := zip_file.testzip()):
                    raise ValueError(f"{name} fails its checksum")
            stored = np.lib.npyio.NpzFile(file)
            names = (
                [name for name in stored if name != _HEADER_KEY]
                if array_names is None
                else array_names
            )
            header = json.loads(stored[_HEADER_KEY].tobytes()) if _HEADER_KEY in stored else {}
            return {name: np.asarray(stored[name]) for name in names}, header
        except _CORRUPTION_ERRORS as error:
            raise UserError(
                f"{path} is not a whole .npz file of non-object arrays ({error}). {remedy}"
            ) from error


def is_intact(path: Path) -> bool:
    """Returns whether `path` is an archive whose members all pass their checksums."""
    try:
        with zipfile.ZipFile(path) as zip_file:
            return bool(zip_file.namelist()) and zip_file.testzip() is None
    except _CORRUPTION_ERRORS:
        return False
