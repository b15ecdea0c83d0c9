"""The measurement model y = x + σ₀ z, with z ~ N(0, I) and a known level σ₀."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..censoring import find_censored
from ..errors import UserError
from ..low_dose.whiteness import find_contradiction
from ..models.prior import Prior
from ..region_noise import InputNoise
from .base import ConditionedSampler, MeasurementModel, Observations
from .denoising import condition_on_image
from .options import SamplerOptions

_MAX_VALIDATED_SLICES = 8


@dataclass(frozen=True)
class WhiteNoiseModel(MeasurementModel):
    noise_hu: float

    def validate(
        self, prior: Prior, observations: Observations, slice_indices: Sequence[int]
    ) -> None:
        # Under the Gaussian prior an image is itself white noise, so no level contradicts it.
        if observations.is_simulated or not prior.is_learned:
            return
        for index in slice_indices[:: -(-len(slice_indices) // _MAX_VALIDATED_SLICES)]:
            hu, padding = observations.data[index], observations.padding[index]
            if reason := find_contradiction(hu, padding, self.noise_hu):
                raise UserError(
                    f"{reason} Correct measurement.noise_hu, leave it out to have the noise "
                    "estimated, or add --simulate if the scan is clean."
                )

    def simulate(self, hu: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return hu + self.noise_hu * rng.standard_normal(hu.shape, np.float32)

    def condition(
        self,
        prior: Prior,
        options: SamplerOptions,
        observations: Observations,
        slice_index: int,
        rng: np.random.Generator,
    ) -> ConditionedSampler:
        hu, padding = observations.data[slice_index], observations.padding[slice_index]
        # Padding holds no measurement, but the prior expects noise at every pixel.
        noisy = np.where(observations.is_simulated | padding, self.simulate(hu, rng), hu)
        censored = find_censored(noisy, ~padding)
        conditioned = condition_on_image(prior, options, noisy, censored, self.noise_hu, rng)
        return replace(conditioned, input_noise=InputNoise(self.noise_hu))
