"""Writes docs/reference.md from the source: `python -m docs.generate_reference`, or `make docs`."""

import ast
import inspect
import itertools
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import ctsde
from ctsde import main
from ctsde.configs import default, loader
from ctsde.operators.registry import OPERATORS
from ctsde.posterior.registry import SAMPLERS

REFERENCE_PATH = Path(__file__).with_name("reference.md")
_HEADER = """\
# Reference

<!-- Generated from the source by `make docs`. Do not edit. -->

[Flags](#flags) · [Config keys](#config-keys) · [Samplers](#samplers) · [Operators](#operators) ·
[Python interface](#python-interface)"""
_DOCSTRING_LISTS = {"Args:": "", "Attributes:": "", "Returns:": "Returns: ", "Raises:": "Raises "}
_INTERNAL_METHODS = {"apply_pixel_size", "apply_spacing", "as_stored", "from_slices"}


def format_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in (columns, *rows))
    header, *body = (f"| {line} |" for line in lines)
    return "\n".join([header, "|---" * len(columns) + "|", *body])


def format_value(value: Any) -> str:
    """Returns a config value in command-line syntax."""
    if value is None:
        return "unset"
    return f"`{str(value).lower() if isinstance(value, bool) else str(value).replace(' ', '')}`"


def describe_flags() -> Iterator[str]:
    values = main._define_flags()

    def build_row(name: str) -> tuple[str, str, str]:
        flag = values[name]
        modes = [mode for mode, command in main.COMMANDS.items() if name in command.flags.split()]
        default_text = f" Default: `{flag.default}`." if flag.default else ""
        text = re.sub(r"^<(.*?)>: (.*)", r"\2 One of \1.", flag.help.split(";\n")[0])
        return f"`--{name}`", text.replace("|", ", ") + default_text, ", ".join(modes) or "all"

    yield "## Flags"
    yield format_table(("Flag", "Meaning", "Modes"), map(build_row, values))


def read_key_comments(source: str) -> dict[str, str]:
    """Maps each dotted key of a config's source to the comment above or beside its assignment."""
    lines, comments = source.splitlines(), {}
    prefixes = {"config": ""}
    for node in ast.walk(ast.parse(source)):
        if not (isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Attribute)):
            continue
        target, *aliases = node.targets
        key = prefixes[ast.unparse(target.value)] + target.attr
        prefixes |= {ast.unparse(alias): f"{key}." for alias in aliases}
        preceding = (line.strip() for line in reversed(lines[: node.lineno - 1]))
        above = list(itertools.takewhile(lambda line: line.startswith("#"), preceding))
        beside = lines[node.end_lineno - 1].encode()[node.end_col_offset :].decode()
        comments[key] = " ".join(part.lstrip(" #") for part in (*above[::-1], beside)).strip()
    return comments


def describe_config_keys() -> Iterator[str]:
    comments = read_key_comments(inspect.getsource(default))
    defaults, small = default.get_config(), loader.load_config("small", {})
    default_values = dict(loader.flatten_config(defaults))

    def build_row(key: str) -> tuple[str, str, str]:
        if not comments[key]:
            raise ValueError(f"{key} has no comment in configs/default.py.")
        value = format_value(small[key])
        if small[key] != default_values[key]:
            value += f" ({format_value(default_values[key])})"
        return f"`{key}`", value, comments[key]

    yield "## Config keys"
    yield (
        "Set a key with `--config.KEY=VALUE`, or `overrides=` in Python. Lists are "
        "comma-separated. Defaults are those of `small`, the default preset. Where "
        "[`configs/default.py`](../configs/default.py) differs, its value is in parentheses."
    )
    keys = (key for key in comments if key in default_values)
    for section, group in itertools.groupby(keys, lambda key: key.rpartition(".")[0]):
        if section:
            yield f"### {section}\n\n{comments[section]}".strip()
        yield format_table(("Key", "Default", "Meaning"), map(build_row, group))


def describe_registries() -> Iterator[str]:
    def format_setting(setting: tuple[str, Any]) -> str:
        name, value = setting
        return f"`{name}`" if callable(value) else f"`{name}={format_value(value).strip('`')}`"

    yield "## Samplers"
    yield format_table(
        ("`sampling.method`", "Description", "Keys of `sampling`, with constant defaults"),
        (
            (f"`{name}`", entry.summary, ", ".join(map(format_setting, entry.defaults.items())))
            for name, entry in SAMPLERS.items()
        ),
    )
    yield "## Operators"
    yield format_table(
        ("`measurement.operator`", "Description", "File", "Has an SVD"),
        (
            (
                f"`{name}`",
                entry.summary,
                entry.file_flag and f"`--{entry.file_flag}`",
                "yes" if entry.has_svd else "no",
            )
            for name, entry in OPERATORS.items()
        ),
    )


def format_docstring(docstring: str) -> str:
    """Converts a Google-style docstring to Markdown, with a list item for each entry."""
    paragraphs = []
    for paragraph in docstring.split("\n\n"):
        heading, _, body = paragraph.partition("\n")
        if heading in _DOCSTRING_LISTS:
            entries = (" ".join(entry.split()) for entry in re.split(r"\n(?=    \S)", body))
            paragraph = "\n".join(
                f"- {_DOCSTRING_LISTS[heading]}" + re.sub(r"^(\w+):", r"`\1`:", entry)
                for entry in entries
            )
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def format_signature(name: str, function: Callable) -> str:
    """Returns the call's syntax with the source's defaults, and without annotations."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    arguments = definition.args
    arguments.args = [item for item in arguments.args if item.arg not in ("self", "cls")]
    for argument in (*arguments.args, *arguments.kwonlyargs):
        argument.annotation = None
    return f"`{name}({ast.unparse(arguments)})`"


def describe_members(class_name: str, class_: type) -> Iterator[str]:
    """Yields the documented public methods and properties."""
    for name, member in vars(class_).items():
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        is_public = name == "__call__" or not (name.startswith("_") or name in _INTERNAL_METHODS)
        if is_public and inspect.isfunction(function) and function.__doc__:
            label = f"{class_name}.{name}"
            is_property = isinstance(member, property)
            signature = f"`{label}`" if is_property else format_signature(label, function)
            yield f"{signature}: {format_docstring(inspect.getdoc(function))}"


def describe_python_interface() -> Iterator[str]:
    yield "## Python interface"
    for name in sorted(ctsde.__all__, key=lambda name: (name[0].isupper(), name)):
        item = getattr(ctsde, name)
        yield f"### ctsde.{name}"
        if inspect.isfunction(item):
            yield format_signature(name, item)
        yield format_docstring(inspect.getdoc(item))
        if inspect.isclass(item):
            yield from describe_members(name, item)


def build_reference() -> str:
    parts = (describe_flags, describe_config_keys, describe_registries, describe_python_interface)
    return "\n\n".join([_HEADER, *(text for describe in parts for text in describe())]) + "\n"


if __name__ == "__main__":
    REFERENCE_PATH.write_text(build_reference(), encoding="utf-8")
