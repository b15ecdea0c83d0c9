"""Loads the prior that a run asks for: an analytic one, a checkpoint, or the bundled one."""

from dataclasses import astuple, replace
from pathlib import Path

import jax
import numpy as np
from jax.tree_util import Partial
from ml_collections import FrozenConfigDict

from ..configs.loader import build_dataclass
from ..configs.model_settings import adopt_model_settings, resolve_sigma_range
from ..errors import require
from ..models.analytic import PixelMixture
from ..models.architecture import Architecture
from ..models.network import Network
from ..models.noise_decoder import PARAMS_KEY, NoiseDecoder, remove_decoder_weights
from ..models.prior import Prior, PriorMetadata
from ..models.stationary import Stationary
from ..sde_lib import VESDE, Schedule
from ..storage import weights
from ..storage.hashes import compute_digest
from ..storage.workdir import CHECKPOINTS
from ..units import IntensityMap
from .arguments import CommandArguments

_ID_SEPARATOR = "+"


def find_checkpoint(arguments: CommandArguments) -> Path | None:
    """Returns `--checkpoint`, or else the workdir if it holds a training run."""
    if arguments.checkpoint is None and (arguments.workdir / CHECKPOINTS).exists():
        return arguments.workdir
    return arguments.checkpoint


def load_prior(
    config: FrozenConfigDict,
    arguments: CommandArguments,
    bundled: Path = weights.BUNDLED,
    calibrated_id: str = "",
) -> tuple[Prior, FrozenConfigDict]:
    """Returns the prior, and the config with the `model` values that the prior has.

    Args:
        config: Selects the Gaussian prior, or allows the bundled one.
        arguments: Give the checkpoint and the keys that the user set.
        bundled: The bundled weights that suit the run.
        calibrated_id: The id of the prior that the run's calibration is bound to, if it has one.
    """
    if config.model.name == "gaussian":
        require(
            arguments.checkpoint is None,
            "The gaussian prior takes no --checkpoint. Leave out one of the two.",
        )
        config = resolve_sigma_range(config, arguments.overridden)
        return _build_gaussian_prior(config.model), config
    path = find_checkpoint(arguments)
    require(
        path or config.model.bundled,
        "This config needs a trained prior: give --checkpoint, or run --mode=train first. "
        "--config=small uses the bundled one.",
    )
    origin, calibrated_id = "checkpoint", calibrated_id.partition(_ID_SEPARATOR)[0]
    if path is None or arguments.names_bundled_checkpoint:
        path = weights.find_bundled(calibrated_id) if calibrated_id else bundled
        origin = "bundled abdomen prior"
    metadata, params = weights.load_checkpoint(path, calibrated_id)
    config = adopt_model_settings(config, metadata, arguments.overridden)
    prior_id = weights.compute_prior_id(metadata, params)
    name = f"{origin}, {metadata.describe_training()}, id {prior_id}"
    network = metadata.build_network(config.sampling.dtype)
    params = jax.device_put(params)
    denoiser = Partial(Network.denoise, network, remove_decoder_weights(params))
    decoder = (NoiseDecoder(network, metadata.decoder), params) if metadata.decoder else None
    return Prior(denoiser, metadata, prior_id, name, decoder=decoder), config


def add_decoder_id(prior: Prior) -> Prior:
    """Returns the prior with the digest of its noise decoder appended to its id and its name."""
    assert prior.decoder is not None
    weights_digest = compute_digest(*map(np.asarray, jax.tree.leaves(prior.decoder[1][PARAMS_KEY])))
    suffix = _ID_SEPARATOR + weights_digest
    return replace(prior, id=prior.id + suffix, name=prior.name + suffix)


def get_image_shape(
    config: FrozenConfigDict, prior: Prior, overridden: frozenset[str]
) -> tuple[int, ...]:
    """Returns the shape of the prior's training images, unless the user set data.image_size."""
    use_stored = prior.metadata.image_size and "data.image_size" not in overridden
    size = prior.metadata.image_size if use_stored else config.data.image_size
    channel_count = prior.metadata.arch.num_channels
    return (size, size) if channel_count == 1 else (size, size, channel_count)


def _build_gaussian_prior(model: FrozenConfigDict) -> Prior:
    intensity = IntensityMap(model.offset_hu, model.scale_hu)
    mean, std = intensity.to_model(model.mean_hu), intensity.normalize_std(model.std_hu)
    metadata = PriorMetadata(
        Architecture(num_channels=model.num_channels),
        intensity,
        VESDE(model.sigma_min, model.sigma_max),
        Stationary(mean, np.full(2, std**2, np.float32)),
        frozenset(),
        schedule=build_dataclass(Schedule, model),
    )
    return Prior(
        Partial(PixelMixture.denoise, PixelMixture.gaussian(mean, std)),
        metadata,
        compute_digest(mean, std, astuple(intensity), model.sigma_min, model.sigma_max),
        f"Gaussian, independent pixels of {model.mean_hu:g} ± {model.std_hu:g} HU",
        is_learned=False,
    )
