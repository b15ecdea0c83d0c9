"""The resolved settings of a run. `configs/default.py` documents each field under its key."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

from .registry import SAMPLERS, SamplerContext, SamplerEntry

type ModelName = Literal["white", "correlated", "linear"]
"""The measurement model: white noise, a scanner's correlated noise, or a linear operator."""

FRACTION_RULES = ("fraction", "fraction_v1")
"""The values of `measurement.dose_rule` whose target is a scan at a higher dose."""


@dataclass(frozen=True)
class SamplerOptions:
    """A method with all of its defaults applied. Settings that it does not read are zero."""

    method: str
    num_samples: int = 32
    dtype: str = "float32"
    chunk_size: int = field(default=0, compare=False)  # Changes nothing but rounding.
    steps: int = 0
    end_hu: float = 0.0
    match_spread: bool = False
    iterations: int = 0
    rate: float = 0.0
    weight: float = 0.0
    snr: float = 0.0

    @classmethod
    def resolve(cls, method: str, context: SamplerContext, **given: Any) -> Self:
        """Takes each setting from `given`, or from the registry if it is absent or None."""
        given = {name: value for name, value in given.items() if value is not None}
        settings = {name: given[name] for name in _COMMON_FIELDS & given.keys()}
        for name, default in SAMPLERS[method].defaults.items():
            value = default(context, settings) if callable(default) else default
            settings[name] = given.get(name, value)
        return cls(method, **settings)

    @property
    def entry(self) -> SamplerEntry:
        return SAMPLERS[self.method]

    def get_settings(self) -> dict[str, Any]:
        """Returns every field that the samples depend on."""
        names = {"method", *_COMMON_FIELDS, *self.entry.defaults}
        return {
            f.name: getattr(self, f.name) for f in fields(self) if f.compare and f.name in names
        }


_COMMON_FIELDS = {"num_samples", "dtype", "chunk_size"}


@dataclass(frozen=True)
class MeasurementOptions:
    """How the data were measured, or are to be simulated.

    Defaults are applied. None marks a quantity that the measurement does not have, such as the
    source distance of a parallel beam, or that each scan supplies, such as the pixel size.
    """

    model_name: ModelName
    is_simulated: bool
    operator: str
    noise_hu: float | None
    photons: float | None
    sinogram_std: float | None
    low_dose_hu: float | None
    kernel: str
    low_frequencies: str | None
    dose_fraction: float | None
    dose_rule: str | None
    trial_sample: bool | None
    fraction: float
    blur_pixels: float
    factor: int
    views: int
    arc_deg: float | None
    source_mm: float | None
    image_size: int
    pixel_mm: float | None
    detector_mm: float | None
    angles_deg: tuple[float, ...] | None
    detectors: int | None
    offset_mm: float | None
    center_mm: tuple[float, float] | None
    water_per_mm: float | None
    shape: tuple[int, int] | None
    convention: str | None
    sinogram_scale: float | None
    check_data: bool = field(compare=False)  # Changes no result.


@dataclass(frozen=True)
class RunOptions:
    """All settings of a posterior run. `quantile_levels` are sorted and distinct."""

    seed: int
    sampler: SamplerOptions
    measurement: MeasurementOptions
    quantile_levels: tuple[float, ...]
    keep_samples: bool
