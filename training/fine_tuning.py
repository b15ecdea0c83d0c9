"""Training that starts from another prior's weights."""

from dataclasses import replace
from pathlib import Path

from ml_collections import FrozenConfigDict

from ..configs.loader import replace_values
from ..errors import require
from ..models.network import Params
from ..models.noise_decoder import remove_decoder_weights
from ..models.prior import PriorMetadata
from ..storage import weights

_WARMUP_FRACTION = 0.1


def load_parent(checkpoint: Path) -> tuple[PriorMetadata, Params]:
    """Returns the metadata and weights at step 0, with the parent's slice hashes.

    A noise decoder is dropped: it fits only the weights that it was trained on.
    """
    metadata, params = weights.load_checkpoint(checkpoint)
    parent_id = weights.compute_prior_id(metadata, params)
    metadata = replace(metadata, step=0, parent_id=parent_id, decoder=None)
    return metadata, remove_decoder_weights(params)


def require_same_parent(saved: PriorMetadata, requested: PriorMetadata | None) -> None:
    require(
        bool(saved.decoder) == bool(requested and requested.decoder),
        f"--workdir holds a run of --mode={'distill' if saved.decoder else 'train'}. Give another "
        "--workdir.",
    )
    require(
        requested is None or saved.parent_id == requested.parent_id,
        "--workdir holds a training run that did not start from this --checkpoint. Give that "
        "run's own flags to resume it, or give another --workdir.",
    )


def apply_defaults(config: FrozenConfigDict, overridden: frozenset[str]) -> FrozenConfigDict:
    """Returns the config with the schedule of fine-tuning, except for keys given as flags."""
    step_key = "n_iters" if "training.n_iters" in overridden else "fine_tuning_iters"
    step_count = config.training[step_key]
    defaults = {
        "training.n_iters": step_count,
        "optim.lr": config.optim.fine_tuning_lr,
        "optim.warmup": min(config.optim.warmup, int(_WARMUP_FRACTION * step_count)),
    }
    return replace_values(config, {k: v for k, v in defaults.items() if k not in overridden})
