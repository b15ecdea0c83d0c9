"""From the keywords of the Python interface to a config and command arguments."""

from collections.abc import Mapping
from typing import Any

from ml_collections import FrozenConfigDict

from ..commands import startup
from ..commands.arguments import CommandArguments
from ..configs import loader
from ..errors import require
from .inputs import PathInput


def load_settings(
    config: PathInput,
    checkpoint: PathInput | None,
    overrides: Mapping[str, Any] | None,
    keywords: Mapping[str, Any],
) -> tuple[FrozenConfigDict, CommandArguments]:
    """Configures JAX, and returns the config with `overrides` and `keywords` applied.

    `keywords` maps a config key to the value of the keyword that stands for it, or to None.
    """
    values = dict(overrides or {})
    for key, value in keywords.items():
        if value is not None:
            require(
                values.setdefault(key, value) == value,
                f"{key} is {value} as a keyword, but {values[key]} in overrides. Give it once.",
            )
    startup.configure_jax()
    arguments = CommandArguments.for_python(
        checkpoint, frozenset(values), loader.find_configured_keys(str(config))
    )
    return loader.load_config(str(config), values), arguments
