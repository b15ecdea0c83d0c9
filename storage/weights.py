"""A prior as one file: its metadata, and its averaged weights in half precision."""

from dataclasses import astuple, replace
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from ..errors import UserError, require
from ..models.network import Params
from ..models.noise_decoder import remove_decoder_weights
from ..models.prior import PriorMetadata, check_weights
from . import archive, diffusers_directory, migrations
from .hashes import compute_digest
from .workdir import CHECKPOINTS

FILE_NAME = "prior.npz"
BUNDLED = Path(__file__).parents[1] / "models" / "bundled" / FILE_NAME
BUNDLED_FOR_OPERATORS = BUNDLED.with_stem("e4193689b38e8526")
"""Has less error above 600 HU of noise, which dominates reconstruction from few measurements."""
_REMEDY = f"Give a training workdir, or its {FILE_NAME}."


def find_bundled(prior_id: str) -> Path:
    """Returns the bundled file with this id. All but the newest are named by their id."""
    return {path.stem: path for path in BUNDLED.parent.glob("*.npz")}.get(prior_id, BUNDLED)


def compute_prior_id(metadata: PriorMetadata, params: Params) -> str:
    """Calibrations are bound to this digest, so options of later releases must not enter it.

    Nor does a noise decoder, which leaves every other sampler's results as they were.
    """
    leaves = map(np.asarray, jax.tree.leaves(remove_decoder_weights(params)))
    return compute_digest(astuple(metadata.intensity), metadata.sde, *leaves)


def save(path: Path, metadata: PriorMetadata, params: Params) -> None:
    arrays = flatten_dict(jax.tree.map(_round_for_storage, params), sep="/")
    archive.save(path, arrays, metadata.to_json(), compress=True)


def load(path: Path) -> tuple[PriorMetadata, Params]:
    arrays, header = archive.load(path, _REMEDY)
    require("architecture" in header, f"{path} is not a ctsde prior. {_REMEDY}")
    params = {name: array.astype(np.float32) for name, array in arrays.items()}
    return PriorMetadata.from_json(header), unflatten_dict(params, sep="/")


def load_checkpoint(path: Path, calibrated_id: str = "") -> tuple[PriorMetadata, Params]:
    """Returns the verified weights of a prior file, training workdir, step or diffusers model.

    Weights from a training checkpoint are rounded as in its prior file, so that both are one prior
    with one id. They keep full precision if that is the prior of `calibrated_id`, as
    calibrations of format 3 and earlier require.
    """
    if not (path / CHECKPOINTS).exists() and (path / FILE_NAME).exists():
        path /= FILE_NAME
    if not (path / CHECKPOINTS).exists() and diffusers_directory.is_model_path(path):
        return diffusers_directory.load(path)
    metadata, params = load(path) if path.is_file() else _load_last_step(path)
    check_weights(metadata, params)
    prior_id = compute_prior_id(metadata, params)
    if prior_id in migrations.BUNDLED_PIXEL_RANGES_MM:
        metadata = replace(metadata, pixel_range_mm=migrations.BUNDLED_PIXEL_RANGES_MM[prior_id])
    if path.is_dir() and (prior_id != calibrated_id or metadata.decoder):
        params = jax.tree.map(lambda leaf: _round_for_storage(leaf).astype(np.float32), params)
    return metadata, params


def _load_last_step(path: Path) -> tuple[PriorMetadata, Params]:
    from . import checkpoints  # orbax takes over a second to import.

    steps = [path] if (path / "card").is_dir() else []
    steps = steps or checkpoints.list_steps(path / CHECKPOINTS) or checkpoints.list_steps(path)
    if not steps:
        raise UserError(
            f"{path} holds no checkpoint. Give the --workdir of a training run, or a diffusers "
            "directory with config.json and safetensors weights."
        )
    return checkpoints.load_metadata(steps[-1]), checkpoints.load_weights(steps[-1])


def _round_for_storage(array: np.ndarray) -> np.ndarray:
    # Vectors are small, and rounding the embedding's frequencies would shift its phases.
    return np.asarray(array, np.float16 if array.ndim > 1 else np.float32)
