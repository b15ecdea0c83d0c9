"""The display window of CT images: its presets, and the parser of `--window`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import UserError
from ..units import WINDOW_HU

MIN_WIDTH_HU = 1.0


class Window(NamedTuple):
    """The centre and the extent of the grey scale, in HU."""

    level: float
    width: float

    @property
    def limits(self) -> tuple[float, float]:
        return self.level - self.width / 2, self.level + self.width / 2


DEFAULT_WINDOW = Window(sum(WINDOW_HU) / 2, WINDOW_HU[1] - WINDOW_HU[0])
PRESETS = {
    "soft_tissue": DEFAULT_WINDOW,
    "liver": Window(60, 160),
    "lung": Window(-600, 1500),
    "bone": Window(400, 1800),
    "brain": Window(40, 80),
}


def parse_window(value: str | Sequence[float] | None) -> Window:
    """Accepts a preset's name, the text LEVEL,WIDTH, or two numbers. None gives soft tissue."""
    if value is None:
        return DEFAULT_WINDOW
    parts: Sequence[str | float] = value
    if isinstance(value, str):
        if preset := PRESETS.get(value.strip().lower().replace("-", "_").replace(" ", "_")):
            return preset
        parts = value.split(",")
    try:
        level, width = map(float, parts)
    except TypeError, ValueError:
        level = width = math.nan
    if not (math.isfinite(level) and MIN_WIDTH_HU <= width < math.inf):
        raise UserError(
            f"--window must be one of {', '.join(PRESETS)}, or LEVEL,WIDTH in HU with a width of "
            f"at least {MIN_WIDTH_HU:g}, such as 40,400; got {value!r}."
        )
    return Window(level, width)
