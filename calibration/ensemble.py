"""What is read from one slice's samples alone: the same when calibrating and when applying."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import UserError
from .intervals import MIN_STD_HU

MIN_SAMPLE_COUNT = 3
"""A spread needs two samples, and one more must be left out of it."""

MAX_LABEL = np.iinfo(np.uint16).max
FEATURES = ("mean HU", "contrast", "roughness", "spread", "body area")


class Regions(NamedTuple):
    """For each label above 0, the mean and the std over samples of the region's mean HU."""

    labels: NDArray
    centres: NDArray
    stds: NDArray


def as_map(name: str, values: ArrayLike, shape: tuple[int, ...]) -> NDArray:
    array = np.asarray(values)
    if array.shape != shape:
        raise UserError(f"The {name} has shape {array.shape}, but must match the slice, {shape}.")
    if not np.isfinite(array).all():
        raise UserError(f"The {name} holds NaN or infinity. Pass finite values.")
    return array


def _as_labels(values: ArrayLike, shape: tuple[int, ...]) -> NDArray:
    labels = as_map("label map", values, shape)
    if labels.min() < 0 or labels.max() > MAX_LABEL or (labels % 1).any():
        raise UserError(
            f"The label map runs from {labels.min():g} to {labels.max():g}, but must hold whole "
            f"numbers from 0 to {MAX_LABEL}. Resample it by nearest neighbour, or renumber it."
        )
    return labels.astype(np.uint16)


def _compute_mean_square(values: NDArray) -> NDArray:
    """Over the last axis; 0 where that is empty."""
    return np.square(values).sum(axis=-1) / max(values.shape[-1], 1)


class Ensemble(NamedTuple):
    """Independent samples of one slice in HU, its body mask, and its label map if it has one."""

    samples: NDArray
    mean: NDArray
    body: NDArray
    labels: NDArray | None

    @classmethod
    def of(cls, samples: ArrayLike, body: ArrayLike, labels: ArrayLike | None) -> Ensemble:
        draws = np.asarray(samples, np.float32)
        if draws.ndim != 3 or len(draws) < MIN_SAMPLE_COUNT or draws.size == 0:
            raise UserError(
                f"The ensemble has shape {draws.shape}, but must be (samples, rows, columns) "
                f"with at least {MIN_SAMPLE_COUNT} samples."
            )
        mean = as_map("ensemble", draws.mean(axis=0, dtype=float), draws.shape[1:])
        mask = as_map("body mask", body, mean.shape).astype(bool)
        return cls(draws, mean, mask, None if labels is None else _as_labels(labels, mean.shape))

    def compute_leave_one_out_stds(self) -> NDArray:
        """For each sample, the root-mean-square std of the others over the body.

        The sample is independent of that spread given the measurement, just as a fresh one is.
        """
        count = len(self.samples)
        squares = _compute_mean_square(self.samples[:, self.body] - self.mean[self.body])
        variances = (squares.sum() - squares * count / (count - 1)) / (count - 2)
        return np.sqrt(np.maximum(variances, MIN_STD_HU**2))

    def compute_distances(self, image: NDArray, mask: NDArray) -> NDArray:
        """Each sample's root-mean-square difference from `image` over `mask`."""
        return np.sqrt(_compute_mean_square(self.samples[:, mask] - image[mask].astype(float)))

    def compute_region_means(self, images: NDArray) -> tuple[NDArray, NDArray]:
        """The labels above 0, and their (images, labels) means."""
        if self.labels is None:
            return np.zeros(0, int), np.zeros((len(images), 0))
        flat = self.labels.ravel().astype(np.intp)
        areas = np.bincount(flat)
        present = np.flatnonzero(areas[1:]) + 1
        sums = np.array([np.bincount(flat, image.ravel())[present] for image in images])
        return present, sums / areas[present]

    def summarize_regions(self) -> Regions:
        labels, means = self.compute_region_means(self.samples)
        stds = np.maximum(means.std(axis=0, ddof=1), MIN_STD_HU)
        return Regions(labels, means.mean(axis=0), stds)

    def compute_features(self) -> NDArray:
        """The `FEATURES` by which an input is compared with the calibration set."""
        values = self.mean[self.body]
        level = values.sum() / max(values.size, 1)
        steps = np.diff(self.mean, axis=1)[self.body[:, 1:] & self.body[:, :-1]]
        contrast, roughness = np.sqrt(
            [_compute_mean_square(values - level), _compute_mean_square(steps)]
        )
        spread = self.compute_leave_one_out_stds().mean()
        return np.array([level, *np.log1p([contrast, roughness, spread]), self.body.mean()])
