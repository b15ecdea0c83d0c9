"""A finished calibration, and its answers for a new slice."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import statements
from .bounds import compute_rate_upper_bound
from .ensemble import FEATURES, Ensemble
from .groups import classify_tissues, require_shape
from .intervals import FAMILIES, compute_band_sample_count, sample_band
from .realism import (
    as_typicality,
    compute_input_p_value,
    compute_two_sided_p_values,
    tail_p_values,
)
from .records import require_labels, require_samples, require_version
from .request import Request

CALIBRATION_VERSION = 6
ARRAYS = ("pixel_map", "typicality", "typicality_weights", "inputs")


class Margin(NamedTuple):
    value: float
    n: int  # The patients that certify it.


class Realism(NamedTuple):
    """One entry for each sample, and a bound on the chance that a fresh one is flagged."""

    p_values: NDArray
    flagged: NDArray
    too_smooth: NDArray  # Flagged on that side; other flagged samples are too rough.
    rate_bound: float


class CalibratedPrediction(NamedTuple):
    """For one slice, in HU. None or empty where the calibration gives no such guarantee."""

    lower: NDArray
    upper: NDArray
    radius_hu: float
    regions: dict[int, tuple[float, float]]  # Label -> interval for its mean.
    band: tuple[NDArray, NDArray] | None
    realism: Realism | None
    input_p_value: float
    input_flagged: bool
    oddest_feature: str


@dataclass(frozen=True, eq=False)
class Calibration:
    """Made by `fit.calibrate`. It holds for the measurement and sampler of its records only."""

    request: Request
    num_samples: int
    margin: Margin  # For every pixel whose group has no margin of its own.
    group_margins: Mapping[int, Margin]
    radius: Margin  # In stds of the ensemble.
    region_margin: Margin | None  # In stds of the region's mean.
    pixel_map: NDArray  # Empty unless groups are by pixel.
    typicality: NDArray  # (real slices, 2)
    typicality_weights: NDArray
    inputs: NDArray  # (patients, features)

    @property
    def n(self) -> int:
        return len(self.inputs)

    @property
    def realism_n(self) -> int:
        """The patients behind the realism test; 0 if they are too few for it to ever flag."""
        n = round(self.typicality_weights.sum())
        return n if n >= compute_band_sample_count(self.request.alpha) else 0

    def margins(self, groups: NDArray) -> NDArray:
        """The margin of each pixel, from its group."""
        table = np.full(max([int(groups.max()), *self.group_margins]) + 1, self.margin.value)
        table[list(self.group_margins)] = [each.value for each in self.group_margins.values()]
        return table[groups]

    def apply(
        self,
        samples: ArrayLike,
        body: ArrayLike,
        *,
        labels: ArrayLike | None = None,
        typicality: ArrayLike | None = None,
    ) -> CalibratedPrediction:
        """Takes (samples, rows, columns) in HU. `typicality` has an entry for each sample."""
        ensemble, request = Ensemble.of(samples, body, labels), self.request
        require_samples(len(ensemble.samples), self.num_samples)
        margins = self.margins(self._assign_groups(ensemble))
        lower, upper = FAMILIES[request.family].bounds(ensemble.samples, margins)
        p_value, feature = compute_input_p_value(ensemble.compute_features(), self.inputs)
        return CalibratedPrediction(
            lower=lower,
            upper=upper,
            radius_hu=self.radius.value * float(ensemble.compute_leave_one_out_stds()[-1]),
            regions=self._compute_region_intervals(ensemble),
            band=sample_band(ensemble.samples, request.alpha) if request.realism else None,
            realism=None if typicality is None else self.realism(typicality, self.num_samples),
            input_p_value=p_value,
            input_flagged=p_value <= request.alpha,
            oddest_feature=FEATURES[feature],
        )

    def realism(self, typicality: ArrayLike, count: int) -> Realism | None:
        """Tests `count` images. The rate's bound is for independent samples of one slice."""
        if not self.realism_n:
            return None
        values = as_typicality(typicality, count)
        tails = tail_p_values(values, self.typicality, self.typicality_weights)
        p_values = compute_two_sided_p_values(tails)
        flagged = p_values <= self.request.alpha
        bound = compute_rate_upper_bound(int(flagged.sum()), count, self.request.delta)
        return Realism(p_values, flagged, flagged & (tails[:, 0] <= tails[:, 1]), bound)

    def _assign_groups(self, ensemble: Ensemble) -> NDArray:
        if self.request.grouping == "pixel":
            require_shape(ensemble.mean.shape, self.pixel_map.shape)
            return self.pixel_map
        if self.request.grouping == "labels":
            require_labels(ensemble.labels is not None)
            return np.asarray(ensemble.labels)
        return classify_tissues(ensemble.mean)

    def _compute_region_intervals(self, ensemble: Ensemble) -> dict[int, tuple[float, float]]:
        if self.region_margin is None:
            return {}
        labels, centres, stds = ensemble.summarize_regions()
        halves = self.region_margin.value * stds
        rows = zip(labels.tolist(), centres.tolist(), halves.tolist(), strict=True)
        return {label: (centre - half, centre + half) for label, centre, half in rows}

    def statements(self) -> dict[str, str]:
        """Each guarantee that this calibration gives, as one sentence."""
        request = self.request
        if request.each_group:
            counts = {group: margin.n for group, margin in self.group_margins.items()}
            sentences = {"intervals": statements.describe_group_intervals(request, counts)}
        else:
            sentences = {"intervals": statements.describe_intervals(request, self.margin.n)}
        sentences["distance"] = statements.describe_distance(request, self.radius.n)
        if self.region_margin:
            sentences["regions"] = statements.describe_regions(request, self.region_margin.n)
        if request.realism:
            sentences["band"] = statements.describe_band(request, self.num_samples)
        if self.realism_n:
            sentences["realism"] = statements.describe_realism(request, self.realism_n)
            sentences["realism_rate"] = statements.describe_realism_rate(request, self.num_samples)
        return sentences | {"input": statements.describe_input_test(request, self.n)}

    def to_stored(self) -> tuple[dict[str, Any], dict[str, NDArray]]:
        """Values for JSON, and arrays for .npz."""
        values = {
            "version": CALIBRATION_VERSION,
            "request": asdict(self.request),
            "num_samples": self.num_samples,
            "margin": self.margin._asdict(),
            "group_margins": {str(key): each._asdict() for key, each in self.group_margins.items()},
            "radius": self.radius._asdict(),
            "region_margin": self.region_margin and self.region_margin._asdict(),
        }
        return values, {name: getattr(self, name) for name in ARRAYS}

    @classmethod
    def from_stored(cls, values: Mapping[str, Any], arrays: Mapping[str, NDArray]) -> Calibration:
        require_version("calibration", values.get("version"), CALIBRATION_VERSION)
        return cls(
            request=Request(**values["request"]),
            num_samples=values["num_samples"],
            margin=Margin(**values["margin"]),
            group_margins={int(k): Margin(**each) for k, each in values["group_margins"].items()},
            radius=Margin(**values["radius"]),
            region_margin=values["region_margin"] and Margin(**values["region_margin"]),
            **{name: np.asarray(arrays[name]) for name in ARRAYS},
        )
