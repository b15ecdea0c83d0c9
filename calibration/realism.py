"""Conformal p-values: of a sample among real slices, and of an input among calibration inputs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import UserError


def as_typicality(values: Any, count: int) -> NDArray:
    """(count, 2): a column that is low when too smooth, and one that is high when too rough.

    A single statistic serves as both.
    """
    array = np.asarray(values, float)
    if array.shape not in ((count,), (count, 2)) or not np.isfinite(array).all():
        raise UserError(
            f"Typicality must be one finite number or pair for each of {count} images; got an "
            f"array of shape {array.shape} with {np.sum(~np.isfinite(array))} non-finite values."
        )
    return np.broadcast_to(array.reshape(count, -1), (count, 2)).copy()


def tail_p_values(values: NDArray, reference: NDArray, weights: NDArray) -> NDArray:
    """(images, 2) p-values of "too smooth" and "too rough". Twice the smaller is two-sided.

    Each patient's slices in `reference` share a weight of 1. The new patient's unseen slices
    count as all being more extreme, so the p-value is valid for a random slice of a new
    patient, however many slices patients have and however alike those are.
    """
    smoother = reference[:, 0] <= values[:, :1]
    rougher = reference[:, 1] >= values[:, 1:]
    as_extreme = np.stack([smoother @ weights, rougher @ weights], axis=1)
    return (1 + as_extreme) / (1 + np.round(weights.sum()))


def compute_two_sided_p_values(tails: NDArray) -> NDArray:
    return np.minimum(1, 2 * tails.min(axis=1))


def compute_input_p_value(features: NDArray, reference: NDArray) -> tuple[float, int]:
    """Ranks a slice's largest z-score among those of one random slice for each patient.

    The new slice helps to set the means and stds, so all are treated alike and its rank is
    uniform. Also returns the index of the feature that stands out most.
    """
    pooled = np.vstack([reference, features])
    scores = np.abs(pooled - pooled.mean(axis=0)) / (pooled.std(axis=0) + 1e-9)
    largest = scores.max(axis=1)
    return float(np.mean(largest >= largest[-1])), int(scores[-1].argmax())
