"""Translates the configs of a diffusers U-Net and of its scheduler to a prior's metadata."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError, require
from ..models.architecture import Architecture
from ..models.normalization import choose_group_count
from ..models.prior import PriorMetadata
from ..models.stationary import Stationary
from ..sde_lib import VESDE, Schedule
from ..units import WINDOW_HU, IntensityMap

_UNSUPPORTED = "Use a model with a supported value, or run this one in diffusers."
_VE_SCHEDULER = "ScoreSdeVeScheduler"
_DDPM_STEP_COUNT = 1000  # `Network` scales t to the step indices 0 to 999.
_MAX_LEVEL_COUNT, _MAX_BLOCK_COUNT, _MAX_SIZE = 10, 16, 4096
_SKIP_ATTENTION_GROUP_COUNT = 32  # diffusers fixes it in the `AttnSkip` blocks.

# Options with one supported value. It is diffusers' default, so it also applies to an absent key.
_FIXED_UNET_OPTIONS = {
    "_class_name": "UNet2DModel",
    "class_embed_type": None,
    "num_class_embeds": None,
    "resnet_time_scale_shift": "default",
    "mid_block_type": "UNetMidBlock2D",
    "add_attention": True,
    "downsample_type": "conv",
    "upsample_type": "conv",
}
_FIXED_DDPM_OPTIONS = {
    "beta_schedule": "linear",
    "trained_betas": None,
    "rescale_betas_zero_snr": False,
    "prediction_type": "epsilon",
    "num_train_timesteps": _DDPM_STEP_COUNT,
}


@dataclass(frozen=True)
class ConfigFile:
    """The JSON object in `path`. Each getter takes diffusers' default for an absent key."""

    path: Path
    values: dict[str, Any]

    @classmethod
    def load(cls, path: Path) -> ConfigFile:
        try:
            values = json.loads(path.read_bytes())
        except ValueError as error:
            raise UserError(f"{path} is not valid JSON ({error}). Download it again.") from error
        require(isinstance(values, dict), f"{path} is not a JSON object. Download it again.")
        return cls(path, values)

    def get_checked(
        self,
        key: str,
        default: Any,
        is_valid: Callable[[Any], object],
        requirement: str,
        remedy: str = _UNSUPPORTED,
    ) -> Any:
        value = self.values.get(key, default)
        require(
            is_valid(value),
            f"{key} is {json.dumps(value):.200} in {self.path}, but ctsde requires {requirement}. "
            f"{remedy}",
        )
        return value

    def get_choice(self, key: str, default: Any, *choices: Any, condition: str = "") -> Any:
        requirement = " or ".join(dict.fromkeys(map(json.dumps, choices))) + condition
        return self.get_checked(key, default, lambda value: value in choices, requirement)

    def get_number(self, key: str, default: float, low: float, high: float = math.inf) -> float:
        def is_valid(value: Any) -> bool:
            return type(value) in (int, float) and low < value < high

        requirement = f"a number above {low:g}" + f" and below {high:g}" * (high < math.inf)
        return float(self.get_checked(key, default, is_valid, requirement))

    def get_count(self, key: str, default: int, maximum: int = _MAX_SIZE) -> int:
        requirement = f"an integer from 1 to {maximum}"
        return self.get_checked(key, default, lambda value: _is_count(value, maximum), requirement)

    def require_defaults(self, defaults: dict[str, Any]) -> None:
        for key, default in defaults.items():
            self.get_choice(key, default, default)


def build_metadata(unet: ConfigFile, scheduler: ConfigFile) -> PriorMetadata:
    """Returns the metadata of a prior on 8-bit pictures, in the value range of diffusers' pipeline.

    Raises:
        UserError: A config has an option that this family of networks and SDEs lacks.
    """
    arch = _build_architecture(unet)
    is_variance_exploding = arch.embedding_type == "fourier"
    condition = f" with a {arch.embedding_type} time embedding"
    unet.get_choice("center_input_sample", False, is_variance_exploding, condition=condition)
    read_schedule = _read_ve_schedule if is_variance_exploding else _read_ddpm_schedule
    schedule, sigma_range = read_schedule(scheduler)

    # `ScoreSdeVePipeline` has pixel values from 0 to 1, and `DDPMPipeline` from -1 to 1.
    centre_hu, half_width_hu = sum(WINDOW_HU) / 2, (WINDOW_HU[1] - WINDOW_HU[0]) / 2
    intensity = IntensityMap() if is_variance_exploding else IntensityMap(centre_hu, half_width_hu)
    # The data's spectrum is unknown. For DDPM, this white one makes α x standard normal at the
    # start of sampling, as in diffusers.
    power = np.full(2, intensity.normalize_std(half_width_hu) ** 2, np.float32)
    return PriorMetadata(
        arch,
        intensity,
        sigma_range,
        Stationary(intensity.to_model(centre_hu), power),
        frozenset(),
        schedule=schedule,
        image_size=_read_image_size(unet),
        pictures=True,
    )


def has_cosines_first(unet: ConfigFile, arch: Architecture) -> bool:
    """diffusers applies `flip_sin_to_cos` to the positional embedding only."""
    is_flipped = unet.get_choice("flip_sin_to_cos", True, True, False)
    return is_flipped and arch.embedding_type == "positional"


def _build_architecture(unet: ConfigFile) -> Architecture:
    unet.require_defaults(_FIXED_UNET_OPTIONS)
    unet.get_choice("act_fn", "silu", "silu", "swish")
    widths = unet.get_checked(
        "block_out_channels",
        None,
        lambda value: (
            isinstance(value, list)
            and _is_count(len(value), _MAX_LEVEL_COUNT)
            and all(map(_is_count, value))
            and value[0] >= 4
            and value[0] % 2 == 0
        ),
        f"1 to {_MAX_LEVEL_COUNT} widths up to {_MAX_SIZE}, of which the first is even and over 2",
    )
    channel_count = unet.get_count("in_channels", 3)
    unet.get_choice("out_channels", 3, channel_count, condition=", as in_channels")
    unet.get_choice("time_embedding_dim", None, None, 4 * widths[0])
    has_skip_blocks, attn_levels = _read_block_types(unet, len(widths))
    attention_widths = {widths[level] for level in (*attn_levels, -1)}
    head_dim = unet.get_checked(
        "attention_head_dim",
        8,
        lambda value: (
            value is None or (_is_count(value) and math.gcd(*attention_widths) % value == 0)
        ),
        f"null or a divisor of the attention widths {sorted(attention_widths)}",
    )
    base_width = math.gcd(*widths)
    arch = Architecture(
        nf=base_width,
        ch_mult=tuple(width // base_width for width in widths),
        num_res_blocks=unet.get_count("layers_per_block", 2, _MAX_BLOCK_COUNT),
        num_channels=channel_count,
        attn_levels=attn_levels,
        attn_head_dim=head_dim or 0,
        middle_block=not attn_levels,
        norm_eps=unet.get_number("norm_eps", 1e-5, 0),
        embedding_width=4 * widths[0],
        embedding_type=unet.get_choice(
            "time_embedding_type", "positional", "positional", "fourier"
        ),
        freq_shift=int(unet.get_choice("freq_shift", 0, 0, 1)),
    )
    if has_skip_blocks:
        _check_skip_group_counts(unet, widths, attn_levels)
    else:
        arch = _adopt_ddpm_blocks(unet, arch)
    unet.get_checked(
        "mid_block_scale_factor",
        1,
        lambda value: (
            type(value) in (int, float) and math.isclose(value * arch.skip_scale, 1, rel_tol=1e-6)
        ),
        f"{1 / arch.skip_scale:.9g}, the factor of the other blocks",
    )
    return arch


def _read_block_types(unet: ConfigFile, level_count: int) -> tuple[bool, tuple[int, ...]]:
    """Returns whether the blocks are NCSN++'s `Skip` blocks, and the levels with attention."""
    prefix = "Skip" * ("Skip" in str(unet.values.get("down_block_types")))
    names = (f"{prefix}DownBlock2D", f"Attn{prefix}DownBlock2D")
    down_types = unet.get_checked(
        "down_block_types",
        None,
        lambda value: (
            isinstance(value, list)
            and len(value) == level_count
            and all(name in names for name in value)
        ),
        f"{level_count} blocks, each {' or '.join(names)}",
    )
    up_types = [name.replace("Down", "Up") for name in reversed(down_types)]
    unet.get_choice("up_block_types", None, up_types, condition=", mirroring down_block_types")
    return bool(prefix), tuple(i for i, name in enumerate(down_types) if name.startswith("Attn"))


def _adopt_ddpm_blocks(unet: ConfigFile, arch: Architecture) -> Architecture:
    group_count = unet.get_count("norm_num_groups", 32)
    unet.get_choice("attn_norm_num_groups", None, None, group_count)
    return replace(
        arch,
        connections="ddpm",
        fir=False,
        progressive=False,
        skip_rescale=False,
        attn_every_block=True,
        norm_num_groups=group_count,
        downsample_padding=int(unet.get_choice("downsample_padding", 1, 0, 1)),
    )


def _check_skip_group_counts(
    unet: ConfigFile, widths: list[int], attn_levels: tuple[int, ...]
) -> None:
    """NCSN++ has min(C // 4, 32) groups in every layer. diffusers departs from that in some."""
    unet.get_checked(
        "block_out_channels",
        None,
        lambda _: all(
            choose_group_count(widths[level]) == _SKIP_ATTENTION_GROUP_COUNT
            for level in attn_levels
        ),
        "128 channels or more in each AttnSkip block",
    )
    first_count, last_count = choose_group_count(widths[0]), choose_group_count(widths[-1])
    common_count = first_count if first_count == last_count else None
    unet.get_choice("norm_num_groups", 32, None, common_count, condition=" with these Skip blocks")
    unet.get_choice("attn_norm_num_groups", None, None, last_count)


def _read_image_size(unet: ConfigFile) -> int:
    size = unet.get_checked(
        "sample_size",
        None,
        lambda value: (
            _is_count(value)
            or (isinstance(value, list) and value == value[:1] * 2 and any(map(_is_count, value)))
        ),
        "the side of the square images to draw",
        "Set it in that file to the size of the training images.",
    )
    return size[0] if isinstance(size, list) else size


def _read_ve_schedule(scheduler: ConfigFile) -> tuple[Schedule, VESDE]:
    condition = " with a fourier time embedding"
    scheduler.get_choice("_class_name", _VE_SCHEDULER, _VE_SCHEDULER, condition=condition)
    sigma_min = scheduler.get_number("sigma_min", 0.01, 0)
    sigma_max = scheduler.get_number("sigma_max", 1348.0, sigma_min)
    step_count = scheduler.get_count("num_train_timesteps", 2000, 100_000)
    return Schedule(num_scales=step_count), VESDE(sigma_min, sigma_max)


def _read_ddpm_schedule(scheduler: ConfigFile) -> tuple[Schedule, VESDE]:
    """Any scheduler that stores a β schedule, such as DDIM's, describes DDPM's forward process."""
    if "beta_schedule" not in scheduler.values:
        condition = ", or another with a beta_schedule, with a positional time embedding"
        scheduler.get_choice("_class_name", "DDPMScheduler", "DDPMScheduler", condition=condition)
    scheduler.require_defaults(_FIXED_DDPM_OPTIONS)
    betas = scheduler.get_number("beta_start", 1e-4, 0), scheduler.get_number("beta_end", 0.02, 0)
    require(
        betas[0] <= betas[1] <= 0.05,
        f"beta_start is {betas[0]:g} and beta_end is {betas[1]:g} in {scheduler.path}, but ctsde "
        f"requires beta_start ≤ beta_end ≤ 0.05. {_UNSUPPORTED}",
    )
    beta_min, beta_max = (round(beta * _DDPM_STEP_COUNT, 12) for beta in betas)
    schedule = Schedule("vpsde", beta_min, beta_max, continuous=False, num_scales=_DDPM_STEP_COUNT)
    return schedule, schedule.resolve_sigma_range(VESDE())


def _is_count(value: Any, maximum: int = _MAX_SIZE) -> bool:
    return type(value) is int and 1 <= value <= maximum
