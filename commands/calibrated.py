"""Between a slice's samples and a conformal calibration: its record, and its calibrated bounds."""

from typing import Any

import jax
import numpy as np

from ..calibration import records
from ..calibration.groups import require_shape
from ..calibration.guarantees import Calibration
from ..calibration.typicality import typicality
from ..metrics import compute_body_mask
from ..models.prior import Prior
from ..storage.hashes import compute_digest

_compute_typicality = jax.jit(typicality, static_argnames="units")


def compute_typicalities(
    prior: Prior, images: np.ndarray, valid: np.ndarray, seed: int
) -> np.ndarray:
    """Each image has its own noise and its own body mask, so the values are independent."""
    values = []
    for image in images:
        key = jax.random.key(int(compute_digest(seed, image)[:7], 16))
        x, body = prior.intensity.to_model(image), compute_body_mask(image) & valid
        values.append(_compute_typicality(prior.denoiser, x, body, key, units=prior.intensity))
    return np.array(values)


def compute_record(
    prior: Prior,
    samples: np.ndarray,
    truth: np.ndarray,
    valid: np.ndarray,
    labels: np.ndarray | None,
    seed: int,
) -> records.Record:
    """Returns all that fitting a calibration needs to know of one slice."""
    return records.reduce_slice(
        samples,
        truth,
        compute_body_mask(samples.mean(0)) & valid,
        scored=compute_body_mask(truth) & valid,
        labels=labels,
        typicality=compute_typicalities(prior, truth[None], valid, seed)[0],
    )


def check_applicable(calibration: Calibration, shape: tuple[int, ...], has_labels: bool) -> None:
    grouping = calibration.request.grouping
    records.require_labels(has_labels or grouping != "labels")
    if grouping == "pixel":
        require_shape(shape, calibration.pixel_map.shape)


def list_bound_names(calibration: Calibration) -> list[str]:
    return ["lower", "upper"] + ["band_lower", "band_upper"] * calibration.request.realism


def apply_calibration(
    calibration: Calibration,
    prior: Prior,
    samples: np.ndarray,
    truth: np.ndarray | None,
    valid: np.ndarray,
    labels: np.ndarray | None,
    seed: int,
) -> tuple[list[np.ndarray], dict[str, Any]]:
    """Returns the maps of `list_bound_names`, and the slice's other predictions as JSON values."""
    typicalities = None
    if calibration.realism_n:
        typicalities = compute_typicalities(prior, samples, valid, seed)
    body = compute_body_mask(samples.mean(0)) & valid
    prediction = calibration.apply(samples, body, labels=labels, typicality=typicalities)
    values: dict[str, Any] = {
        "radius_hu": float(prediction.radius_hu) if body.any() else None,
        "regions_hu": prediction.regions,
        "unlike_calibration": prediction.oddest_feature if prediction.input_flagged else None,
    }
    if prediction.realism is not None and body.any():
        values["realism_p_values"] = prediction.realism.p_values.tolist()
        values["unrealistic_share"] = float(prediction.realism.flagged.mean())
        values["unrealistic_share_bound"] = float(prediction.realism.rate_bound)
    if truth is not None and (scored := compute_body_mask(truth) & valid).any():
        is_covered = (prediction.lower <= truth) & (truth <= prediction.upper)
        values["calibrated_coverage"] = float(is_covered[scored].mean())
    bounds = [prediction.lower, prediction.upper, *(prediction.band or ())]
    return [np.where(valid, bound, samples[0]) for bound in bounds], values
