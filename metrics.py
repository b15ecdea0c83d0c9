"""Image quality and uncertainty metrics against the ground truth. All images are in HU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage
from skimage.metrics import structural_similarity

from .morphology import compute_box_mean, open_mask
from .uncertainty import Maps
from .units import BODY_HU, WINDOW_HU

_DATA_RANGE_HU = WINDOW_HU[1] - WINDOW_HU[0]
_SSIM_WINDOW = 7
_OPENING_SIZE = 7


def compute_body_mask(hu: np.ndarray) -> np.ndarray:
    """Returns the body's mask, with lungs and gas but no thin objects such as the couch shell."""
    solid = open_mask(compute_box_mean(hu, 3) > BODY_HU, _OPENING_SIZE)
    air_labels, _ = ndimage.label(np.pad(~solid, 1, constant_values=True))
    return air_labels[1:-1, 1:-1] != air_labels[0, 0]


def find_body_crop(hu: np.ndarray, size: int) -> tuple[slice, slice]:
    """Returns the square of `size` pixels, or the part that fits, nearest the body's centroid."""
    body = compute_body_mask(hu)
    centre = np.argwhere(body if body.any() else ~body).mean(0).astype(int)
    top, left = np.maximum(np.minimum(centre - size // 2, np.array(hu.shape) - size), 0)
    return slice(top, top + size), slice(left, left + size)


def psnr(image: np.ndarray, truth: np.ndarray, valid: np.ndarray | None = None) -> float | None:
    """Returns the peak signal-to-noise ratio, 10 log₁₀(400² / MSE), in dB.

    Both images are clipped to the soft-tissue window. The result is None if they are then equal.

    Args:
        image: The estimate.
        truth: The ground truth, of the same shape.
        valid: A mask of the pixels to include. None includes all.
    """
    squared_errors = (np.clip(image, *WINDOW_HU) - np.clip(truth, *WINDOW_HU)) ** 2
    squared_errors = squared_errors if valid is None else squared_errors[valid]
    return (
        float(10 * np.log10(_DATA_RANGE_HU**2 / squared_errors.mean(dtype=float)))
        if squared_errors.any()
        else None
    )


def ssim(image: np.ndarray, truth: np.ndarray, valid: np.ndarray) -> float | None:
    """Returns the mean structural similarity over the `valid` pixels, in the soft-tissue window.

    The result is None if no valid pixel is the centre of a complete 7×7 window.
    """
    interior = (slice(_SSIM_WINDOW // 2, -(_SSIM_WINDOW // 2)),) * 2
    if not valid[interior].any():
        return None
    pair = (np.clip(x, *WINDOW_HU) - WINDOW_HU[0] for x in (image, truth))
    _, ssim_map = structural_similarity(
        *pair, win_size=_SSIM_WINDOW, data_range=_DATA_RANGE_HU, full=True
    )
    return float(ssim_map[interior][valid[interior]].mean(dtype=float))


def compute_slice_statistics(
    truth: np.ndarray, baseline: np.ndarray, samples: np.ndarray, maps: Maps, valid: np.ndarray
) -> dict[str, Any]:
    """Returns one slice's scores and sums, as JSON values for `aggregate_metrics`.

    PSNR and SSIM use the `valid` pixels. The sums use the valid pixels inside the body.

    Args:
        truth: The ground truth, of shape (rows, columns).
        baseline: The noisy input or baseline reconstruction, of the same shape.
        samples: Posterior samples, of shape (samples, rows, columns).
        maps: The mean, standard deviation and quantiles of `samples`.
        valid: A mask of shape (rows, columns) that excludes padding.
    """
    body = compute_body_mask(truth) & valid
    ranks = np.zeros(truth.shape, np.int32)
    for sample in samples:
        ranks += sample < truth
    levels = sorted(maps.quantiles)
    scores = {
        "psnr_input": psnr(baseline, truth, valid),
        "psnr_mean": psnr(maps.mean, truth, valid),
        "ssim_input": ssim(baseline, truth, valid),
        "ssim_mean": ssim(maps.mean, truth, valid),
    }
    sums = {
        "pixels": body.sum(),
        "variance": np.sum(maps.std[body] ** 2, dtype=float),
        "squared_error": np.sum((maps.mean - truth)[body] ** 2, dtype=float),
        "ranks": np.bincount(ranks[body], minlength=len(samples) + 1),
    }
    if len(levels) > 1:
        low, high = maps.quantiles[levels[0]], maps.quantiles[levels[-1]]
        sums["covered"] = np.sum(((low <= truth) & (truth <= high))[body])
        sums["length"] = np.sum((high - low)[body], dtype=float)
    return {"scores": scores, "sums": {name: value.tolist() for name, value in sums.items()}}


def aggregate_metrics(slice_statistics: Sequence[dict[str, Any]]) -> dict[str, float | None]:
    """Returns PSNR and SSIM averaged over slices, and uncertainty metrics over all body pixels."""
    result: dict[str, float | None] = {}
    for name in slice_statistics[0]["scores"]:
        values = [
            statistics["scores"][name]
            for statistics in slice_statistics
            if statistics["scores"][name] is not None
        ]
        result[name] = float(np.mean(values)) if values else None
    total = _sum_over_slices(slice_statistics)

    def compute_ratio(numerator: str, denominator: str, power: float = 1.0) -> float | None:
        return (
            float((total[numerator] / total[denominator]) ** power)
            if numerator in total and total[denominator]
            else None
        )

    return result | {
        "std_hu": compute_ratio("variance", "pixels", 0.5),
        "error_hu": compute_ratio("squared_error", "pixels", 0.5),
        "std_over_error": compute_ratio("variance", "squared_error", 0.5),
        "coverage": compute_ratio("covered", "pixels"),
        "interval_hu": compute_ratio("length", "pixels"),
    }


def compute_coverage_curve(slice_statistics: Sequence[dict[str, Any]]) -> list[tuple[float, float]]:
    """Returns (nominal, empirical) coverage between the k-th smallest and largest samples."""
    ranks = _sum_over_slices(slice_statistics)["ranks"]
    orders = range((len(ranks) - 1) // 2, 0, -1) if ranks.any() else ()
    return [(1 - 2 * k / len(ranks), float(ranks[k:-k].sum() / ranks.sum())) for k in orders]


def _sum_over_slices(slice_statistics: Sequence[dict[str, Any]]) -> dict[str, np.ndarray]:
    return {
        name: np.sum([statistics["sums"][name] for statistics in slice_statistics], 0)
        for name in slice_statistics[0]["sums"]
    }
