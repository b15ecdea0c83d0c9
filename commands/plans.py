"""A plan: a command's settings and prior, resolved once and before any scan is read.

Each mode has `build_plan(config, arguments)`, which raises UserError for whatever cannot work, and
`run(plan)`, which returns the run's metrics.
"""

from dataclasses import dataclass

from ml_collections import FrozenConfigDict

from ..configs.model_settings import adopt_model_settings
from ..configs.options import record_options, resolve_options, select_measurement_model
from ..errors import require
from ..models.prior import Prior
from ..posterior.options import ModelName, RunOptions
from ..storage import weights
from . import measurement_fields, priors
from .arguments import CommandArguments


@dataclass(frozen=True)
class Plan:
    """`config` states every resolved value, for config.json and for the check of unused keys."""

    config: FrozenConfigDict
    arguments: CommandArguments


@dataclass(frozen=True)
class SamplingPlan(Plan):
    """The plan of a mode that calls `sample_slice`."""

    prior: Prior
    options: RunOptions


def build_sampling_plan(
    config: FrozenConfigDict,
    arguments: CommandArguments,
    calibrated_id: str = "",
    model_name: ModelName | None = None,
    allow_pictures: bool = False,
    prior: Prior | None = None,
) -> SamplingPlan:
    """Loads the prior and resolves the options.

    Args:
        config: The preset with the user's values, and those adopted from a calibration.
        arguments: The flags.
        calibrated_id: The id of the prior that the run's calibration is bound to, if it has one.
        model_name: The measurement model, if the caller fixes it.
        allow_pictures: Whether a prior of 8-bit pictures will do.
        prior: A loaded prior, in place of the one that the config and the flags select.
    """
    has_operator_file = arguments.mask or arguments.kernel or arguments.matrix
    model_name = model_name or select_measurement_model(
        config,
        arguments.simulate,
        bool(has_operator_file or arguments.has_measurement_file),
        arguments.has_noise_file,
    )
    require(
        not (arguments.noise_spectrum and arguments.noise_phantom),
        "Give --noise_spectrum or --noise_phantom, not both.",
    )
    bundled = weights.BUNDLED_FOR_OPERATORS if model_name == "linear" else weights.BUNDLED
    if prior is None:
        prior, config = priors.load_prior(config, arguments, bundled, calibrated_id)
    else:
        require(
            arguments.checkpoint is None and config.sampling.dtype == "float32",
            "prior= is loaded already, so it takes no checkpoint and no sampling.dtype.",
        )
        config = adopt_model_settings(config, prior.metadata, ())
    require(
        allow_pictures or not prior.metadata.pictures,
        "This prior was trained on 8-bit pictures, so it knows no Hounsfield units. It serves "
        "--mode=sample and --mode=eval. For scans, train one on scans.",
    )
    if model_name == "linear":
        config = measurement_fields.adopt_file_settings(config, arguments)
    has_spectrum_file = arguments.noise_spectrum is not None
    options = resolve_options(config, model_name, arguments.simulate, prior, has_spectrum_file)
    if options.sampler.entry.uses_decoder:
        prior = priors.add_decoder_id(prior)
    config = record_options(config, options.sampler, options.measurement)
    return SamplingPlan(config, arguments, prior, options)
