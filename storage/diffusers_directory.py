"""Reads a prior from the files that diffusers saves, without PyTorch and without unpickling."""

import logging
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from ..errors import UserError, require
from ..models.network import Params
from ..models.prior import PriorMetadata, check_weights
from .diffusers_config import ConfigFile, build_metadata, has_cosines_first
from .diffusers_weights import convert_weights

log = logging.getLogger(__name__)

_UNET_CONFIG, _SCHEDULER_CONFIG = "config.json", "scheduler_config.json"
_WEIGHTS_STEM = "diffusion_pytorch_model"
_PYTORCH_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")
# config.json is no marker, because the output directory of `--mode=posterior` has one too.
_MARKER_PATTERNS = ("model_index.json", _SCHEDULER_CONFIG, "unet/config.json", f"{_WEIGHTS_STEM}*")
_AUTOENCODER_DIRECTORIES = ("vae", "vqvae")


def is_model_path(path: Path) -> bool:
    """Returns whether `path` is a diffusers directory, even if incomplete, or a PyTorch file."""
    if path.is_file():
        return path.suffix in _PYTORCH_SUFFIXES
    return any(any(path.glob(pattern)) for pattern in _MARKER_PATTERNS)


def load(path: Path) -> tuple[PriorMetadata, Params]:
    """Returns the metadata and float32 weights in a pipeline, unet/ or flat directory."""
    require(
        path.is_dir(),
        f"{path} is a single weights file. Give a diffusers directory with {_UNET_CONFIG} and "
        f"{_WEIGHTS_STEM}.safetensors. docs/score-sde.md says how to convert other checkpoints.",
    )
    unet_directory = path / "unet" if (path / "unet").is_dir() else path
    root = path.resolve().parent if path.resolve().name == "unet" else path
    require(
        not any((root / name).is_dir() for name in _AUTOENCODER_DIRECTORIES),
        f"{root} is a latent diffusion pipeline, and ctsde has no autoencoder. Use a model that "
        "was trained on pixels.",
    )
    require(
        (unet_directory / _UNET_CONFIG).is_file(),
        f"{unet_directory} has no {_UNET_CONFIG}. Download the model's whole directory.",
    )
    unet, scheduler = ConfigFile.load(unet_directory / _UNET_CONFIG), _load_scheduler(path, root)
    metadata = build_metadata(unet, scheduler)
    params = convert_weights(
        _load_tensors(_find_weights(unet_directory)),
        metadata.arch,
        predicts_noise=metadata.schedule.sde != "vesde",
        is_cosine_first=has_cosines_first(unet, metadata.arch),
    )
    check_weights(metadata, params)
    if not scheduler.path.exists():
        log.warning(
            "%s has no %s. Assuming diffusers' default scheduler: %s with σ from %g to %g. If the "
            "model was trained with another, save it there with scheduler.save_pretrained.",
            *(path, _SCHEDULER_CONFIG, metadata.schedule.sde, *metadata.sde),
        )
    return metadata, params


def _load_scheduler(directory: Path, pipeline_directory: Path) -> ConfigFile:
    """Returns an empty config, which means diffusers' defaults, if there is no file."""
    for parent in (pipeline_directory / "scheduler", directory, pipeline_directory):
        if (parent / _SCHEDULER_CONFIG).is_file():
            return ConfigFile.load(parent / _SCHEDULER_CONFIG)
    return ConfigFile(directory / _SCHEDULER_CONFIG, {})


def _find_weights(directory: Path) -> Path:
    """Returns the default weights, or else the only variant, such as fp16."""
    default_path = directory / f"{_WEIGHTS_STEM}.safetensors"
    if default_path.is_file():
        return default_path
    variants = sorted(directory.glob(f"{_WEIGHTS_STEM}.*.safetensors"))
    if len(variants) == 1:
        return variants[0]
    if not any(directory.glob(f"{_WEIGHTS_STEM}*")):
        raise UserError(f"{default_path} does not exist. Download the model's whole directory.")
    is_pickle = not any(directory.glob("*.safetensors")) and any(directory.glob("*.bin"))
    cause = (
        "only .bin weights, and ctsde does not unpickle files, because that can run code"
        if is_pickle
        else f"no {default_path.name}, only shards or variants"
    )
    raise UserError(
        f"{directory} has {cause}. Download {default_path.name}, or write it with diffusers: "
        f"UNet2DModel.from_pretrained({str(directory)!r}).save_pretrained({str(directory)!r})"
    )


def _load_tensors(path: Path) -> dict[str, np.ndarray]:
    try:
        with safe_open(path, "numpy") as file:
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    except (SafetensorError, TypeError, AttributeError) as error:  # The last two: unknown dtypes.
        raise UserError(
            f"{path} is not a whole safetensors file of floating-point tensors ({error}). "
            "Download it again. A clone without Git LFS holds only a pointer."
        ) from error
    for name, tensor in tensors.items():
        require(
            np.isfinite(tensor).all(),
            f"The tensor {name} in {path} has values that are not finite. Use another checkpoint.",
        )
    return tensors
