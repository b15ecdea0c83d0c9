"""Loads a preset or a config file, and applies the user's overrides to it."""

import difflib
import math
import runpy
from collections.abc import Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict, FrozenConfigDict

from ..errors import UserError
from . import validation

_PRESETS = Path(__file__).parent
_NOT_PRESETS = {"default", "loader", "model_settings", "options", "validation"}
_BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def load_config(name: str, overrides: Mapping[str, Any]) -> FrozenConfigDict:
    """Returns the validated, immutable config. `overrides` maps dotted keys to values or text."""
    config = _read_config(name)
    known_keys = dict(flatten_config(config))
    for key, value in overrides.items():
        if key not in known_keys:
            nearest = difflib.get_close_matches(key, known_keys, 1, cutoff=0.5)
            hint = f"Did you mean {nearest[0]}?" if nearest else "See configs/default.py."
            raise UserError(f"There is no config key {key!r}. {hint}")
        section, _, field = key.rpartition(".")
        parent = config[section] if section else config
        parent[field] = _convert_value(key, value, parent.get_type(field))
    validation.check_config(config)
    return FrozenConfigDict(config)


def replace_values(config: FrozenConfigDict, values: Mapping[str, Any]) -> FrozenConfigDict:
    """Returns a copy of `config` with these values at their dotted keys."""
    copy = ConfigDict(config.to_dict(), type_safe=False)
    copy.update_from_flattened_dict(values)
    return FrozenConfigDict(copy)


def prefix_keys(section: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{section}.{name}": value for name, value in values.items()}


def find_configured_keys(name: str) -> frozenset[str]:
    """Returns the keys that the user's own config file changes. A preset counts as a default."""
    if _find_file(name).resolve().parent == _PRESETS.resolve():
        return frozenset()
    defaults = _read_defaults()
    return frozenset(
        key for key, value in flatten_config(_read_config(name)) if value != defaults[key]
    )


def flatten_config(config: ConfigDict, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, ConfigDict):
            yield from flatten_config(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def build_dataclass(dataclass_type: Any, section: ConfigDict) -> Any:
    """Returns an instance whose fields take the values of the same keys in `section`."""
    return dataclass_type(**{field.name: section[field.name] for field in fields(dataclass_type)})


def _read_defaults() -> dict[str, Any]:
    return dict(flatten_config(runpy.run_path(str(_PRESETS / "default.py"))["get_config"]()))


def _find_file(name: str) -> Path:
    presets = sorted({path.stem for path in _PRESETS.glob("[a-z]*.py")} - _NOT_PRESETS)
    path = _PRESETS / f"{name}.py" if name in presets else Path(name).expanduser()
    if not path.is_file():
        raise UserError(f"{name!r} is neither a config file nor a preset ({', '.join(presets)}).")
    return path


def _read_config(name: str) -> ConfigDict:
    path = _find_file(name)
    try:
        config = runpy.run_path(str(path))["get_config"]()
    except Exception as error:
        raise UserError(
            f"The config file {name} failed ({type(error).__name__}: {error}). "
            "It must be Python that defines get_config(), like the files in configs/."
        ) from error
    if not isinstance(config, ConfigDict):
        raise UserError(f"get_config() in {name} must return a ConfigDict.")
    expected = _read_defaults()
    if mismatches := sorted(expected.keys() ^ dict(flatten_config(config)).keys()):
        key = mismatches[0]
        problem = "lacks the" if key in expected else "has an unknown"
        raise UserError(
            f"The config file {name} {problem} key {key}. Start from a preset's get_config(), "
            "and set keys of configs/default.py."
        )
    return config


def _convert_value(key: str, value: Any, value_type: type) -> Any:
    if value_type is tuple:
        items = value.strip("()[] ").replace(",", " ").split() if isinstance(value, str) else value
        try:
            items = list(items)
        except TypeError:  # A scalar stands for a list of one.
            items = [value]
        item_type = float if key in validation.FLOAT_LIST_KEYS else int
        return tuple(_convert_value(key, item, item_type) for item in items)
    try:
        if value_type is bool:
            return _BOOLEANS[str(value).lower()]
        if value_type is str:
            return str(value)
        number = float(value)
        if math.isfinite(number) and (value_type is float or number.is_integer()):
            return value_type(number)
    except KeyError, TypeError, ValueError, OverflowError:
        pass
    raise UserError(f"{key} takes {_TYPE_NAMES[value_type]}, not {value!r}.")
