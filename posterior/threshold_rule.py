"""`measurement.dose_rule=threshold`: the rule that calibrations of formats 1 to 4 are bound to.

Each slice is estimated alone, and up to 20 HU of its noise count as part of the image. Stored
calibrations hold only while these numbers stay as they are.
"""

import math
from contextlib import suppress
from dataclasses import dataclass

import jax
import numpy as np

from ..errors import UserError
from ..low_dose import estimation
from ..low_dose.estimation import NoiseEstimate
from ..models.prior import Prior
from .base import ConditionedSampler, Observations
from .options import SamplerOptions
from .scanner_noise import DiffusionRange, ScannerNoiseModel

MIN_NOISE_HU = 2.0
_THRESHOLD_HU, _TRANSITION_END_HU = 20.0, 24.0
_RETAINED_STD_FRACTION = 0.55


@dataclass(frozen=True)
class ThresholdRuleModel(ScannerNoiseModel):
    """With `trial_sample`, one sample is drawn first, and its excess noise raises the level."""

    dose_rule: str = "threshold"
    trial_sample: bool = True

    def _estimate_noise(
        self, hu: np.ndarray, observations: Observations, slice_index: int
    ) -> NoiseEstimate:
        """A real slice with too little tissue takes the estimate of the nearest with enough."""
        amplitude = self.spectrum.amplitude if self.spectrum else None
        candidates = [slice_index] if observations.is_simulated else range(len(observations.data))
        for index in sorted(candidates, key=lambda index: abs(index - slice_index)):
            try:
                return estimation.estimate(
                    hu if index == slice_index else observations.data[index],
                    observations.padding[index],
                    amplitude,
                    self.low_frequencies == "ramp",
                )
            except UserError as error:
                last_error = error
        raise last_error

    def _select_range(self, prior: Prior, estimate: NoiseEstimate) -> DiffusionRange:
        is_stated = self.noise_source == "spectrum"
        noise_hu = (
            self._get_stated_level(estimate) if is_stated else compute_excess_noise(estimate.std_hu)
        )
        return DiffusionRange(float(np.clip(noise_hu, *prior.sigma_range_hu)), 0.0)

    def _refine_range(
        self,
        prior: Prior,
        options: SamplerOptions,
        conditioned: ConditionedSampler,
        estimate: NoiseEstimate,
        padding: np.ndarray,
    ) -> DiffusionRange | None:
        is_uncertain = estimate.std_hu > _THRESHOLD_HU and self.noise_source != "spectrum"
        if not (self.trial_sample and is_uncertain):
            return None
        trial = conditioned.draw_samples(prior, options, jax.random.key(0), sample_count=1)
        variance = self._select_range(prior, estimate).sigma_hu ** 2
        with suppress(UserError):  # The sample has too little tissue for an estimate.
            sample_noise_hu = estimation.estimate(trial.samples[0], padding).std_hu
            variance += max(sample_noise_hu**2 - _THRESHOLD_HU**2, 0)
        return DiffusionRange(min(math.sqrt(variance), prior.sigma_range_hu[1]), 0.0)


def compute_excess_noise(total_hu: float) -> float:
    """Returns the noise to remove. It falls to `MIN_NOISE_HU` as `total_hu` falls to 20 HU."""
    retained_hu = min(_RETAINED_STD_FRACTION * total_hu, _THRESHOLD_HU)
    gain = float(np.interp(total_hu, (_THRESHOLD_HU, _TRANSITION_END_HU), (0, 1)))
    return max(gain * math.sqrt(total_hu**2 - retained_hu**2), MIN_NOISE_HU)
