"""Digests that test two values for equality without revealing their content."""

import hashlib
import json
from typing import Any

import numpy as np

from ..units import AIR_HU


def compute_digest(*parts: Any) -> str:
    """Returns 16 hexadecimal digits of the SHA-256 of arrays and JSON values."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hasher.update(np.ascontiguousarray(part).data)
            part = [part.shape, part.dtype.str]
        hasher.update(json.dumps(part, sort_keys=True).encode())
    return hasher.hexdigest()[:16]


def quantize_hu(hu: np.ndarray) -> np.ndarray:
    """Returns `hu` as data sets store it: rounded to int16, and clipped below at air."""
    return np.rint(np.clip(hu, AIR_HU, 32767)).astype("<i2")


def compute_slice_hash(hu: np.ndarray) -> str:
    """Returns a digest of the slice that is independent of its source file format."""
    return compute_digest(quantize_hu(hu))
