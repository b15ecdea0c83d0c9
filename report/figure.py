"""One slice's maps side by side, as a Matplotlib figure or a PNG."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from ..storage.atomic import atomic_write
from .capacity import FIGURE_SAMPLE_COUNT
from .panels import (
    COLOUR_MAPS,
    Maps,
    Panel,
    compute_colour_limits,
    list_map_panels,
    list_sample_panels,
)
from .window import DEFAULT_WINDOW, Window

# Lengths in inches. Axes are positioned explicitly, as a layout engine would draw everything twice.
_IMAGE_SIDE, _GAP, _TOP_MARGIN, _BOTTOM_MARGIN, _MIN_CELL_WIDTH = 2.4, 0.1, 0.3, 0.34, 1.7
_MAX_COLUMNS, _DPI = 6, 140
_TEXT_COLOUR, _MUTED_COLOUR = "#1c2430", "#5b6675"
_CAUTION_COLOUR, _OUTLINE_COLOUR = "#9a4a00", "#50e68c"

type _Line = tuple[str, float, str, str]
"""The text, size in points, weight and colour of a line of the heading."""


def build_figure(
    maps: Maps,
    title: str = "",
    aspect: float = 1.0,
    *,
    slice_number: int | None = None,
    cautions: Sequence[str] = (),
    window: Window = DEFAULT_WINDOW,
) -> Figure:
    """Draws every map over a colour bar in HU, and outlines `maps["labels"]` on the mean.

    `aspect` is row spacing over column spacing. `title` and `cautions` are plain text.
    """
    panels = list_map_panels(maps) + list_sample_panels(maps, FIGURE_SAMPLE_COUNT)
    row_count = math.ceil(len(panels) / _MAX_COLUMNS)
    column_count = math.ceil(len(panels) / row_count)
    size = _compute_image_size(maps["mean"].shape, aspect)
    cell_width = max(size[0], _MIN_CELL_WIDTH) + _GAP
    cell_height = _TOP_MARGIN + size[1] + _BOTTOM_MARGIN
    width = column_count * cell_width + _GAP
    lines = _wrap_heading(title, slice_number, cautions, window, width - 2 * _GAP)
    height = row_count * cell_height + sum(map(_get_line_height, lines)) + _GAP
    figure = Figure(figsize=(width, height), dpi=_DPI, facecolor="white")
    _add_heading(figure, lines, height - _GAP)
    for index, panel in enumerate(panels):
        row, column = divmod(index, column_count)
        corner = _GAP + column * cell_width, (row_count - 1 - row) * cell_height + _BOTTOM_MARGIN
        axes = _add_panel(figure, panel, panel.compute_values(maps), window, (*corner, *size))
        if panel.key == "mean" and "labels" in maps:
            edges = _find_label_edges(np.asarray(maps["labels"]))
            outlines = LineCollection(list(edges), colors=_OUTLINE_COLOUR, linewidths=0.6)
            outlines.set_capstyle("projecting")
            axes.add_collection(outlines, autolim=False)
    return figure


def save_figure(path: Path, figure: Figure) -> None:
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, format="png", dpi=_DPI, pil_kwargs={"compress_level": 3})


def write_figure(path: Path, maps: Maps, title: str = "", aspect: float = 1.0) -> None:
    save_figure(path, build_figure(maps, title, aspect))


def _compute_image_size(shape: tuple[int, ...], aspect: float) -> tuple[float, float]:
    width, height = shape[1], shape[0] * aspect
    return _IMAGE_SIDE * width / max(width, height), _IMAGE_SIDE * height / max(width, height)


def _wrap_heading(
    title: str, slice_number: int | None, cautions: Sequence[str], window: Window, width: float
) -> list[_Line]:
    subtitle = f"Window level {window.level:g}, width {window.width:g} HU · Research use only"
    if slice_number is not None:
        subtitle = f"Slice {slice_number} · {subtitle}"
    paragraphs = [  # The last two items are characters per inch and the maximum line count.
        (title, 12, "bold", _TEXT_COLOUR, 9, 3),
        (subtitle.replace("-", "−"), 9.5, "normal", _MUTED_COLOUR, 13, None),
        *((f"Caution: {text}", 9.5, "normal", _CAUTION_COLOUR, 13, None) for text in cautions),
    ]
    return [
        (line, size, weight, colour)
        for text, size, weight, colour, density, max_lines in paragraphs
        for line in textwrap.wrap(
            text.encode(errors="replace").decode(), int(width * density), max_lines=max_lines
        )
    ]


def _get_line_height(line: _Line) -> float:
    return 1.5 * line[1] / 72


def _add_heading(figure: Figure, lines: list[_Line], top: float) -> None:
    for line in lines:
        text, size, weight, colour = line
        _add_text(figure, _GAP, top, text, va="top", size=size, weight=weight, color=colour)
        top -= _get_line_height(line)


def _add_text(figure: Figure, x: float, y: float, text: str, **style: Any) -> None:
    """Takes inches. Figure coordinates, unlike those, follow a crop by bbox_inches="tight"."""
    width, height = figure.get_size_inches()
    figure.text(x / width, y / height, text, parse_math=False, usetex=False, **style)


def _add_panel(
    figure: Figure,
    panel: Panel,
    values: np.ndarray,
    window: Window,
    box: tuple[float, float, float, float],
) -> Axes:
    """Returns the axes of the image, which fills `box`."""
    x, y, width, height = box
    is_image = panel.scale == "image"
    low, high = window.limits if is_image else compute_colour_limits(panel.scale, values)
    colours, bar_width = COLOUR_MAPS[panel.scale], max(width, _MIN_CELL_WIDTH)
    axes = _add_image(figure, box, np.clip(values, low, high), colours, (low, high))
    axes.set_label(panel.key)
    _add_image(
        figure, (x, y - 0.11, bar_width, 0.07), np.linspace([0], [1], 256).T, colours, (0, 1)
    )
    _add_text(figure, x, y + height + 0.07, panel.name, size=10.5, color=_TEXT_COLOUR)
    ticks = {"left": f"{low:g}", "center": f"{(low + high) / 2:g}", "right": f"{high:g} HU"}
    for index, (side, text) in enumerate(ticks.items()):
        position = x + index * bar_width / 2, y - 0.25
        _add_text(figure, *position, text.replace("-", "−"), ha=side, size=8, color=_MUTED_COLOUR)
    return axes


def _add_image(
    figure: Figure,
    box: tuple[float, float, float, float],
    values: np.ndarray,
    colours: str,
    limits: tuple[float, float],
) -> Axes:
    """`box` is left, bottom, width and height in inches."""
    axes = figure.add_axes(tuple(box / np.tile(figure.get_size_inches(), 2)), xticks=[], yticks=[])
    axes.imshow(values, cmap=colours, clim=limits, aspect="auto", origin="upper")
    axes.spines[:].set(color="#b8c0cc", linewidth=0.5)
    return axes


def _find_label_edges(labels: np.ndarray) -> np.ndarray:
    """Returns the pixel edges between different labels, as (x, y) pairs of shape (edges, 2, 2)."""
    padded, edges = np.pad(labels, 1), []
    for differs, direction in (
        (padded[1:-1, 1:] != padded[1:-1, :-1], (0, 1)),
        (padded[1:, 1:-1] != padded[:-1, 1:-1], (1, 0)),
    ):
        starts = np.argwhere(differs)[:, ::-1] - 0.5
        edges.append(np.stack([starts, starts + direction], axis=1))
    return np.concatenate(edges)
