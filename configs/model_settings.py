"""Reconciles the config's `model` section with an SDE's range and with a checkpoint."""

from collections.abc import Iterable, Mapping
from typing import Any

from ml_collections import FrozenConfigDict

from ..errors import require
from ..models.prior import PriorMetadata
from ..sde_lib import VESDE, Schedule
from .loader import build_dataclass, prefix_keys, replace_values


def resolve_sigma_range(config: FrozenConfigDict, overridden: frozenset[str]) -> FrozenConfigDict:
    """Returns the config with the limits of σ that follow from β."""
    model = config.model
    sigma_range = build_dataclass(Schedule, model).resolve_sigma_range(
        VESDE(model.sigma_min, model.sigma_max)
    )
    values = prefix_keys("model", sigma_range._asdict())
    for key, value in values.items():
        require(
            key not in overridden or config[key] == value,
            f"With this {model.sde}, β sets {key} to {value:g}. Leave it out, and change "
            "model.beta_min or model.beta_max.",
        )
    require(
        sigma_range.sigma_min < sigma_range.sigma_max,
        f"β reaches only σ = {sigma_range.sigma_max:g}. Raise model.beta_max.",
    )
    return replace_values(config, values)


def adopt_model_settings(
    config: FrozenConfigDict, metadata: PriorMetadata, user_keys: Iterable[str]
) -> FrozenConfigDict:
    """Returns the config with a checkpoint's `model` values. `user_keys` must already match."""
    return adopt_stored_values(
        config, prefix_keys("model", metadata.get_model_settings()), user_keys
    )


def adopt_stored_values(
    config: FrozenConfigDict, stored: Mapping[str, Any], user_keys: Iterable[str]
) -> FrozenConfigDict:
    """Returns the config with a checkpoint's `stored` values. `user_keys` must already match."""
    for key in sorted(stored.keys() & set(user_keys)):
        require(
            config[key] == stored[key],
            f"{key} is {config[key]!r}, but the checkpoint was trained with {stored[key]!r}. "
            "Use the checkpoint's settings, or train in another --workdir.",
        )
    return replace_values(config, stored)
