"""`--mode=check`: runs `sample_slice` at small size on a prior whose posterior is known."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from ml_collections import FrozenConfigDict

from ..configs import options as config_options
from ..errors import require
from ..posterior import closed_form
from ..posterior.linear import LinearModel
from ..posterior.options import SamplerOptions
from . import measurement_fields
from .arguments import CommandArguments
from .plans import Plan
from .scans import build_linear_model

log = logging.getLogger(__name__)

_FIELD_OF_VIEW_MM = 320.0


@dataclass(frozen=True)
class CheckPlan(Plan):
    """The sampler, and the measurement scaled down to `check.size`."""

    sampler: SamplerOptions
    model: LinearModel


def build_plan(config: FrozenConfigDict, arguments: CommandArguments) -> CheckPlan:
    model_name = config_options.select_measurement_model(config, is_simulated=True)
    require(model_name != "correlated", "Low-dose noise needs a scan: use --mode=posterior.")
    measurement = config_options.resolve_measurement_options(config, model_name, is_simulated=True)
    sampler = config_options.resolve_sampler_options(
        config, measurement, closed_form.MIN_SIGMA_HU, is_learned=True
    )
    size = config.check.size
    fields = measurement_fields.derive_fields(measurement, (size, size), config.seed)
    if measurement.operator == "radon":
        fields["pixel_mm"] = _FIELD_OF_VIEW_MM / size
    fields |= measurement_fields.read_stated_fields(measurement, arguments, None)
    return CheckPlan(
        config_options.record_options(config, sampler, measurement),
        replace(arguments, simulate=True),
        replace(sampler, num_samples=config.check.samples),
        build_linear_model(fields),
    )


def run(plan: CheckPlan) -> dict[str, Any]:
    config, model = plan.config, plan.model
    checks = closed_form.check_sampler(
        plan.sampler, model.operator, model.noise, config.seed, config.check.scans
    )
    result, worst = closed_form.pool_checks(checks), closed_form.Check(*np.max(checks, axis=0))
    log.info(
        "%s on %s, %d² pixels, %d scans:",
        plan.sampler.method,
        config.measurement.operator,
        config.check.size,
        config.check.scans,
    )
    print(f"Bias of the mean: {result.bias:.3f} posterior std (worst scan {worst.bias:.3f})")
    errors = f"{result.std_error:.1%} RMS (worst scan {worst.std_error:.1%})"
    print(f"Std ratio: {result.std_ratio:.3f}, off by {errors}")
    print(f"Coverage of {closed_form.NOMINAL_COVERAGE:.0%} intervals: {result.coverage:.1%}")
    limits = f"bias at most {closed_form.MAX_BIAS}, std within {closed_form.MAX_STD_ERROR:.0%}"
    print(f"Verdict: {'passes' if result.passed else 'FAILS'} ({limits})")
    return result._asdict() | {"passed": result.passed}
