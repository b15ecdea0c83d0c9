"""Rounds a slice's maps and compresses them without loss. templates/decode.js is the inverse."""

import base64
import math
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from .panels import Maps

STEPS_PER_UNIT = {"std": 10, "noise": 10, "noise_level": 500}
"""Values are rounded to the reciprocal of this. Other maps are rounded to integers."""

MISSING = -(2**30)
"""Stands for a value that is not finite."""

_PREDICTORS = {
    **dict.fromkeys(("mean", "noise", "noise_level"), "plane"),
    **dict.fromkeys(("std", "labels", "padding"), "previous"),
}


class PackedMap(NamedTuple):
    """The residuals of a prediction, as deflated byte planes in base64.

    Attributes:
        predictor: "mean" predicts the posterior mean's value, "previous" that of the preceding
            pixel, and "plane" extrapolates from the three neighbours to the left and above.
        bits: The width of the smallest signed integer type that holds the values, 16 or 32.
    """

    key: str
    predictor: str
    bits: int
    data: str


def pack_maps(maps: Maps) -> list[PackedMap]:
    mean, packed = _quantize(maps["mean"], 1), []
    for key in maps:
        steps = mean if key == "mean" else _quantize(maps[key], STEPS_PER_UNIT.get(key, 1))
        predictor = _PREDICTORS.get(key, "mean")
        residuals = steps - mean if predictor == "mean" else steps
        if predictor == "plane":
            residuals = np.diff(residuals, axis=0, prepend=np.int32(0))
        if predictor != "mean":
            residuals = np.diff(residuals.ravel(), prepend=np.int32(0))
        bits = 16 if max(steps.max(), -steps.min()) < 2**15 else 32
        packed.append(PackedMap(key, predictor, bits, _compress(residuals.ravel())))
    return packed


def _quantize(values: np.ndarray, steps_per_unit: int) -> np.ndarray:
    steps = np.multiply(values, steps_per_unit, dtype=np.float64)
    np.rint(steps, out=steps)
    if not MISSING < steps.min() <= steps.max() < -MISSING:
        steps[~((steps > MISSING) & (steps < -MISSING))] = MISSING
    return steps.astype(np.int32)


def _compress(residuals: np.ndarray) -> str:
    zigzag = ((residuals << 1) ^ (residuals >> 31)).astype("<u4", copy=False)
    planes = zigzag.view(np.uint8).reshape(-1, 4).T[: math.ceil(int(zigzag.max()).bit_length() / 8)]
    return base64.b64encode(isal_zlib.compress(planes.tobytes(), 1)).decode()
