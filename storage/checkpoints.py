"""Training checkpoints, through orbax. A save is atomic, and a load verifies its checksums."""

import errno
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
from orbax.checkpoint import v1 as ocp

from ..errors import UserError
from ..losses import TrainState
from ..models.network import Params
from ..models.prior import PriorMetadata
from .atomic import write_json
from .checksums import compute_checksums, find_damaged_files

_CHECKSUMS_NAME = "checksums.json"
_TEMPORARY_SUFFIX = ".orbax-checkpoint-tmp"
_UNVERIFIED_SUFFIX = ".unfinished"
_METADATA_BYTES = 2**21


def save(directory: Path, metadata: PriorMetadata, state: TrainState, keep: int) -> None:
    """Writes `directory/STEP`, then deletes all but the last `keep` checkpoints.

    Every host must call this function. Only process 0 writes.

    Args:
        directory: The parent directory of the run's checkpoints.
        metadata: Stored as the part "card". `metadata.step` is STEP.
        state: Stored as the parts "ema" and "training".
        keep: The number of checkpoints to retain.

    Raises:
        OSError: The write failed, or the disk has too little free space.
    """
    is_writer = jax.process_index() == 0
    for suffix in (_TEMPORARY_SUFFIX, _UNVERIFIED_SUFFIX) if is_writer else ():
        for stale_directory in directory.glob(f"[0-9]*{suffix}*"):
            shutil.rmtree(stale_directory)
    parts = jax.device_get({"ema": state.ema, "training": _get_training_part(state)})
    directory.mkdir(parents=True, exist_ok=True)
    if is_writer:
        _require_space(directory, sum(leaf.nbytes for leaf in jax.tree.leaves(parts)))
    staging_path = directory / f"{metadata.step}{_UNVERIFIED_SUFFIX}"
    try:
        with _alias_for_orbax(directory) as alias:
            ocp.save_checkpointables(
                alias / staging_path.name, parts | {"card": metadata.to_json()}
            )
    except ValueError as error:  # tensorstore raises this for a failed write.
        raise OSError(f"Could not write a checkpoint in {directory}. Is the disk full?") from error
    if not is_writer:
        return
    (staging_path / "commit_success.txt").write_text("")  # orbax stores the path.
    write_json(staging_path / _CHECKSUMS_NAME, compute_checksums(staging_path))
    staging_path.rename(directory / str(metadata.step))
    for path in list_steps(directory)[:-keep]:
        if (path / "card").is_dir():
            shutil.rmtree(path.rename(directory / f"{path.name}{_TEMPORARY_SUFFIX}"))


def list_steps(directory: Path) -> list[Path]:
    """Returns the paths of the complete checkpoints, in order of increasing step."""
    return sorted((p for p in directory.glob("*") if p.name.isdigit()), key=lambda p: int(p.name))


def load_metadata(path: Path) -> PriorMetadata:
    return PriorMetadata.from_json(_load(path, card=None)["card"])


def load_weights(path: Path) -> Params:
    """Returns only the exponential moving average (EMA) of the weights."""
    return _load(path, ema=None)["ema"]


def load_state(path: Path, template: TrainState) -> TrainState:
    """Returns the training state. `template` provides the optimiser's pytree structure."""
    stored = _load(path, ema=None, training=None)
    training = stored["training"]
    optimizer = jax.tree.unflatten(jax.tree.structure(template.optimizer), training["optimizer"])
    return TrainState(training["step"], training["params"], stored["ema"], optimizer)


def _require_space(directory: Path, array_bytes: int) -> None:
    """Raises OSError on a full disk or quota, for which orbax's threads would print tracebacks."""
    if not hasattr(os, "posix_fallocate"):  # macOS
        return
    with tempfile.TemporaryFile(dir=directory) as probe:
        try:
            os.posix_fallocate(probe.fileno(), 0, array_bytes + _METADATA_BYTES)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise


def _get_training_part(state: TrainState) -> dict[str, Any]:
    """Flattens the optimiser state, so that the format is independent of optax's classes."""
    return {
        "step": state.step,
        "params": state.params,
        "optimizer": jax.tree.leaves(state.optimizer),
    }


def _load(path: Path, **parts: None) -> dict[str, Any]:
    try:
        _verify_checksums(path, parts)
        with _alias_for_orbax(path) as alias:
            return ocp.load_checkpointables(alias, parts)
    except Exception as error:  # orbax and tensorstore raise many types for damaged files.
        raise UserError(
            f"The checkpoint {path} is damaged or incomplete. Copy it again, or remove that "
            "directory to use the previous checkpoint."
        ) from error


def _verify_checksums(path: Path, part_names: Iterable[str]) -> None:
    """Checkpoints of ctsde 0.3.0 and earlier have no checksums."""
    if not (path / _CHECKSUMS_NAME).exists():
        return
    prefixes = tuple(f"{name}/" for name in part_names)
    stored = json.loads((path / _CHECKSUMS_NAME).read_bytes())
    checksums = {name: value for name, value in stored.items() if name.startswith(prefixes)}
    if damaged_names := find_damaged_files(path, checksums):
        raise ValueError(f"{damaged_names[0]} does not match its checksum.")


@contextmanager
def _alias_for_orbax(directory: Path) -> Iterator[Path]:
    """Yields an absolute path to `directory` without wildcards: orbax globs paths unescaped."""
    if not re.search(r"[*?[]", str(directory.absolute())):
        yield directory.absolute()
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        alias = Path(temporary_directory, "checkpoints")
        alias.symlink_to(directory.absolute(), target_is_directory=True)
        yield alias
