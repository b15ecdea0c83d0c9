"""Resolves a config into frozen options: the user's values, then the registries' defaults."""

from dataclasses import asdict, fields
from typing import Any

from ml_collections import FrozenConfigDict

from ..errors import require
from ..models.prior import Prior
from ..operators.registry import NOISE_FIELDS, OPERATORS
from ..posterior import registry
from ..posterior.denoising import restrict_sde
from ..posterior.one_step import require_decoder
from ..posterior.options import (
    FRACTION_RULES,
    MeasurementOptions,
    ModelName,
    RunOptions,
    SamplerOptions,
)
from .loader import prefix_keys, replace_values

_DEFAULT_DOSE_FRACTION = 0.2  # Within 0.1 dB of the true fraction at 1/4, and 0.5 dB at 1/10.


def select_measurement_model(
    config: FrozenConfigDict,
    is_simulated: bool,
    has_operator_file: bool = False,
    has_noise_file: bool = False,
) -> ModelName:
    """Returns the measurement model that the config and the kinds of input file imply."""
    measurement, method = config.measurement, config.sampling.method
    is_linear_method = method is not None and not registry.SAMPLERS[method].is_denoising
    if measurement.operator != "identity" or is_linear_method or has_operator_file:
        require(
            not (has_noise_file or measurement.low_dose_hu),
            f"Low-dose noise is for denoising with {_list_exact_methods()} only.",
        )
        return "linear"
    is_low_dose = has_noise_file or measurement.low_dose_hu or measurement.photons
    is_unknown = measurement.noise_hu is None and (measurement.dose_fraction or not is_simulated)
    return "correlated" if is_low_dose or is_unknown else "white"


def resolve_options(
    config: FrozenConfigDict,
    model_name: ModelName,
    is_simulated: bool,
    prior: Prior,
    has_spectrum_file: bool = False,
) -> RunOptions:
    """Returns the run's options. Raises UserError for a combination that cannot work."""
    require(
        model_name != "correlated" or prior.metadata.arch.textured_noise,
        "The scan's noise level is not known, and this prior takes white noise only. Give "
        "--config.measurement.noise_hu, or --simulate if the scan is clean. The bundled prior "
        "(--config=small) takes a scanner's noise, and estimates it.",
    )
    measurement = resolve_measurement_options(config, model_name, is_simulated, has_spectrum_file)
    sampler = resolve_sampler_options(
        config, measurement, prior.sigma_range_hu[0], prior.is_learned
    )
    if model_name == "white":
        assert measurement.noise_hu is not None
        _check_noise_level(measurement.noise_hu, prior, sampler)
    if sampler.entry.uses_decoder:
        require_decoder(prior, measurement.noise_hu)
    levels = tuple(sorted(set(config.uncertainty.quantiles))) if sampler.num_samples else ()
    return RunOptions(config.seed, sampler, measurement, levels, config.sampling.keep_samples)


def resolve_measurement_options(
    config: FrozenConfigDict,
    model_name: ModelName,
    is_simulated: bool,
    has_spectrum_file: bool = False,
) -> MeasurementOptions:
    values: dict[str, Any] = config.measurement.to_dict()
    if model_name == "correlated":
        require(values["noise_hu"] is None, "measurement.noise_hu means white noise. Leave it out.")
        values["dose_rule"] = values["dose_rule"] or "fraction"
        takes_fraction = values["dose_rule"] in FRACTION_RULES and not has_spectrum_file
        fraction = values["dose_fraction"] if takes_fraction else None
        dose_count = bool(values["photons"]) + bool(values["low_dose_hu"])
        require(
            dose_count == is_simulated or (fraction and not dose_count),
            "To simulate low dose, give --simulate with measurement.dose_fraction, or with one of "
            "measurement.photons and measurement.low_dose_hu. A real scan takes neither of those.",
        )
        values["dose_fraction"] = (fraction or _DEFAULT_DOSE_FRACTION) if takes_fraction else None
        values["low_frequencies"] = values["low_frequencies"] or "ramp"
        if values["dose_rule"] == "threshold":
            values["trial_sample"] = values["trial_sample"] is not False
    elif is_simulated and all(values[name] is None for name in NOISE_FIELDS):
        values |= OPERATORS[values["operator"]].default_noise
    return MeasurementOptions(model_name, is_simulated, **values)


def resolve_sampler_options(
    config: FrozenConfigDict, measurement: MeasurementOptions, min_sigma_hu: float, is_learned: bool
) -> SamplerOptions:
    is_linear, operator = measurement.model_name == "linear", measurement.operator
    default = registry.DEFAULT_LINEAR_METHOD if is_linear else registry.DEFAULT_DENOISING_METHOD
    method = config.sampling.method or default
    entry, has_svd = registry.SAMPLERS[method], OPERATORS[operator].has_svd
    if is_linear:
        usable = registry.list_methods(
            lambda other: not other.is_denoising and (has_svd or not other.requires_svd)
        )
        cause = "only denoises" if entry.is_denoising else f"needs an SVD, which {operator} lacks"
        require(method in usable, f"{method} {cause}. For this operator use {' or '.join(usable)}.")
    require(
        measurement.model_name != "correlated" or entry.is_exact,
        f"{method} needs white noise of a stated level. Use {_list_exact_methods()}.",
    )
    white_noise_hu = measurement.noise_hu if measurement.model_name == "white" else None
    retained_variance = 0.0
    if measurement.model_name == "correlated" and measurement.dose_rule in FRACTION_RULES:
        retained_variance = measurement.dose_fraction or _DEFAULT_DOSE_FRACTION
    context = registry.SamplerContext(white_noise_hu, min_sigma_hu, is_learned, retained_variance)
    given = {f.name: config.sampling[f.name] for f in fields(SamplerOptions) if f.name != "method"}
    return SamplerOptions.resolve(method, context, **given)


def record_options(
    config: FrozenConfigDict, sampler: SamplerOptions, measurement: MeasurementOptions
) -> FrozenConfigDict:
    """Returns a copy of `config` that states every resolved default, for config.json."""
    measured = {name: v for name, v in asdict(measurement).items() if name in config.measurement}
    values = prefix_keys("sampling", sampler.get_settings()) | prefix_keys("measurement", measured)
    return replace_values(config, values)


def _check_noise_level(noise_hu: float, prior: Prior, sampler: SamplerOptions) -> None:
    low, high = prior.sigma_range_hu
    remedy = "a smaller model.sigma_min" if noise_hu < low else "a larger model.sigma_max"
    require(
        low <= noise_hu <= high,
        f"The noise level is {noise_hu:g} HU, but this prior covers {low:g} to {high:g} HU. "
        f"Check the unit, or train with {remedy}.",
    )
    low, high = map(prior.intensity.denormalize_std, restrict_sde(prior.sde, sampler))
    require(
        sampler.entry.is_exact or low < noise_hu <= high,
        f"The noise level is {noise_hu:g} HU, but the time grid of {sampler.method} runs from "
        f"{low:g} to {high:g} HU. Use {registry.DEFAULT_DENOISING_METHOD}.",
    )


def _list_exact_methods() -> str:
    return " or ".join(registry.list_methods(lambda entry: entry.is_exact))
