"""Calibrates from records, holding one slice at a time."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import UserError
from .bounds import Tally
from .curves import MARGINS, OVERALL, average_by_key, compute_group_curves, compute_miss_curve
from .groups import assign_pixel_groups
from .guarantees import Calibration, Margin
from .intervals import FAMILIES
from .krcps import Pixels, fit_group_offsets
from .records import Cohort, Record
from .request import Request, require_enough

PROGRAM_PIXELS = 40_000
"""About how many pixels the convex program sees, whatever the number of patients."""


def calibrate(
    patients: Sequence[Sequence[Any]],
    request: Request,
    load: Callable[[Any], Record] | None = None,
) -> Calibration:
    """Each patient is a list of records, or of things that `load` turns into records."""
    cohort = Cohort.of(patients, load)
    require_enough(request, len(patients), cohort.num_samples)
    rng = np.random.default_rng(request.seed)
    # Betting and splitting need a random order, and directories are sorted by site or by date.
    order = rng.permutation(len(patients)).tolist()
    tuning_patients = order[: request.count_tuning_patients(len(order))]
    pixel_map = fit_pixel_map(cohort, tuning_patients, request)
    offsets = (
        fit_offsets(cohort, tuning_patients, request, pixel_map, rng) if request.shares_risk else {}
    )
    evidence = _Evidence(request, len(order) - len(tuning_patients), pixel_map, offsets, rng)
    for position, patient in enumerate(order):
        evidence.add(cohort.slices(patient), certifies=position >= len(tuning_patients))
    require_enough(request, len(evidence.inputs), cohort.num_samples)
    return evidence.build_calibration(cohort.num_samples)


def fit_pixel_map(cohort: Cohort, tuning_patients: list[int], request: Request) -> NDArray:
    if request.grouping != "pixel":
        return np.zeros((0, 0), np.uint8)
    margin = FAMILIES[request.family].uncalibrated_margin
    misses = (
        (record.mask, record.get_scores_and_sizes(request.family)[0] > margin)
        for patient in tuning_patients
        for record in cohort.slices(patient)
    )
    return assign_pixel_groups(misses, request.num_pixel_groups)


def fit_offsets(
    cohort: Cohort,
    tuning_patients: list[int],
    request: Request,
    pixel_map: NDArray,
    rng: np.random.Generator,
) -> dict[int, float]:
    """The convex program's margin for each group, from as many pixels of each patient."""
    parts = []
    for patient in tuning_patients:
        slices = len(cohort.patients[patient])
        for record in cohort.slices(patient):
            area = len(record.tissues)
            count = min(area, math.ceil(PROGRAM_PIXELS / (len(tuning_patients) * slices)))
            chosen = rng.choice(area, count, replace=False)
            scores, sizes = record.get_scores_and_sizes(request.family)
            groups = record.groups(request.grouping, pixel_map)
            weights = np.full(count, 1 / (count * slices))
            parts.append((scores[chosen], sizes[chosen], groups[chosen], weights))
    if not parts:
        return {}
    scores, sizes, groups, weights = map(np.concatenate, zip(*parts, strict=True))
    present, indices = np.unique(groups, return_inverse=True)
    bases, units = FAMILIES[request.family].get_base_and_unit(sizes)
    pixels = Pixels(scores, bases, units, indices, weights / weights.sum())
    return dict(
        zip(present.tolist(), fit_group_offsets(pixels, request.risk).tolist(), strict=True)
    )


def _certify_margin(tally: Tally, offset: float = 0.0) -> Margin | None:
    value = tally.smallest_safe(MARGINS)
    return Margin(value + offset, tally.n) if math.isfinite(value) else None


@dataclass
class _Evidence:
    """What is kept of the patients so far: running sums, and a few numbers for each slice."""

    request: Request
    certifying_count: int
    pixel_map: NDArray
    offsets: dict[int, float]
    rng: np.random.Generator
    typicality: list[NDArray] = field(default_factory=list)
    inputs: list[NDArray] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.tallies: dict[int | str, Tally] = defaultdict(
            lambda: self.request.build_tally(self.certifying_count)
        )
        for name in ("distance", "region"):
            self.tallies[name] = Tally("crc", self.request.alpha, self.request.delta, 0)

    def add(self, records: Iterator[Record], certifies: bool) -> None:
        features, typicality = [], []

        def curves() -> Iterator[dict[Any, NDArray]]:
            for record in records:
                features.append(record.features)
                typicality.append(record.typicality)
                yield self._compute_curves(record, certifies)

        for key, curve in average_by_key(curves()).items():
            self.tallies[key].add(curve[None])
        if features:
            self.inputs.append(features[self.rng.integers(len(features))])
            self.typicality.append(np.concatenate(typicality))

    def _compute_curves(self, record: Record, certifies: bool) -> dict[Any, NDArray]:
        curves: dict[Any, NDArray] = {"distance": compute_miss_curve(record.distance_scores)}
        if record.region_scores.size:
            curves["region"] = compute_miss_curve(record.region_scores)
        if certifies:
            scores, _ = record.get_scores_and_sizes(self.request.family)
            groups = record.groups(self.request.grouping, self.pixel_map)
            by_group = compute_group_curves(scores, groups, self.offsets)
            curves |= by_group if self.request.each_group else {OVERALL: by_group[OVERALL]}
        return curves

    def _certify_group_margins(self) -> dict[int, Margin]:
        overall = self.tallies[OVERALL]
        margins = {
            group: _certify_margin(overall, offset) for group, offset in self.offsets.items()
        }
        margins |= {
            key: _certify_margin(t) for key, t in self.tallies.items() if isinstance(key, int)
        }
        return {group: m for group, m in sorted(margins.items()) if m and group != OVERALL}

    def build_calibration(self, num_samples: int) -> Calibration:
        margin, radius = (
            _certify_margin(self.tallies[OVERALL]),
            _certify_margin(self.tallies["distance"]),
        )
        if margin is None or radius is None:
            raise UserError(
                f"No margin up to {MARGINS[-1]:.0f} meets the request on these {len(self.inputs)} "
                "patients. Check that samples and truth are both in HU, or add patients."
            )
        typical = [values for values in self.typicality if len(values) and self.request.realism]
        weights = [np.full(len(values), 1 / len(values)) for values in typical]
        return Calibration(
            request=self.request,
            num_samples=num_samples,
            margin=margin,
            group_margins=self._certify_group_margins(),
            radius=radius,
            region_margin=_certify_margin(self.tallies["region"]),
            pixel_map=self.pixel_map,
            typicality=np.concatenate([np.zeros((0, 2)), *typical]),
            typicality_weights=np.concatenate([np.zeros(0), *weights]),
            inputs=np.array(self.inputs),
        )
