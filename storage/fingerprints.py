"""Fingerprints of a result's inputs, derived from whole objects so that no field is missed."""

import importlib.metadata
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from typing import Any

import jax
import numpy as np

from ..models.prior import Prior
from .hashes import compute_digest


def compute_fingerprint(*values: Any) -> str:
    """Hashes the ctsde version and priors, arrays, scalars, dataclasses and collections.

    A dataclass field with `compare=False` is left out.
    """
    version = None
    with suppress(importlib.metadata.PackageNotFoundError):
        version = importlib.metadata.version("ctsde")
    return compute_digest(version, *_flatten(values))


def _flatten(value: Any) -> Iterator[Any]:
    if isinstance(value, Prior):
        value = (value.id, value.metadata)
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value) if field.compare}
    if isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda item: item[0])
    if isinstance(value, Set):
        yield sorted(value)
    elif isinstance(value, tuple | list):
        yield len(value)
        for item in value:
            yield from _flatten(item)
    elif isinstance(value, np.ndarray | np.generic | jax.Array):
        yield np.asarray(value)
    else:
        yield str(value)
