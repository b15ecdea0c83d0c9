"""Writes HTML files from the templates. Values are escaped unless a template marks them safe."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from ..storage.atomic import atomic_write


def render_template(name: str, path: Path, **values: Any) -> None:
    """Streams the output to `path`, so generators in `values` are never held whole."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(read_template),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    with atomic_write(path) as temporary_path:
        page = environment.get_template(name).stream(**values)
        page.dump(str(temporary_path), encoding="utf-8", errors="replace")


def read_template(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text(encoding="utf-8")
