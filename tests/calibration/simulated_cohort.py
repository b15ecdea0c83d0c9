"""Simulated patients with correlated slices, and a sampler that is wrong on purpose."""

from functools import cache
from typing import NamedTuple

import numpy as np

from ctsde.calibration.records import reduce_slice

SAMPLES = 19
LABELS = np.repeat([0, 1, 2, 3], 3)[:, None] * np.ones(10, int)
ANATOMY_HU = np.array([-1000.0, -100.0, 50.0, 500.0])[LABELS]
BODY = LABELS > 0


class Slice(NamedTuple):
    truth: np.ndarray
    samples: np.ndarray
    fresh: np.ndarray
    typicality: np.ndarray

    def record(self):
        return reduce_slice(
            self.samples, self.truth, BODY, labels=LABELS, typicality=self.typicality
        )


def patient(rng):
    """Slices share a difficulty and a bias that the sampler ignores; it is worst in bone.

    Easy patients have more slices, so that counting slices instead of patients under-covers.
    """
    difficulty, bias, noise = rng.normal(size=3)
    error_hu = 15 * np.exp(0.4 * difficulty) * np.where(LABELS == 3, 3, 1)
    slices = []
    for _ in range(4 if difficulty < -0.7 else 1 + (difficulty < 0)):
        centre = ANATOMY_HU + 10 * rng.normal(size=BODY.shape)
        truth = centre + error_hu * (0.5 * bias + rng.normal(size=BODY.shape))
        draws = centre + rng.uniform(8, 12) * rng.normal(size=(2, SAMPLES, *BODY.shape))
        slices.append(Slice(truth, *draws, noise + difficulty + 0.2 * rng.normal(size=2)))
    return slices


@cache
def population():
    rng = np.random.default_rng(0)
    return [patient(rng) for _ in range(200)]


@cache
def records():
    return [[each.record() for each in slices] for slices in population()]
