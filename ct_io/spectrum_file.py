"""A radial noise power spectrum from a text file of two columns."""

import csv
import math
import re
from pathlib import Path

import charset_normalizer
import numpy as np

from ..errors import UserError

_MAX_BYTES = 2**22
_REMEDY = "Give two columns: frequency in cycles per mm, and power in HU² mm²."
_DELIMITERS = ";\t|, "  # By priority: a comma next to another delimiter is a decimal comma.
_NUMERIC_ROW = re.compile(rf'[-+."\deE]+([{_DELIMITERS}]+[-+."\deE]+)+')
# A row that starts with a spreadsheet error, such as #DIV/0!, #N/A or ####, is not a comment.
_ERROR_ROW = re.compile(r"#(?!\d)[^\sa-z,;|]+([,;|\t]|\s+[-+.\d]+\S*$|\s+#|(?<=[!?])$)")
_COMMENT = re.compile(r"(^|\s)#.*")


def read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Returns increasing frequencies and their powers. Header lines may precede the numbers."""
    lines = _read_lines(path)
    rows: list[list[float]] = []
    for line_number, (line, cells) in enumerate(zip(lines, _split_cells(lines), strict=True), 1):
        values = [value for value in map(_parse_number, cells) if value is not None]
        if len(cells) == len(values) == 2 and all(map(math.isfinite, values)):
            rows.append(values)
        elif cells and (rows or values or all(cell.startswith("#") for cell in cells)):
            raise UserError(f"Line {line_number} of the spectrum is {line[:40]!r}. {_REMEDY}")
        elif re.search(r"(/|per )\s*cm|cm\W*-1", line, re.IGNORECASE):
            raise UserError(f"Line {line_number} of the spectrum uses centimetres. {_REMEDY}")
    if len(rows) < 2:
        raise UserError(f"The spectrum's file has {len(rows)} rows of numbers. {_REMEDY}")
    frequencies, power = np.array(rows if rows[0] < rows[-1] else rows[::-1]).T
    if not (np.diff(frequencies) > 0).all():
        raise UserError(f"The spectrum's first column neither rises nor falls. {_REMEDY}")
    return frequencies, power


def _read_lines(path: Path) -> list[str]:
    if path.stat().st_size > _MAX_BYTES:
        raise UserError(f"The spectrum's file is larger than the limit of 4 MB. {_REMEDY}")
    text = charset_normalizer.from_path(path).best()
    if text is None:
        raise UserError("The spectrum's file is not text. Save it as CSV (UTF-8).")
    return [line.strip() for line in str(text).splitlines()]


def _split_cells(lines: list[str]) -> list[list[str]]:
    """Returns the non-empty cells of each line, without comments."""
    lines = [line if _ERROR_ROW.match(line) else _COMMENT.sub("", line) for line in lines]
    lines = [re.sub(" +", " ", line).strip(_DELIMITERS) for line in lines]
    numeric_rows = [line for line in lines if _NUMERIC_ROW.fullmatch(line)]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        sample = numeric_rows[-1].replace('"', "") if numeric_rows else "0,0"
        delimiter = sniffer.sniff(sample, _DELIMITERS).delimiter
        # One reader per line, so that an unbalanced quote cannot consume the following rows.
        table = [next(csv.reader([x], delimiter=delimiter, skipinitialspace=True)) for x in lines]
    except csv.Error as error:
        raise UserError(f"The spectrum's columns cannot be read ({error}). {_REMEDY}") from error
    return [[cell.strip() for cell in row if cell.strip()] for row in table]


def _parse_number(cell: str) -> float | None:
    """Accepts a decimal comma, unless it could also be a thousands separator."""
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
        raise UserError(f"The spectrum's value {cell} is ambiguous. Write numbers like 1234.5.")
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None
