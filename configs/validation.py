"""The values that each config key allows, checked before anything heavy is imported."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ml_collections import FrozenConfigDict

from ..errors import UserError
from ..models.architecture import Architecture
from ..operators.registry import CONVENTIONS, NOISE_FIELDS, OPERATORS
from ..posterior.options import FRACTION_RULES
from ..posterior.registry import SAMPLERS

NOISE_LEVEL_KEYS = [f"measurement.{name}" for name in (*NOISE_FIELDS, "low_dose_hu")]

FLOAT_LIST_KEYS = {"uncertainty.quantiles", "measurement.angles_deg", "measurement.center_mm"}
"""Other lists hold integers."""


class Rule(NamedTuple):
    is_valid: Callable[[Any], bool]
    requirement: str


def _require_choice(*choices: str) -> Rule:
    return Rule(lambda value: value in choices, f"one of {', '.join(choices)}")


def _require_range(low: float, high: float) -> Rule:
    return Rule(lambda value: low <= value <= high, f"from {low:,} to {high:,}")


_POSITIVE = Rule(lambda value: value > 0, "above 0")
_NOT_NEGATIVE = Rule(lambda value: value >= 0, "0 or more")
_BELOW_ONE = Rule(lambda value: 0 <= value < 1, "at least 0 and below 1")

_RULES = {
    "seed": _require_range(0, 2**31 - 1),
    "model.name": _require_choice("ncsnpp", "gaussian"),
    "model.std_hu model.scale_hu model.sigma_min model.sigma_data model.fourier_scale": _POSITIVE,
    "model.nf model.embedding_width decoder.width decoder.context_width": _require_range(4, 4096),
    "model.ch_mult": Rule(lambda v: 0 < len(v) <= 10 and min(v) > 0, "1 to 10 positive numbers"),
    "model.num_res_blocks model.space_to_depth": _require_range(1, 16),
    "model.normalization": _require_choice("group", "pixel", "none"),
    "model.norm_num_groups model.attn_head_dim": _require_range(0, 4096),
    "model.norm_eps": _POSITIVE,
    "model.freq_shift model.downsample_padding": _require_range(0, 1),
    "model.connections": _require_choice("biggan", "ddpm", "linear"),
    "model.sde": _require_choice("vesde", "vpsde", "subvpsde"),
    "model.beta_min model.beta_max": Rule(lambda value: 0 < value <= 50, "above 0 and at most 50"),
    "model.num_scales": _require_range(2, 100_000),
    "model.num_channels eval.num_levels sampling.n_steps_each": _require_range(1, 1000),
    "model.progressive_input": _require_choice("input_skip", "residual", "none"),
    "model.progressive_output": _require_choice("output_skip", "residual", "none"),
    "model.progressive_combine": _require_choice("sum", "cat"),
    "model.embedding_type": _require_choice("fourier", "positional"),
    "data.dataset": Rule(
        lambda name: bool(re.fullmatch(r"\w+(/\w[\w.-]*)?(:\d+\.\d+\.\d+)?", name)),
        "scans, png, or a TFDS name like cifar10 or lsun/bedroom:3.1.0",
    ),
    "sampling.predictor": _require_choice(
        "multistep", "euler_maruyama", "reverse_diffusion", "ancestral_sampling", "none", "ode"
    ),
    "sampling.corrector": _require_choice("none", "langevin", "ald"),
    "sampling.snr": Rule(lambda value: 0 < value < 1, "above 0 and below 1"),
    "sampling.ode_tolerance": _require_range(1e-6, 0.1),
    "eval.begin_ckpt eval.end_ckpt": _NOT_NEGATIVE,
    "eval.num_images": _require_range(1, 100_000),
    "model.conditioning": _require_choice("bias", "film"),
    "model.preconditioning": _require_choice("score", "edm"),
    "data.image_size": _require_range(8, 4096),
    "model.sigma_grain training.block_mean_weight": _NOT_NEGATIVE,
    "data.patch_size training.log_sigma_std optim.warmup optim.weight_decay": _NOT_NEGATIVE,
    "optim.optimizer": _require_choice("adam", "muon"),
    "data.patches_per_slice data.num_phantoms": _require_range(1, 10_000),
    "data.validation_fraction training.dropout training.ema_rate optim.beta2": _BELOW_ONE,
    "training.textured_share training.focus_share": _require_range(0, 1),
    "training.focus_hu optim.fine_tuning_lr optim.distillation_lr decoder.max_noise_hu": _POSITIVE,
    "training.n_iters training.fine_tuning_iters training.distillation_iters": _require_range(
        1, 10**8
    ),
    "training.batch_size training.accumulation training.n_jitted_steps": _require_range(1, 10_000),
    "training.log_freq training.eval_freq training.snapshot_freq": _POSITIVE,
    "training.keep_checkpoints training.sigma_median_hu training.outside_window_weight": _POSITIVE,
    "training.dtype sampling.dtype": _require_choice("float32", "bfloat16"),
    "optim.lr optim.grad_clip measurement.noise_hu sampling.chunk_size": _POSITIVE,
    "measurement.operator": _require_choice(*OPERATORS),
    "measurement.photons": _require_range(10, 10**12),
    "measurement.low_dose_hu": _require_range(1, 300),
    "measurement.low_frequencies": _require_choice("ramp", "measured"),
    "measurement.dose_fraction": Rule(lambda value: 0.01 <= value < 1, "at least 0.01 and below 1"),
    "measurement.dose_rule": _require_choice(*FRACTION_RULES, "threshold"),
    "measurement.kernel": _require_choice("soft", "sharp"),
    "measurement.fraction sampling.weight sampling.rate": Rule(
        lambda value: 0 < value <= 1, "above 0 and at most 1"
    ),
    "measurement.blur_pixels measurement.factor measurement.source_mm": _POSITIVE,
    "measurement.pixel_mm measurement.detector_mm measurement.sinogram_std": _POSITIVE,
    "measurement.views": _require_range(1, 10_000),
    "measurement.arc_deg": Rule(lambda value: 7 <= value <= 360, "from 7 to 360, in degrees"),
    "measurement.image_size": _require_range(8, 2048),
    "measurement.shape": Rule(
        lambda sizes: len(sizes) == 2 and all(8 <= size <= 2048 for size in sizes),
        "rows,columns, each from 8 to 2,048",
    ),
    "measurement.angles_deg": Rule(lambda angles: 0 < len(angles) <= 10_000, "1 to 10,000 angles"),
    "measurement.center_mm": Rule(lambda position: len(position) == 2, "two numbers: x,y"),
    "measurement.detectors measurement.water_per_mm measurement.sinogram_scale": _POSITIVE,
    "measurement.convention": _require_choice(*CONVENTIONS),
    "sampling.method": _require_choice(*SAMPLERS),
    "check.size": _require_range(4, 32),
    "check.scans check.samples": _require_range(1, 10_000),
    "sampling.end_hu": _require_range(0, 4),
    "sampling.iterations": _require_range(1, 100),
    "sampling.steps": _require_range(2, 100_000),
    "sampling.num_samples": Rule(
        lambda count: count == 0 or 2 <= count <= 100_000,
        "from 2 to 100,000, or 0 for the posterior mean alone",
    ),
    "uncertainty.quantiles": Rule(
        lambda levels: all(0 < level < 1 for level in levels),
        "fractions between 0 and 1, like 0.05,0.95",
    ),
}


def check_config(config: FrozenConfigDict) -> None:
    for keys, rule in _RULES.items():
        for key in keys.split():
            if config[key] is not None and not rule.is_valid(config[key]):
                raise UserError(f"{key} is {config[key]!r}, but must be {rule.requirement}.")
    if config.model.sigma_min >= config.model.sigma_max:
        raise UserError("model.sigma_min must be below model.sigma_max.")
    _check_sde(config.model)


def _check_sde(model: FrozenConfigDict) -> None:
    if model.beta_min > model.beta_max:
        raise UserError("model.beta_min must not exceed model.beta_max.")
    if not model.continuous and model.sde == "subvpsde":
        raise UserError("subvpsde has no discrete form. Use vpsde, or model.continuous=true.")
    if not model.continuous and model.sde == "vpsde" and model.num_scales <= model.beta_max:
        raise UserError("DDPM's last step is model.beta_max / model.num_scales: keep it below 1.")


def check_training(config: FrozenConfigDict) -> None:
    model, data = config.model, config.data
    if model.name == "gaussian":
        raise UserError("The gaussian prior has nothing to train. Use --config=small or abdomen.")
    if not set(model.attn_levels) <= set(range(len(model.ch_mult))):
        raise UserError(
            f"model.attn_levels is {model.attn_levels}, but model.ch_mult gives levels 0 to "
            f"{len(model.ch_mult) - 1}. Name some of those, or () for no attention."
        )
    if model.textured_noise and model.preconditioning != "edm":
        raise UserError("model.textured_noise needs model.preconditioning=edm.")
    if data.patch_size > data.image_size:
        raise UserError("data.patch_size must not exceed data.image_size.")
    arch = Architecture(
        normalization=model.normalization,
        attn_levels=model.attn_levels,
        middle_block=model.middle_block,
    )
    if data.patch_size and not arch.is_local:
        raise UserError(
            "GroupNorm and attention act differently on a patch than on a whole slice. With "
            "data.patch_size, set model.normalization to pixel or none and model.attn_levels to (),"
            " without model.middle_block."
        )
    _check_network(model)
    _check_objective(model, config.training)
    if model.num_channels > 1 and (
        data.dataset == "scans" or data.patch_size or model.textured_noise
    ):
        raise UserError(
            f"model.num_channels is {model.num_channels}, but scans, data.patch_size and "
            "model.textured_noise are for one channel. Start from --config=cifar10."
        )


def _check_network(model: FrozenConfigDict) -> None:
    if model.embedding_type == "positional" and model.embedding_width < 16:
        raise UserError("The positional embedding needs a model.embedding_width of 16 or more.")
    joins = model.progressive and model.progressive_input == "input_skip"
    if joins and model.progressive_combine == "cat" and model.connections == "linear":
        raise UserError(
            "model.connections=linear adds its skips: use model.progressive_combine=sum."
        )


def _check_objective(model: FrozenConfigDict, training: FrozenConfigDict) -> None:
    choices = {
        "training.likelihood_weighting": training.likelihood_weighting,
        "training.log_sigma_std": training.log_sigma_std > 0,
        "model.continuous=false": not model.continuous,
    }
    if len(selected := [key for key, is_set in choices.items() if is_set]) > 1:
        raise UserError(
            f"{' and '.join(selected)} each choose the noise levels of training. Keep one, and set "
            "the others to their values in configs/default.py."
        )
