"""The measurement model of a low-dose scan: correlated, non-stationary noise of unknown level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, NamedTuple

import jax
import numpy as np

from ..censoring import find_censored
from ..correlated_noise import CorrelatedNoise
from ..errors import require
from ..low_dose.estimation import NoiseEstimate
from ..low_dose.series import SeriesEstimator
from ..low_dose.spectra import Spectrum
from ..metrics import compute_body_mask
from ..models.prior import Prior
from ..region_noise import InputNoise
from .base import ConditionedSampler, MeasurementModel, NoiseDiagnostics, Observations
from .denoising import condition_on_image
from .options import SamplerOptions

_MAX_LEVEL_RATIO = 2.0  # Between the level of a given spectrum and the scan's.
_MIN_INFERRED_FRACTION = 0.05  # Below it, the error of the estimated level decides the fraction.
_PRIOR_NOISE_HU = 8.0  # What a trained prior keeps as part of the image, from its training scans.
_MAX_PRIOR_NOISE_RATIO = 0.25  # Of σ. A network recognises a quiet scan, and then keeps less.
_MAX_PIXEL_MM = 1.5
_shape_noise = jax.jit(CorrelatedNoise.shape_noise)


class DiffusionRange(NamedTuple):
    """The reverse SDE starts at `sigma_hu`, and the target has `dose_fraction` of that variance."""

    sigma_hu: float
    dose_fraction: float

    @property
    def removed_noise_hu(self) -> float:
        return self.sigma_hu * math.sqrt(1 - self.dose_fraction)


@dataclass(frozen=True)
class ScannerNoiseModel(MeasurementModel):
    """y = s + σ₀ ℓ · (A z), with a filter A, a level map ℓ and a level σ₀ estimated from the scan.

    The noise's variance is inversely proportional to dose. So if y had the fraction f of a
    reference dose, the scan at that dose is the state of the same diffusion at √f σ₀: the target.

    Attributes:
        low_frequencies: `ramp` or `measured`: how the spectrum is extended to low frequencies.
        dose_fraction: f. None infers it from a `spectrum` file, which gives the noise to remove.
        noise_source: `estimated`, or where `spectrum` came from. Either source fixes the filter A.
        photons: For `simulate`, the photon count of each ray.
        low_dose_hu: For `simulate` without `photons`, the noise to add. Without either, it adds
            the noise of `dose_fraction` of the slice's own dose.
        kernel: For `simulate`, the reconstruction kernel.
        pixel_mm: The scan's mean pixel spacing.
        spectrum: The given noise spectrum, on the scan's pixel grid.
        estimator: That of the observations, from `bind_series`. Simulated slices have their own.
    """

    excludes_edges: ClassVar[bool] = True

    low_frequencies: str = "ramp"
    dose_fraction: float | None = None
    noise_source: Literal["estimated", "spectrum", "phantom"] = "estimated"
    photons: float | None = None
    low_dose_hu: float | None = None
    kernel: str | None = None
    pixel_mm: float = field(default=1.0, metadata={"per_scan": True})
    spectrum: Spectrum | None = field(default=None, metadata={"per_scan": True})
    estimator: SeriesEstimator | None = field(
        default=None, compare=False, metadata={"per_scan": True}
    )

    def bind_series(
        self, hu: np.ndarray, padding: np.ndarray, slice_spacing_mm: float = math.inf
    ) -> ScannerNoiseModel:
        """Returns the model with an estimator of this noisy volume, which all its slices share."""
        amplitude = self.spectrum.amplitude if self.spectrum else None
        has_ramp = self.low_frequencies == "ramp"
        estimator = SeriesEstimator(
            hu, padding, self.pixel_mm, amplitude, has_ramp, slice_spacing_mm, self.excludes_edges
        )
        return replace(self, estimator=estimator)

    def validate(
        self, prior: Prior, observations: Observations, slice_indices: Sequence[int]
    ) -> None:
        pixel_mm = max(observations.spacing_mm)
        require(
            pixel_mm <= _MAX_PIXEL_MM,
            f"The pixels are {pixel_mm:g} mm. Above {_MAX_PIXEL_MM:g} mm, noise cannot be "
            "separated from anatomy. Give the scan as it was reconstructed, or "
            "measurement.noise_hu if its noise is white.",
        )
        if not observations.is_simulated:
            index = slice_indices[len(slice_indices) // 2]
            estimate = self._estimate_noise(observations.data[index], observations, index)
            self._select_range(prior, estimate)

    def simulate(self, hu: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        from ..low_dose import simulation  # Only a simulation needs the projector.

        assert self.kernel is not None
        if self.photons:
            return simulation.simulate(hu, self.pixel_mm, self.photons, self.kernel, rng)
        if not (noise_hu := self.low_dose_hu):
            assert self.dose_fraction is not None
            padding = np.zeros((1, *hu.shape), bool)
            estimator = SeriesEstimator(
                hu[None], padding, self.pixel_mm, exclude_edges=self.excludes_edges
            )
            noise_hu = estimator.estimate_slice(0).std_hu * math.sqrt(1 / self.dose_fraction - 1)
        return simulation.simulate_level(hu, self.pixel_mm, noise_hu, self.kernel, rng)

    def condition(
        self,
        prior: Prior,
        options: SamplerOptions,
        observations: Observations,
        slice_index: int,
        rng: np.random.Generator,
    ) -> ConditionedSampler:
        stored_hu, padding = observations.data[slice_index], observations.padding[slice_index]
        hu = self.simulate(stored_hu, rng) if observations.is_simulated else stored_hu
        estimate = self._estimate_noise(hu, observations, slice_index)
        diffusion = self._select_range(prior, estimate)
        noise = CorrelatedNoise(np.float32(estimate.amplitude), np.float32(estimate.level))  # type: ignore[arg-type]
        # Padding holds no measurement, but the prior expects noise at every pixel.
        fill = np.asarray(_shape_noise(noise, rng.standard_normal(hu.shape, np.float32)))
        noisy = np.where(padding, stored_hu + diffusion.sigma_hu * fill, hu).astype(np.float32)
        censored = find_censored(noisy, ~padding)

        def condition_on(diffusion: DiffusionRange) -> ConditionedSampler:
            sigma_hu, fraction = diffusion.sigma_hu, self.compute_retained_variance(diffusion)
            return condition_on_image(
                prior, options, noisy, censored, sigma_hu, rng, noise, fraction
            )

        conditioned = condition_on(diffusion)
        if refined := self._refine_range(prior, options, conditioned, estimate, padding):
            diffusion, conditioned = refined, condition_on(refined)

        assert conditioned.mean is not None
        removed = (noisy - conditioned.mean)[compute_body_mask(conditioned.mean) & ~padding]
        diagnostics = NoiseDiagnostics(
            float(estimate.std_hu),
            diffusion.removed_noise_hu,
            float(np.sqrt(np.mean(removed**2))) if removed.size else None,
            np.round(estimate.amplitude, 3).tolist(),
            diffusion.dose_fraction or None,
        )
        noise_map = np.where(padding, 0, diffusion.removed_noise_hu * estimate.level)
        input_noise = InputNoise(float(estimate.std_hu), estimate.amplitude, estimate.level)
        return replace(
            conditioned, noise_map=noise_map, input_noise=input_noise, diagnostics=diagnostics
        )

    def compute_retained_variance(self, diffusion: DiffusionRange) -> float:
        """Returns where the SDE stops: at f′, such that a prior with noise τ retains f.

        In uniform tissue the mean's gain is (τ² + f′σ²)/(τ² + σ²), so f′ = f - (1 - f) τ²/σ².
        """
        sigma_hu, fraction = diffusion
        relative_variance = (self._get_prior_noise_hu(sigma_hu) / sigma_hu) ** 2
        return max(fraction - (1 - fraction) * relative_variance, fraction / 2)

    def _get_prior_noise_hu(self, sigma_hu: float) -> float:
        return min(_PRIOR_NOISE_HU, _MAX_PRIOR_NOISE_RATIO * sigma_hu)

    def _estimate_noise(
        self, hu: np.ndarray, observations: Observations, slice_index: int
    ) -> NoiseEstimate:
        estimator = self.estimator
        if observations.is_simulated:
            estimator = self.bind_series(hu[None], observations.padding[[slice_index]]).estimator
            slice_index = 0
        assert estimator is not None
        return estimator.estimate_slice(slice_index)

    def _select_range(self, prior: Prior, estimate: NoiseEstimate) -> DiffusionRange:
        sigma_hu, fraction = estimate.std_hu, self.dose_fraction
        if fraction is None:
            removed_hu = self._get_stated_level(estimate)
            fraction = max(1 - (removed_hu / sigma_hu) ** 2, _MIN_INFERRED_FRACTION)
            sigma_hu = removed_hu / math.sqrt(1 - fraction)
        return DiffusionRange(float(np.clip(sigma_hu, *prior.sigma_range_hu)), fraction)

    def _refine_range(
        self,
        prior: Prior,
        options: SamplerOptions,
        conditioned: ConditionedSampler,
        estimate: NoiseEstimate,
        padding: np.ndarray,
    ) -> DiffusionRange | None:
        """Returns a range that replaces that of `conditioned`, or None to keep it."""
        return None

    def _get_stated_level(self, estimate: NoiseEstimate) -> float:
        """Returns the level of the spectrum file. Raises UserError if the scan contradicts it."""
        assert self.spectrum is not None
        noise_hu = self.spectrum.std_hu
        require(
            1 / _MAX_LEVEL_RATIO < noise_hu / estimate.std_hu < _MAX_LEVEL_RATIO,
            f"The spectrum gives noise of {noise_hu:.0f} HU, but the scan has about "
            f"{estimate.std_hu:.0f} HU. Check that its power is in HU² mm², or leave it out.",
        )
        return noise_hu


@dataclass(frozen=True)
class FractionV1Model(ScannerNoiseModel):
    """`measurement.dose_rule=fraction_v1`: the rule that calibrations of format 5 are bound to."""

    excludes_edges: ClassVar[bool] = False

    dose_rule: str = "fraction_v1"

    def _get_prior_noise_hu(self, sigma_hu: float) -> float:
        return 7.0
