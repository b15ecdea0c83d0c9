"""Results as CSV."""

import csv
import re
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from .atomic import atomic_write


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> None:
    """Writes `rows` atomically. The header is the union of `columns` and their keys."""
    with (
        atomic_write(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.DictWriter(file, dict.fromkeys(chain(columns, *rows)))
        writer.writeheader()
        writer.writerows(
            {name: _escape_formula(cell) for name, cell in row.items()} for row in rows
        )


def _escape_formula(cell: Any) -> Any:
    """Prefixes an apostrophe to text that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(cell, str) and re.match(r"[=@]|[+-](?![\d.]+(e[+-]?\d+)?$)", cell)
    return f"'{cell}" if is_formula else cell
