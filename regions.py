"""The mean HU of labelled regions and their contrast, with 90% intervals, by slice and in 3-D.

`summarize_regions` reduces one slice while its samples exist. `RegionTable` then collects the
slices in order, and gives the rows of regions.csv.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from . import uncertainty
from .region_noise import COVERAGE, INTERVAL_HALF_WIDTH, InputNoise, Weights

_RING_GAP_MM, _RING_WIDTH_MM = 2.0, 3.0

type Sums = dict[str, list]
"""For each label as text: the sums over its region and over its ring, of shape (2, 3 + samples).

Their columns are the pixel count, the baseline image, the posterior mean, and each sample.
"""


class RegionRow(NamedTuple):
    """One row of regions.csv. docs/regions.md defines each column."""

    label: int
    slice: int | None
    voxel_count: int
    volume_ml: float | None
    input_mean_hu: float
    posterior_mean_hu: float
    lower_hu: float
    upper_hu: float
    interval_depends_on_prior: bool
    changed_by_prior: bool | None
    sample_lower_hu: float | None
    sample_upper_hu: float | None
    calibrated_lower_hu: float | None
    calibrated_upper_hu: float | None
    input_contrast_hu: float | None
    posterior_contrast_hu: float | None
    contrast_lower_hu: float | None
    contrast_upper_hu: float | None


def find_regions(
    labels: np.ndarray, valid: np.ndarray, spacing_mm: tuple[float, float]
) -> Iterator[tuple[int, Weights]]:
    """Yields each label of one slice with two masks: its `valid` pixels, and a ring around them."""
    outer_mm = _RING_GAP_MM + max(_RING_WIDTH_MM, *spacing_mm)
    margins = np.ceil(outer_mm / np.array(spacing_mm)).astype(int)
    # Labels are numbered consecutively first, since `find_objects` allocates up to the largest.
    values, numbered = np.unique(np.pad((labels * valid).ravel(), (1, 0)), return_inverse=True)
    numbered = numbered[1:].reshape(labels.shape) + 1
    for index, bounds in enumerate(ndimage.find_objects(numbered)):
        if values[index] == 0:
            continue
        rows, columns = (
            slice(max(bound.start - margin, 0), min(bound.stop + margin, size))
            for bound, margin, size in zip(bounds, margins, labels.shape, strict=True)
        )
        mask = numbered[rows, columns] == index + 1
        distance_mm = ndimage.distance_transform_edt(~mask, spacing_mm)
        ring = (distance_mm > _RING_GAP_MM) & (distance_mm <= outer_mm) & valid[rows, columns]
        yield int(values[index]), Weights((rows, columns), np.array([mask, ring]))


def summarize_regions(
    regions: Iterator[tuple[int, Weights]],
    baseline_image: np.ndarray,
    mean: np.ndarray,
    samples: np.ndarray,
) -> Sums:
    """Returns one slice's sums as JSON values. Images are in HU."""
    images = [np.ones_like(mean), baseline_image, mean, *samples]
    return {
        str(label): [[float(x[box][mask].sum(dtype=float)) for x in images] for mask in masks]
        for label, (box, masks) in regions
    }


@dataclass
class _Total:
    """One label's running totals. `recent` holds the scaled weights of its last slices."""

    sums: Any = 0.0
    covariance: Any = 0.0
    volume_ml: float = 0.0
    recent: deque[tuple[int, Weights]] = field(default_factory=deque)


class RegionTable:
    """Collects slices in increasing order. `slice_correlation` holds ρₖ for k = 1, 2, ..."""

    def __init__(self, slice_correlation: Sequence[float] = ()) -> None:
        self._slice_correlation = slice_correlation
        self._slice_rows: list[RegionRow] = []
        self._totals: dict[int, _Total] = {}

    def add_slice(
        self,
        slice_index: int,
        regions: Iterator[tuple[int, Weights]],
        sums: Sums,
        noise: InputNoise | None,
        voxel_ml: float | None,
        calibrated_bounds: Mapping[str, Sequence[float]],
    ) -> None:
        """Adds a row for each region of the slice.

        Args:
            slice_index: The slice's index in its scan.
            regions: From `find_regions`.
            sums: From `summarize_regions`.
            noise: The input's noise. None, for another operator, takes the samples' interval.
            voxel_ml: The volume of a voxel of this slice, if it is known.
            calibrated_bounds: A calibration's interval for each label, as text.
        """
        for label, masks in regions:
            total, region_sums = (
                self._totals.setdefault(label, _Total()),
                np.array(sums[str(label)]),
            )
            covariance = (
                None if noise is None else self._add_noise(total, slice_index, masks, noise)
            )
            volume_ml = voxel_ml and voxel_ml * region_sums[0, 0]
            total.sums += region_sums
            total.volume_ml += volume_ml or 0.0
            row = _build_row(label, slice_index, region_sums, covariance, volume_ml)
            lower, upper = calibrated_bounds.get(str(label), (None, None))
            self._slice_rows.append(
                row._replace(calibrated_lower_hu=lower, calibrated_upper_hu=upper)
            )

    def list_rows(self) -> list[RegionRow]:
        """Returns the 3-D regions by label, then the slices' regions by label and slice."""
        volume_rows = [
            _build_row(label, None, t.sums, t.covariance if t.recent else None, t.volume_ml or None)
            for label, t in sorted(self._totals.items())
        ]
        return volume_rows + sorted(self._slice_rows, key=lambda row: (row.label, row.slice))

    def _add_noise(
        self, total: _Total, slice_index: int, masks: Weights, noise: InputNoise
    ) -> np.ndarray:
        """Adds the slice's terms to the 3-D covariance of both sums, and returns its own."""
        weights = noise.scale_weights(masks)
        covariance = noise.compute_covariance(weights, weights)
        total.covariance = total.covariance + covariance
        while total.recent and slice_index - total.recent[0][0] > len(self._slice_correlation):
            total.recent.popleft()
        for earlier_index, earlier_weights in total.recent:
            correlation = self._slice_correlation[slice_index - earlier_index - 1]
            cross_term = correlation * noise.compute_covariance(weights, earlier_weights)
            total.covariance += cross_term + cross_term.T
        total.recent.append((slice_index, weights))
        return covariance


def _build_row(
    label: int,
    slice_index: int | None,
    sums: np.ndarray,
    covariance: np.ndarray | None,
    volume_ml: float | None,
) -> RegionRow:
    count, ring_count = sums[:, 0]
    mean_weights = np.array([1 / count, 0])
    input_mean, posterior_mean, lower, upper = _estimate_value(mean_weights, sums, covariance)
    contrast: Sequence[Any] = [None] * 4
    sample_bounds: tuple[float | None, float | None] = (None, None)
    if sums.shape[1] > 3:  # There are samples.
        sample_bounds = _estimate_value(mean_weights, sums, None)[2:]
    if ring_count:
        contrast = _estimate_value(np.array([1 / count, -1 / ring_count]), sums, covariance)
    return RegionRow(
        label,
        slice_index,
        int(count),
        volume_ml and float(volume_ml),
        input_mean,
        posterior_mean,
        lower,
        upper,
        covariance is None,
        None if covariance is None else not lower <= posterior_mean <= upper,
        *sample_bounds,
        None,
        None,
        *contrast,
    )


def _estimate_value(
    weights: np.ndarray, sums: np.ndarray, covariance: np.ndarray | None
) -> tuple[float, float, float, float]:
    """Returns a combination of both sums in the input and in the posterior mean, and its interval.

    The interval is the input's under its noise `covariance`, or without one the samples'.
    """
    _, input_value, posterior_value, *sample_values = (weights @ sums).tolist()
    if covariance is None:
        levels = ((1 - COVERAGE) / 2, (1 + COVERAGE) / 2)
        maps = uncertainty.compute_maps(np.array(sample_values)[:, None], levels)
        lower, upper = (bound.item() for bound in maps.quantiles.values())
        return input_value, posterior_value, lower, upper
    half_width = INTERVAL_HALF_WIDTH * float(np.sqrt(weights @ covariance @ weights))
    return input_value, posterior_value, input_value - half_width, input_value + half_width
