"""The registry of posterior samplers: it drives validation, help, defaults and dispatch.

Functions are named as `module:attribute`, so that reading the registry does not import JAX.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

_MAX_END_HU = 4.0  # Where the published recipe ends.
_MIN_PARTIAL_STEPS, _MAX_LOG_STEP = 4, 0.17  # Of `multistep`, if the target retains noise.
_MAX_SIGMA_RATIO = 40.0  # Of the first noise level to the last, for 13 steps of `multistep`.


class SamplerContext(NamedTuple):
    """What a default may depend on.

    Attributes:
        white_noise_hu: The level of the measurement's white noise, or None for other noise.
        min_sigma_hu: The lowest noise level that the prior covers.
        is_learned: Whether the prior is a trained network.
        retained_variance: The fraction of the noise's variance that the target keeps.
    """

    white_noise_hu: float | None
    min_sigma_hu: float
    is_learned: bool
    retained_variance: float = 0.0


type Default = float | Callable[[SamplerContext, Mapping[str, Any]], float]
"""A constant, or a function of the context and of the settings that precede it."""


@dataclass(frozen=True)
class SamplerEntry:
    """One value of `sampling.method`.

    Attributes:
        function: Builds the `Sampler`, and takes the settings as keywords. Its other arguments are
            (denoiser, NoisyImage, sde) if `is_denoising`, else (denoiser, Measurement, fit, sde).
        summary: One line for `--help`.
        defaults: The fields of `SamplerOptions` that the method reads, each with its default.
        is_denoising: Whether the method is limited to the identity operator.
        is_exact: Whether it samples the prior's own posterior of a noisy image. Such a method takes
            correlated noise too, and its posterior mean is D(y, σ₀).
        uses_decoder: Whether the prior needs a noise decoder, which then replaces `sde`.
        requires_svd: Whether the operator must have a singular value decomposition.
        sigma_range: The noise levels that the method is defined on, in model units.
        caution: What a reader of its maps must know.
    """

    function: str
    summary: str
    defaults: Mapping[str, Default]
    is_denoising: bool = False
    is_exact: bool = False
    uses_decoder: bool = False
    requires_svd: bool = False
    sigma_range: tuple[float, float] = (0.0, math.inf)
    caution: str = ""


def _get_multistep_end_hu(context: SamplerContext, settings: Mapping[str, Any]) -> float:
    return min((context.white_noise_hu or 0.0) / _MAX_SIGMA_RATIO, _MAX_END_HU)


def _get_multistep_steps(context: SamplerContext, settings: Mapping[str, Any]) -> int:
    """Returns 13 for the default end level, and up to 16 as that level falls to 2 HU.

    A target that retains noise takes fewer: 5 for a quarter of the variance, and 7 for a tenth.
    """
    if context.retained_variance:
        log_range = -math.log(context.retained_variance) / 2
        return max(math.ceil(log_range / _MAX_LOG_STEP), _MIN_PARTIAL_STEPS)
    end_hu = max(settings["end_hu"], context.min_sigma_hu)
    if end_hu >= (_get_multistep_end_hu(context, settings) or _MAX_END_HU):
        return 13
    return round(min(13 + 1.5 * (_MAX_END_HU - end_hu), 16))


def _should_match_spread(context: SamplerContext, settings: Mapping[str, Any]) -> bool:
    return context.is_learned and context.white_noise_hu is not None


SAMPLERS = {
    "multistep": SamplerEntry(
        "ctsde.likelihood_guidance:build_multistep_sampler",
        "The reverse SDE from the noisy image, by DPM-Solver++. The default for denoising.",
        {
            "end_hu": _get_multistep_end_hu,
            "steps": _get_multistep_steps,
            "match_spread": _should_match_spread,
        },
        is_denoising=True,
        is_exact=True,
    ),
    "euler": SamplerEntry(
        "ctsde.likelihood_guidance:build_euler_sampler",
        "The same SDE by Euler-Maruyama.",
        {"end_hu": 0.0, "steps": 240, "match_spread": False},
        is_denoising=True,
        is_exact=True,
    ),
    "one_step": SamplerEntry(
        "ctsde.posterior.one_step:build_one_step_sampler",
        "One network evaluation and a noise decoder, for whole scans. --config=fast selects it.",
        {},
        is_denoising=True,
        is_exact=True,
        uses_decoder=True,
    ),
    "euler_guided": SamplerEntry(
        "ctsde.likelihood_guidance:build_guided_euler_sampler",
        "The published update with a likelihood term (Teneggi et al. 2023), for comparison.",
        {"steps": 300},
        is_denoising=True,
        sigma_range=(0.01, 1.0),
        caution="euler_guided counts the measurement twice and does not sample the posterior: its "
        "mean keeps noise and its intervals cover too little. It is for comparison only.",
    ),
    "moment_matching": SamplerEntry(
        "ctsde.solvers.moment_matching:moment_matching",
        "Moment matching (Rozet et al. 2024). The default for other operators.",
        {"steps": 30, "iterations": 4},
    ),
    "snips": SamplerEntry(
        "ctsde.solvers.snips:snips",
        "Annealed Langevin dynamics in the operator's SVD basis (Kawar et al. 2021).",
        {"steps": 500, "iterations": 5, "rate": 0.033},
        requires_svd=True,
    ),
    "projection": SamplerEntry(
        "ctsde.solvers.projection:projection",
        "Predictor-corrector with projection onto the data (Song et al. 2022), for comparison.",
        {"steps": 1000, "weight": 0.8, "snr": 0.16},
        caution="projection fails --mode=check: it takes noisy data as exact, so its spread is "
        "wrong. It is for comparison only.",
    ),
}
DEFAULT_DENOISING_METHOD, DEFAULT_LINEAR_METHOD = "multistep", "moment_matching"
SAMPLER_SETTINGS = tuple({name: 0 for entry in SAMPLERS.values() for name in entry.defaults})
"""The keys of `config.sampling` that only some methods read."""


def list_methods(predicate: Callable[[SamplerEntry], bool]) -> list[str]:
    return [method for method, entry in SAMPLERS.items() if predicate(entry)]
