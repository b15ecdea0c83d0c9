"""JAX's persistent compilation cache: its defaults, and the repair of truncated entries."""

import mmap
import os
from compression import zstd
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

_THRESHOLD_OPTION = "jax_persistent_cache_min_compile_time_secs"
_JAX_DEFAULT_THRESHOLD_S = 1.0
_ZLIB_HEADER = b"\x78\x9c"


def configure_cache() -> None:
    """Enables the cache, and keeps every option that the user has set.

    Images and weights are arguments of the compiled programs, so they are never cached.
    """
    import jax

    options = jax.config.values
    if options["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("ctsde")))
        is_default = options[_THRESHOLD_OPTION] == _JAX_DEFAULT_THRESHOLD_S
        if is_default and _THRESHOLD_OPTION.upper() not in os.environ:
            jax.config.update(_THRESHOLD_OPTION, 0)
    directory = jax.config.values["jax_compilation_cache_dir"]
    if directory and options["jax_enable_compilation_cache"]:
        _remove_truncated_entries(Path(directory))


@cache
def _remove_truncated_entries(directory: Path) -> None:
    """JAX writes entries non-atomically and never replaces one. Runs once per process."""
    for path in directory.glob("*-" + "[0-9a-f]" * 64 + "-cache"):
        with suppress(OSError):  # The cache may be read-only, or shared with another process.
            if _is_truncated(path):
                path.unlink()


def _is_truncated(path: Path) -> bool:
    """Reads only the block headers of the entry's Zstandard frame."""
    if not path.stat().st_size:
        return True
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            return zstd.get_frame_size(data) != len(data)
        except zstd.ZstdError:
            return data[:2] != _ZLIB_HEADER  # Older Pythons that share the cache write zlib.
