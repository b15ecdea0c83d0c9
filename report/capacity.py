"""Which slices and how many samples a page holds. The rule depends on the scan's shape alone."""

import math
from typing import NamedTuple

FIGURE_SAMPLE_COUNT = 3

_REFERENCE_PIXELS = 512**2
_MAX_PIXELS = 400 * _REFERENCE_PIXELS
_MAX_DETAIL_PIXELS = 32 * _REFERENCE_PIXELS
_MAX_SAMPLE_PIXELS = 160 * _REFERENCE_PIXELS
_MAX_SAMPLES = 64


class Selection(NamedTuple):
    """Positions index the run's slices. Both ranges contain the middle slice.

    Attributes:
        positions: The slices whose input, mean and standard deviation are in the page.
        detail_positions: Those of `positions` that also have all other maps, and samples.
        max_sample_count: For each of `detail_positions`.
    """

    positions: range
    detail_positions: range
    max_sample_count: int


def select_contents(slice_count: int, shape: tuple[int, ...]) -> Selection:
    pixel_count, middle = math.prod(shape), slice_count // 2
    positions = _subsample(range(slice_count), middle, _MAX_PIXELS // pixel_count)
    detail_positions = _subsample(positions, middle, _MAX_DETAIL_PIXELS // pixel_count)
    sample_count = _MAX_SAMPLE_PIXELS // (pixel_count * len(detail_positions))
    return Selection(positions, detail_positions, min(max(sample_count, 1), _MAX_SAMPLES))


def count_stored_samples(position: int, slice_count: int, shape: tuple[int, ...]) -> int:
    """Returns how many samples of the slice at `position` the page and a figure can show."""
    selection = select_contents(slice_count, shape)
    page_count = selection.max_sample_count if position in selection.detail_positions else 0
    return max(page_count, FIGURE_SAMPLE_COUNT)


def _subsample(positions: range, anchor: int, max_count: int) -> range:
    step = math.ceil(len(positions) / max(max_count, 1))
    return positions[positions.index(anchor) % step :: step]
