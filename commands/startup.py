"""Process-wide settings. JAX's must be made before its first computation."""

import os
import zipfile
from collections.abc import Iterable
from contextlib import suppress

from ml_collections import FrozenConfigDict

from .compilation_cache import configure_cache

_MAX_CPU_DEVICES = 4  # Each holds a copy of the weights.


def accelerate_zip_checksums() -> None:
    """ISA-L computes the same CRC-32 as zlib, which takes most of the time of a slice's archive."""
    from isal import isal_zlib

    zipfile.crc32 = isal_zlib.crc32  # type: ignore[attr-defined]


def configure_jax(training_configs: Iterable[FrozenConfigDict] = (), host_count: int = 1) -> None:
    """Enables the compilation cache and sets the CPU device count, unless the user has.

    Each CPU that the process may use is a device with its own images, which is up to twice as fast
    as one multithreaded device. The device count divides the batch size of each training config.
    """
    import jax

    configure_cache()
    has_xla_flag = "device_count" in os.environ.get("XLA_FLAGS", "")
    if has_xla_flag or jax.config.values["jax_num_cpu_devices"] > 0:
        return
    sections = [config.training for config in training_configs]
    valid_counts = (
        count
        for count in range(1, min(os.process_cpu_count() or 1, _MAX_CPU_DEVICES) + 1)
        if all(s.batch_size % (count * s.accumulation * host_count) == 0 for s in sections)
    )
    with suppress(RuntimeError):  # JAX has started, and its devices are fixed.
        jax.config.update("jax_num_cpu_devices", max(valid_counts, default=1))
