"""A prior: its denoiser, and the metadata that is stored beside its weights."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from .. import devices
from ..errors import UserError
from ..sde_lib import VESDE, Denoiser, Schedule
from ..units import IntensityMap
from .architecture import Architecture
from .network import Network, Params
from .noise_decoder import DecoderSettings, NoiseDecoder
from .stationary import Stationary

FORMAT_VERSION = 5  # Earlier formats lack some fields and options, and mean their defaults.


@dataclass(frozen=True)
class PriorMetadata:
    """Everything that later modes need to know about a prior's weights.

    Attributes:
        arch: The network's architecture.
        intensity: The map from HU to model units.
        sde: The range of σ, whatever the `schedule`.
        stationary: The Gaussian fit of the training data.
        slice_hashes: A hash of every slice that the weights, or their parent's, have seen.
        step: The number of training steps, counted from the parent if there is one. Imported
            weights have 0.
        schedule: The SDE of training.
        image_size: The side of the training images.
        pictures: Whether those were 8-bit images, not scans.
        pixel_range_mm: The smallest and largest pixel spacing of training, or () if unknown.
        parent_id: The id of the prior that this one was fine-tuned or distilled from, if any.
        decoder: The settings of the noise decoder, if the weights include one.
    """

    arch: Architecture
    intensity: IntensityMap
    sde: VESDE
    stationary: Stationary
    slice_hashes: frozenset[str]
    step: int = 0
    schedule: Schedule = field(default_factory=Schedule)
    image_size: int = 0
    pictures: bool = False
    pixel_range_mm: tuple[float, ...] = ()
    parent_id: str = ""
    decoder: DecoderSettings | None = None

    def build_network(self, dtype: str = "float32") -> Network:
        sde = self.schedule.build(self.sde)
        return Network(self.arch, dtype, sde=sde, value_range=self.intensity.value_range)

    @property
    def decoder_sigma_range(self) -> VESDE:
        """The noise levels that the noise decoder is trained on."""
        assert self.decoder is not None
        sigma_max = self.intensity.normalize_std(self.decoder.max_noise_hu)
        return VESDE(self.sde.sigma_min, min(self.sde.sigma_max, sigma_max))

    def get_model_settings(self) -> dict[str, Any]:
        """Returns the stored values of the config's `model` keys."""
        return (
            asdict(self.arch) | asdict(self.intensity) | asdict(self.schedule) | self.sde._asdict()
        )

    def describe_training(self) -> str:
        """Returns the origin of the weights, as a phrase for reports."""
        if self.pictures and not (self.step or self.parent_id):
            return "imported from diffusers"
        verb = f"fine-tuned from id {self.parent_id}" if self.parent_id else "trained"
        if self.decoder:
            verb = "with a noise decoder trained"
        data = "pictures" if self.pictures else f"{len(self.slice_hashes):,} slices"
        return f"{verb} for {self.step:,} steps on {data}"

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "architecture": asdict(self.arch),
            "intensity": asdict(self.intensity),
            "sde": self.sde._asdict(),
            "data_mean": self.stationary.mean,
            "data_power": np.asarray(self.stationary.power).tolist(),
            "slice_hashes": sorted(self.slice_hashes),
            "step": self.step,
            "schedule": asdict(self.schedule),
            "image_size": self.image_size,
            "pictures": self.pictures,
            "pixel_range_mm": list(self.pixel_range_mm),
            "parent_id": self.parent_id,
            "decoder": self.decoder and asdict(self.decoder),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> PriorMetadata:
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"The checkpoint has format {stored['format_version']}, and this release reads up "
                f"to {FORMAT_VERSION}. Upgrade ctsde."
            )
        options: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in stored["architecture"].items()
        }
        return cls(
            Architecture(**options),
            IntensityMap(**stored["intensity"]),
            VESDE(**stored["sde"]),
            Stationary(stored["data_mean"], np.array(stored["data_power"], np.float32)),
            frozenset(stored["slice_hashes"]),
            stored["step"],
            Schedule(**stored["schedule"]),
            stored["image_size"],
            stored["pictures"],
            tuple(stored.get("pixel_range_mm", ())),
            stored.get("parent_id", ""),
            DecoderSettings(**stored["decoder"]) if stored.get("decoder") else None,
        )


@dataclass(frozen=True)
class Prior:
    """The distribution p(x) of clean images, represented by its denoiser.

    Attributes:
        denoiser: D(x, σ) = E[x₀ | x] in model units. It is a pytree, so jitted functions take its
            weights as arguments.
        metadata: Its units, range of σ and training data.
        id: A digest of the weights, to which calibrations are bound.
        name: A description for reports. It holds no path.
        is_learned: False for an analytic prior, whose `metadata.arch` gives only the channels.
        decoder: The noise decoder of one-step sampling and the weights for it, if there is one.
    """

    denoiser: Denoiser
    metadata: PriorMetadata
    id: str = ""
    name: str = ""
    is_learned: bool = True
    decoder: tuple[NoiseDecoder, Params] | None = None

    @cached_property
    def replicated_denoiser(self) -> Denoiser:
        return devices.replicate(self.denoiser)

    @property
    def intensity(self) -> IntensityMap:
        return self.metadata.intensity

    @property
    def sde(self) -> VESDE:
        return self.metadata.sde

    @property
    def sigma_range_hu(self) -> tuple[float, float]:
        return tuple(map(self.intensity.denormalize_std, self.sde))


def check_weights(metadata: PriorMetadata, params: Params) -> None:
    """Refuses weights that are not exactly those of the metadata's architecture."""
    network = Network(metadata.arch)
    expected = jax.eval_shape(network.init, 0)
    if metadata.decoder:
        expected = jax.eval_shape(NoiseDecoder(network, metadata.decoder).init, expected, 0)
    shapes = [
        {(k, v.shape) for k, v in flatten_dict(p, sep="/").items()} for p in (expected, params)
    ]
    if mismatches := shapes[0] ^ shapes[1]:
        raise UserError(
            f"The checkpoint's weights do not fit its own architecture, at {min(mismatches)[0]}. "
            "It is damaged or was edited: copy it again."
        )
