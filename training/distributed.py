"""One command on several hosts. They share a workdir, and host 0 is the primary."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from ..errors import UserError
from ..storage.hashes import compute_digest


def initialize(address: str, host_count: int, host_index: int) -> None:
    """Starts JAX's distributed runtime, before any computation. Nothing is detected or guessed."""
    if not re.fullmatch(r"\S+:\d{1,5}", address):
        raise UserError("Training on several hosts needs --coordinator=ADDRESS:PORT, of host 0.")
    if not jax.distributed.is_initialized():
        # The service handles SIGTERM by setting a flag. Nothing polls it, so no host would exit.
        jax.config.update("jax_enable_preemption_service", False)
        jax.distributed.initialize(
            address,
            host_count,
            host_index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
    require_same("number of devices", jax.local_device_count())
    if not is_primary_host():
        logging.getLogger("ctsde").setLevel(logging.WARNING)


def is_primary_host() -> bool:
    return jax.process_index() == 0


def require_same(description: str, *values: Any) -> None:
    """Stops every host unless all have these same JSON values."""
    if len(set(_all_gather(int(compute_digest(*values)[:7], 16)))) > 1:
        raise UserError(f"The hosts differ in their {description}. Start the same command on each.")


@contextmanager
def run_on_primary_first() -> Iterator[None]:
    """The other hosts enter the block once host 0 has left it, and stop if it failed."""
    if not is_primary_host():
        if not _all_gather(False)[0]:
            raise UserError("Host 0 has stopped, and its output says why.")
        yield
        return
    succeeded = False
    try:
        yield
        succeeded = True
    finally:
        _all_gather(succeeded)


def _all_gather(number: int) -> list[int]:
    """Returns every host's number, once all have called it."""
    if jax.process_count() == 1:
        return [number]
    return multihost_utils.process_allgather(np.int32(number)).tolist()
