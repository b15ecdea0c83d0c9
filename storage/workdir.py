"""Locks on an output directory, and the check that lets training use one."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from .manifest import MANIFEST_NAME, Manifest, OutputConflictError, acquire_state_lock

CHECKPOINTS = "checkpoints"


@contextmanager
def acquire_run_lock(directory: Path, host: int | None = None) -> Iterator[None]:
    """Holds `directory` for one run, or for one `host` of a job that several processes share.

    A run without a `host` index excludes every other process. A host excludes such a run, and a
    second process with the same index.
    """
    run_lock_path = directory / ".ctsde.lock"
    with ExitStack() as held_locks:
        try:
            with acquire_state_lock(directory):
                if host is None:
                    lock_paths = [run_lock_path, *directory.glob(".ctsde.host*.lock")]
                else:
                    with filelock.FileLock(run_lock_path, timeout=0):
                        lock_paths = [directory / f".ctsde.host{host}.lock"]
                for path in lock_paths:
                    held_locks.enter_context(filelock.FileLock(path, timeout=0))
        except filelock.Timeout:
            raise OutputConflictError(
                f"Another run is using {directory}. Wait for it, or give another --workdir."
            ) from None
        yield


def acquire_write_lock(directory: Path) -> filelock.BaseFileLock:
    """Returns the lock that concurrent hosts or sweep jobs hold while they write shared results."""
    directory.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(directory / ".turn.lock")


def is_initialized(directory: Path) -> bool:
    return (directory / MANIFEST_NAME).exists()


def initialize_output_directory(
    directory: Path, mode: str, fingerprint: str, outputs: Sequence[str]
) -> None:
    """Records that `mode` manages the files and subdirectories named in `outputs` by itself.

    They must not exist beforehand, unless a checkpoint shows that they are a training run's.
    """
    manifest = Manifest.load(directory, mode)
    if manifest.fingerprint is None and not any(directory.glob(f"{CHECKPOINTS}/*/card")):
        manifest.reject_unrecorded_files(outputs)
    manifest.start(fingerprint, (), overwrite=False)
