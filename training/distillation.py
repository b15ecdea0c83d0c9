"""Training a noise decoder on a prior's frozen network."""

from dataclasses import asdict, replace

from ml_collections import FrozenConfigDict

from ..configs.loader import build_dataclass, prefix_keys, replace_values
from ..configs.model_settings import adopt_stored_values
from ..errors import require
from ..models.network import Params
from ..models.noise_decoder import DecoderSettings, NoiseDecoder
from ..models.prior import PriorMetadata


def add_decoder(
    config: FrozenConfigDict, metadata: PriorMetadata, params: Params
) -> tuple[PriorMetadata, Params]:
    """Returns the metadata and weights at step 0: the prior's, with an untrained decoder."""
    require(
        not metadata.pictures,
        "This prior was trained on 8-bit pictures, and one-step sampling is for scans. Give a "
        "--checkpoint that was trained on scans.",
    )
    settings = build_dataclass(DecoderSettings, config.decoder)
    min_noise_hu = metadata.intensity.denormalize_std(metadata.sde.sigma_min)
    require(
        settings.max_noise_hu > min_noise_hu,
        f"decoder.max_noise_hu is {settings.max_noise_hu:g}, but this prior's noise levels start "
        f"at {min_noise_hu:g} HU.",
    )
    decoder = NoiseDecoder(metadata.build_network(), settings)
    return replace(metadata, decoder=settings), decoder.init(params, config.seed)


def apply_defaults(
    config: FrozenConfigDict, metadata: PriorMetadata, overridden: frozenset[str]
) -> FrozenConfigDict:
    """Returns the config with the recipe of distillation, except for keys given as flags."""
    assert metadata.decoder is not None
    stored = prefix_keys("decoder", asdict(metadata.decoder))
    config = adopt_stored_values(config, stored, overridden)
    defaults = {
        "training.n_iters": config.training.distillation_iters,
        "training.dropout": 0.0,
        "optim.optimizer": "muon",
        "optim.lr": config.optim.distillation_lr,
        "optim.warmup": 50,
        "optim.decay": True,
        "optim.beta2": 0.99,
    }
    if not metadata.arch.is_local:
        defaults["data.patch_size"] = 0
    if not metadata.schedule.continuous:
        defaults["training.log_sigma_std"] = 0.0
    return replace_values(
        config, {key: value for key, value in defaults.items() if key not in overridden}
    )
