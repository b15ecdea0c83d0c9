"""`sample_slice`: the only path from an observation to posterior samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from .. import sampling, uncertainty
from ..errors import require
from ..models.prior import Prior
from ..region_noise import InputNoise
from ..units import AIR_HU
from .base import Diagnostics, MeasurementModel, Observations
from .options import SamplerOptions


@dataclass(frozen=True)
class SliceResult:
    """The posterior of one slice. Images are in HU, and hold `AIR_HU` in the padding.

    Attributes:
        samples: Of shape (samples, rows, columns). It is empty if only the mean was requested.
        mean: An estimate of the posterior mean with less error than the samples' mean, if the
            method has one.
        data: The measurement, as given or simulated.
        baseline_image: The noisy image with its censored pixels imputed, or the pseudo-inverse or
            filtered back-projection.
        noise_map: The standard deviation of the removed noise, if it was estimated.
        input_noise: All the noise in `data`, if that is an image.
        diagnostics: The figures that need no ground truth.
    """

    samples: np.ndarray
    mean: np.ndarray | None
    data: np.ndarray
    baseline_image: np.ndarray
    noise_map: np.ndarray | None
    input_noise: InputNoise | None
    diagnostics: Diagnostics

    def compute_maps(self, quantile_levels: Sequence[float]) -> uncertainty.Maps:
        return uncertainty.compute_maps(self.samples, quantile_levels, self.mean)

    def get_diagnostic_values(self) -> dict[str, Any]:
        """Returns the diagnostics as JSON values."""
        return {} if self.diagnostics is None else self.diagnostics._asdict()


def sample_slice(
    prior: Prior,
    model: MeasurementModel,
    options: SamplerOptions,
    observations: Observations,
    slice_index: int,
    seed: Sequence[int],
    on_progress: Callable[[int], Any] | None = None,
) -> SliceResult:
    """Draws `options.num_samples` images from p(x | y) ∝ p(y | x) p(x).

    Args:
        prior: The denoiser D(x, σ) that represents p(x).
        model: The likelihood p(y | x).
        options: The sampler and its settings.
        observations: The scan that holds y, or the clean image from which y is simulated.
        slice_index: The slice of `observations` to sample.
        seed: Identifies the run and the scan. With `slice_index`, it fixes every random draw.
        on_progress: Receives the number of samples in each finished chunk.
    """
    noise_seed, sampling_seed = np.random.SeedSequence([*seed, slice_index]).spawn(2)
    rng = np.random.default_rng(noise_seed)
    conditioned = model.condition(prior, options, observations, slice_index, rng)

    padding, mean = observations.padding[slice_index], conditioned.mean
    samples = np.empty((0, *observations.image_shape), np.float32)
    if options.num_samples:
        key = jax.random.wrap_key_data(jax.device_put(sampling_seed.generate_state(2)))
        samples, averaged_mean = conditioned.draw_samples(prior, options, key, on_progress)
        mean = mean if averaged_mean is None else averaged_mean
    if conditioned.variance is not None:
        uncertainty.rescale_samples(samples, conditioned.variance)
    if padding.any():
        np.copyto(samples, AIR_HU, where=padding)
    return SliceResult(
        samples,
        None if mean is None else np.where(padding, AIR_HU, mean),
        conditioned.data,
        np.where(padding, AIR_HU, conditioned.baseline_image),
        conditioned.noise_map,
        conditioned.input_noise,
        model.compute_diagnostics(prior, conditioned, samples),
    )


def validate_slices(
    prior: Prior,
    model: MeasurementModel,
    options: SamplerOptions,
    observations: Observations,
    slice_indices: Sequence[int],
) -> None:
    """Raises UserError for anything that can be refused before `sample_slice` runs."""
    if options.num_samples:
        sampling.check_ensemble_size(options.num_samples, observations.image_shape)
    require(
        options.num_samples or options.entry.is_exact,
        f"sampling.num_samples is 0, but {options.method} estimates the mean from its samples. "
        "Give 2 or more.",
    )
    model.validate(prior, observations, slice_indices)
