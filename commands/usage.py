"""Which config keys a resolved run reads. A key that the user sets for no run is an error."""

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NamedTuple

from ml_collections import FrozenConfigDict

from ..errors import UserError
from ..operators.registry import MEASURED_SINOGRAM_SETTINGS, OPERATORS
from ..posterior.options import FRACTION_RULES
from ..posterior.registry import SAMPLER_SETTINGS, SAMPLERS
from .arguments import PHANTOMS, TRAINING_MODES, CommandArguments

if TYPE_CHECKING:
    from .plans import Plan

_GAUSSIAN_KEYS = (
    "model.name model.bundled model.mean_hu model.std_hu model.offset_hu model.scale_hu "
    "model.sigma_m* model.sde model.beta_* model.continuous model.num_scales model.num_channels"
)


class _Requirement(NamedTuple):
    """The keys that match `patterns` have an effect only if `is_met`."""

    patterns: str
    is_met: object
    description: str


def matches_any(key: str, patterns: str) -> bool:
    """`patterns` are separated by spaces, and may hold shell wildcards."""
    return any(fnmatchcase(key, pattern) for pattern in patterns.split())


def reject_unused_settings(mode: str, plans: Sequence[Plan], keys: Iterable[str]) -> None:
    """Raises UserError if one of the user's `keys` has no effect on any of the plans."""
    unused_by_plan = [find_unused_keys(mode, plan.config, plan.arguments, keys) for plan in plans]
    for key, requirement in unused_by_plan[0].items():
        if all(key in unused for unused in unused_by_plan):
            raise UserError(f"{key} has no effect here: it needs {requirement}. Leave it out.")


def find_unused_keys(
    mode: str, config: FrozenConfigDict, arguments: CommandArguments, keys: Iterable[str]
) -> dict[str, str]:
    """Maps each of `keys` that the run does not read to what it needs. `config` is resolved."""
    if mode in TRAINING_MODES:
        return {}
    requirements = [
        *_list_sampler_requirements(mode, config),
        *_list_measurement_requirements(config, arguments),
        *_list_other_requirements(mode, config, arguments),
    ]
    unused: dict[str, str] = {}
    for key in sorted(keys):
        is_network_key = matches_any(key, "model.* sampling.dtype")
        is_gaussian = config.model.name == "gaussian"
        if is_gaussian and is_network_key and not matches_any(key, _GAUSSIAN_KEYS):
            unused[key] = "a trained prior, not the gaussian one"
        for patterns, is_met, description in requirements:
            if not is_met and matches_any(key, patterns):
                unused.setdefault(key, description)
    return unused


def _list_sampler_requirements(mode: str, config: FrozenConfigDict) -> Iterator[_Requirement]:
    sampling = config.sampling
    if mode == "sample":
        yield _Requirement(
            "sampling.n_steps_each sampling.snr",
            sampling.corrector != "none",
            "sampling.corrector=langevin or ald",
        )
        yield _Requirement(
            "sampling.ode_tolerance", sampling.predictor == "ode", "sampling.predictor=ode"
        )
        return
    for name in SAMPLER_SETTINGS:
        methods = [method for method, entry in SAMPLERS.items() if name in entry.defaults]
        description = f"sampling.method={' or '.join(methods)}"
        yield _Requirement(f"sampling.{name}", sampling.method in methods, description)
    yield _Requirement(
        "uncertainty.* sampling.keep_samples", sampling.num_samples, "sampling.num_samples above 0"
    )
    yield _Requirement("sampling.match_spread", config.measurement.noise_hu, "white noise")
    yield _Requirement("sampling.ode_tolerance", config.eval.enable_bpd, "eval.enable_bpd=true")


def _list_measurement_requirements(
    config: FrozenConfigDict, arguments: CommandArguments
) -> Iterator[_Requirement]:
    operator, is_simulated = config.measurement.operator, arguments.simulate
    entry, sampler = OPERATORS[operator], SAMPLERS.get(config.sampling.method)
    is_blind = sampler and sampler.is_denoising and config.measurement.noise_hu is None
    for name in {name for other in OPERATORS.values() for name in other.settings}:
        operators = [key for key, other in OPERATORS.items() if name in other.settings]
        description = f"measurement.operator={' or '.join(operators)}"
        yield _Requirement(f"measurement.{name}", operator in operators, description)
    if entry.file_flag:
        yield _Requirement(
            " ".join(f"measurement.{name}" for name in entry.settings),
            getattr(arguments, entry.file_flag) is None,
            f"a run without --{entry.file_flag}",
        )
    if entry.file_flag == "mask":
        yield _Requirement("measurement.fraction", is_simulated, "--simulate, which draws a mask")
    yield _Requirement(
        "measurement.image_size measurement.shape",
        operator in ("radon", "matrix") and not is_simulated,
        "measured data of measurement.operator=radon or matrix, without --simulate",
    )
    yield _Requirement(
        " ".join(f"measurement.{name}" for name in MEASURED_SINOGRAM_SETTINGS),
        not is_simulated,
        "a measured sinogram, without --simulate",
    )
    for patterns, key in (
        ("measurement.image_size", "measurement.shape"),
        ("measurement.views measurement.arc_deg", "measurement.angles_deg"),
    ):
        yield _Requirement(patterns, config[key] is None, f"a run without {key}")
    yield _Requirement(
        "measurement.sinogram_std", operator == "radon", "measurement.operator=radon"
    )
    yield _Requirement(
        "measurement.photons",
        operator == "radon" or is_blind,
        "measurement.operator=radon, or a low-dose simulation",
    )
    yield _Requirement(
        "measurement.kernel",
        is_blind and is_simulated,
        "--simulate with measurement.dose_fraction, measurement.low_dose_hu or measurement.photons",
    )
    yield _Requirement(
        "measurement.low_frequencies measurement.trial_sample measurement.dose_*",
        is_blind,
        "estimated noise: denoising without measurement.noise_hu",
    )
    has_fraction_rule = config.measurement.dose_rule in FRACTION_RULES
    yield _Requirement(
        "measurement.dose_fraction",
        has_fraction_rule and not arguments.noise_spectrum,
        "a run without --noise_spectrum, and without a calibration of ctsde 0.4 or earlier",
    )
    yield _Requirement(
        "measurement.trial_sample",
        not (has_fraction_rule and config.measurement.trial_sample),
        "measurement.dose_rule=threshold",
    )
    yield _Requirement("sampling.end_hu", not has_fraction_rule, "measurement.noise_hu")


def _list_other_requirements(
    mode: str, config: FrozenConfigDict, arguments: CommandArguments
) -> Iterator[_Requirement]:
    calibration = config.calibration
    yield _Requirement(
        "model.mean_hu model.std_hu", config.model.name == "gaussian", "--config=gaussian"
    )
    yield _Requirement("data.num_phantoms", arguments.input == PHANTOMS, f"--input={PHANTOMS}")
    yield _Requirement(
        "data.validation_fraction", config.data.dataset != "scans", "a data.dataset of pictures"
    )
    if mode == "posterior":
        yield _Requirement("calibration.*", arguments.calibration, "--mode=calibrate")
        return
    yield _Requirement(
        "calibration.bound", calibration.method != "crc", "calibration.method=rcps or krcps"
    )
    yield _Requirement(
        "calibration.delta",
        calibration.method != "crc" or calibration.realism,
        "calibration.method=rcps or krcps, or calibration.realism=true",
    )
    yield _Requirement(
        "calibration.num_pixel_groups",
        calibration.groups == "pixel"
        or (calibration.groups, calibration.method) == ("auto", "krcps"),
        "calibration.groups=pixel",
    )
