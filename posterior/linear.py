"""The measurement model y = H x + z, for any linear operator H."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from ..models.prior import Prior
from ..operators import measurement
from ..operators.base import LinearOperator
from ..operators.builders import Fields
from ..operators.measurement import Measurement
from ..operators.noise import Noise
from ..operators.radon import WATER_PER_MM, Radon
from ..operators.sinogram_check import check_sinograms
from .base import (
    ConditionedSampler,
    MeasurementModel,
    Observations,
    ResidualDiagnostics,
    bind_sampler,
)
from .options import SamplerOptions

_RESIDUAL_SAMPLE_COUNT = 4
_PER_SCAN_FIELDS = ("shape", "pixel_mm", "detectors", "convention", "affine", "stored_shape")
_FIELD_DEFAULTS: Fields = {
    "offset_mm": 0.0,
    "source_mm": math.inf,
    "center_mm": (0.0, 0.0),
    "water_per_mm": WATER_PER_MM,
}
_reconstruct_baseline = jax.jit(Measurement.reconstruct)
_compute_residual = jax.jit(Measurement.residual)


@dataclass(frozen=True)
class LinearModel(MeasurementModel):
    """`fields` are the values from which `operator` and `noise` were built, and identify both.

    With `check_data`, `validate` refuses a sinogram that contradicts its geometry or units.
    """

    operator: LinearOperator = field(compare=False)
    noise: Noise = field(compare=False)
    fields: Fields = field(default_factory=dict)
    check_data: bool = field(default=True, compare=False)

    def validate(
        self, prior: Prior, observations: Observations, slice_indices: Sequence[int]
    ) -> None:
        if observations.is_simulated:
            return
        for index in slice_indices:
            self.build_measurement(prior, observations.data[index])
        if self.check_data and isinstance(self.operator, Radon):
            sinograms = [observations.data[index] for index in slice_indices]
            check_sinograms(sinograms, self.operator, self.noise)

    def simulate(self, hu: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        key = jax.random.key(rng.integers(2**31))
        return measurement.simulate(key, hu, self.operator, self.noise)

    def condition(
        self,
        prior: Prior,
        options: SamplerOptions,
        observations: Observations,
        slice_index: int,
        rng: np.random.Generator,
    ) -> ConditionedSampler:
        data = observations.data[slice_index]
        if observations.is_simulated:
            data = self.simulate(data, rng)
        y = self.build_measurement(prior, data)
        baseline_image = prior.intensity.to_hu(np.asarray(_reconstruct_baseline(y)))
        build_sampler = bind_sampler(options, y, prior.metadata.stationary, prior.sde)
        return ConditionedSampler(build_sampler, data, baseline_image)

    def compute_diagnostics(
        self, prior: Prior, conditioned: ConditionedSampler, samples: np.ndarray
    ) -> ResidualDiagnostics:
        y = self.build_measurement(prior, conditioned.data)
        images = prior.intensity.to_model(samples[:_RESIDUAL_SAMPLE_COUNT])
        return ResidualDiagnostics(float(np.mean([_compute_residual(y, x) for x in images])))

    def get_settings(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in self.fields.items()
            if name not in _PER_SCAN_FIELDS
            and not (name in _FIELD_DEFAULTS and np.array_equal(value, _FIELD_DEFAULTS[name]))
        }

    def build_measurement(self, prior: Prior, data: np.ndarray) -> Measurement:
        """Returns one slice's data in the prior's units. Raises UserError if they are invalid."""
        return measurement.measured(data, self.operator, self.noise, prior.intensity)
