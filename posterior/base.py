"""The interface between a measurement model and `sample_slice`."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import PRNGKeyArray

from .. import sampling
from ..models.prior import Prior
from ..region_noise import InputNoise
from ..sde_lib import Denoiser
from ..uncertainty import PosteriorVariance
from .options import SamplerOptions

_HOST_SETTINGS = ("end_hu", "match_spread")  # Applied outside the compiled sampler.


@dataclass(frozen=True)
class Observations:
    """The slices of one scan.

    Attributes:
        data: One measurement a slice, along the first axis. If `is_simulated`, clean images in HU,
            which the model measures first.
        padding: True outside the field of view, with the shape (slices, *image shape).
        spacing_mm: The distance between rows, and between columns.
    """

    data: np.ndarray
    padding: np.ndarray
    is_simulated: bool = False
    spacing_mm: tuple[float, float] = (1.0, 1.0)

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.padding.shape[1:]


class NoiseDiagnostics(NamedTuple):
    """A slice's estimated noise. Levels are RMS over the body, and the names are JSON keys."""

    total_noise_hu: float
    estimated_noise_hu: float
    removed_hu: float | None
    noise_amplitude: list[float]
    dose_fraction: float | None


class ResidualDiagnostics(NamedTuple):
    """The RMS of y - H x over the stated noise, averaged over some samples x. 1 is ideal."""

    residual: float


type Diagnostics = NoiseDiagnostics | ResidualDiagnostics | None


@dataclass(frozen=True)
class ConditionedSampler:
    """A sampler that is bound to one slice's measurement. Images are in HU.

    Attributes:
        build_sampler: Maps a denoiser to the `Sampler`. It is a pytree, so the measurement is an
            argument of the compiled program and not a constant in it.
        data: The measurement, as given or simulated.
        baseline_image: The noisy image with its censored pixels imputed, or the pseudo-inverse or
            filtered back-projection.
        mean: The posterior mean, if it is known without sampling.
        variance: The total variance to which samples are rescaled, if they are.
        noise_map: The standard deviation of the noise to remove at each pixel, if it was estimated.
        input_noise: All the noise in `data`, if that is an image.
        diagnostics: Those that need no samples.
    """

    build_sampler: Callable[[Denoiser], sampling.Sampler]
    data: np.ndarray
    baseline_image: np.ndarray
    mean: np.ndarray | None = None
    variance: PosteriorVariance | None = None
    noise_map: np.ndarray | None = None
    input_noise: InputNoise | None = None
    diagnostics: Diagnostics = None

    def draw_samples(
        self,
        prior: Prior,
        options: SamplerOptions,
        key: PRNGKeyArray,
        on_progress: Callable[[int], Any] | None = None,
        sample_count: int | None = None,
    ) -> sampling.SampleSet:
        """Returns samples in HU. A `sample_count` below the options' reuses their program."""
        shape = self.baseline_image.shape
        chunk_size = sampling.choose_chunk_size(options.num_samples, shape, options.chunk_size)
        return sampling.sample_ensemble(
            self.build_sampler,
            prior.replicated_denoiser,
            key,
            (sample_count or options.num_samples, *shape),
            chunk_size,
            prior.intensity,
            on_progress,
        )


@dataclass(frozen=True)
class MeasurementModel(ABC):
    """The likelihood p(y | x). Fingerprints and a calibration's conditions read its fields."""

    @abstractmethod
    def validate(
        self, prior: Prior, observations: Observations, slice_indices: Sequence[int]
    ) -> None:
        """Raises UserError if these slices contradict the model."""

    @abstractmethod
    def simulate(self, hu: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Returns a measurement y of the clean image `hu`."""

    @abstractmethod
    def condition(
        self,
        prior: Prior,
        options: SamplerOptions,
        observations: Observations,
        slice_index: int,
        rng: np.random.Generator,
    ) -> ConditionedSampler:
        """Returns the sampler of p(x | y) for one slice. `rng` draws any simulated noise."""

    def compute_diagnostics(
        self, prior: Prior, conditioned: ConditionedSampler, samples: np.ndarray
    ) -> Diagnostics:
        """Returns the figures that need no ground truth."""
        return conditioned.diagnostics

    def get_settings(self) -> dict[str, Any]:
        """Returns what all scans of a run share: every field that is not marked `per_scan`."""
        shared = (f.name for f in fields(self) if not f.metadata.get("per_scan"))
        return {"operator": "identity"} | {name: getattr(self, name) for name in shared}


def bind_sampler(options: SamplerOptions, *arguments: Any) -> Callable[..., sampling.Sampler]:
    """Returns the registered function with all arguments bound but the first, the denoiser."""
    names = (name for name in options.entry.defaults if name not in _HOST_SETTINGS)
    settings = tuple((name, getattr(options, name)) for name in names)
    return Partial(_call_sampler, _SamplerFunction(options.entry.function, settings), arguments)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _SamplerFunction:
    """Compares by value, so equal settings share one compiled program."""

    name: str
    settings: tuple[tuple[str, Any], ...]


def _call_sampler(
    function: _SamplerFunction, arguments: tuple, denoise: Denoiser
) -> sampling.Sampler:
    return pkgutil.resolve_name(function.name)(denoise, *arguments, **dict(function.settings))
