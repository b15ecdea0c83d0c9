"""Data parallelism over the local devices, with `jax.pmap`."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import jax
import numpy as np

AXIS = "devices"

_ALIGNMENT_BYTES = 64

_bound_device: ContextVar[jax.Device | None] = ContextVar("bound_device", default=None)


@contextmanager
def bind_device(device: jax.Device) -> Iterator[None]:
    """Makes `device` the calling thread's default device, and its only one in this module."""
    token = _bound_device.set(device)
    try:
        with jax.default_device(device):
            yield
    finally:
        _bound_device.reset(token)


def get_devices() -> tuple[jax.Device, ...]:
    """Returns the local devices, or the one that `bind_device` has bound."""
    device = _bound_device.get()
    return tuple(jax.local_devices()) if device is None else (device,)


def get_device_count() -> int:
    return len(get_devices())


def describe_devices() -> str:
    """Returns the number and kind of the local devices, such as "2 × cpu"."""
    return f"{get_device_count()} × {jax.local_devices()[0].device_kind}"


def data_parallel(steps: Callable[..., Any]) -> Callable[..., Any]:
    """Maps `steps(state, key, learning_rate, batches, axis)` over axis 0 of `batches`.

    That axis has one entry per device. The input and output states have no device axis. The input
    state's buffers are donated.
    """
    return jax.pmap(
        lambda *arguments: steps(*arguments, AXIS),
        AXIS,
        in_axes=(None, None, None, 0),
        out_axes=None,
        donate_argnums=0,
    )


def pmap_last_argument(function: Callable[..., Any], arguments: int) -> Callable[..., Any]:
    """Maps `function` over axis 0 of its last argument, and broadcasts the others."""
    return _build_pmap(function, arguments, get_devices())


@cache
def _build_pmap(
    function: Callable[..., Any], arguments: int, devices: tuple[jax.Device, ...]
) -> Callable[..., Any]:
    return jax.pmap(function, AXIS, in_axes=(None,) * (arguments - 1) + (0,), devices=devices)


def copy_arrays(tree: Any, device: jax.Device) -> Any:
    """Commits the JAX arrays of `tree` to `device`, and keeps its other leaves."""
    return jax.tree.map(
        lambda leaf: jax.device_put(leaf, device) if isinstance(leaf, jax.Array) else leaf, tree
    )


def allocate_aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Returns an uninitialized float32 array that a CPU device can read without a copy."""
    byte_count = 4 * math.prod(shape)
    buffer = np.empty(byte_count + _ALIGNMENT_BYTES, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT_BYTES
    return buffer[start : start + byte_count].view(np.float32).reshape(shape)


def replicate(tree: Any) -> Any:
    """Copies `tree` to every device with `data_parallel`'s sharding, to avoid recompilation."""
    return jax.device_put(tree, _build_sharding())


def scatter(array: Any) -> Any:
    """Starts an asynchronous transfer of `array[i]` to device i."""
    return jax.device_put(array, _build_sharding(AXIS))


def _build_sharding(*axes: str) -> jax.NamedSharding:
    return jax.NamedSharding(jax.sharding.Mesh(get_devices(), (AXIS,)), jax.P(*axes))
