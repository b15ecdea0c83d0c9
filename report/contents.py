"""What a report shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .panels import Maps
from .table import Table
from .window import DEFAULT_WINDOW, Window


@dataclass(frozen=True)
class Report:
    """The input of `page.write_page`. Every string is plain text.

    Attributes:
        slices: From the feet up, all of one shape. They are read one at a time.
        aspect: Row spacing over column spacing.
        coverage: (nominal, measured) fractions.
        targets: The ideal values of some `figures`, under the same keys.
        sample_count: The number of samples that were drawn for each slice, if it is known.
        input_noise: For each slice, the `std_hu` and `amplitude` of `region_noise.InputNoise`.
            An amplitude other than None needs the slice's map "noise_level".
        padding: A mask of shape (slices, rows, columns). Regions exclude its pixels.
        column_mm: The column spacing. Without it, the page has no scale bar.
        slice_positions_mm: Increasing, along the slices' normal. The default is `slice_numbers`.
        is_oriented: Whether the images are known to be in the radiological view.
    """

    title: str
    slices: Sequence[Maps]
    slice_numbers: Sequence[int]
    aspect: float
    settings: Mapping[str, str]
    figures: Mapping[str, str]
    coverage: Sequence[tuple[float, float]] = ()
    guarantees: Sequence[str] = ()
    cautions: Sequence[str] = ()
    label_names: Mapping[int, str] = field(default_factory=dict)
    tables: Sequence[Table] = ()
    targets: Mapping[str, str] = field(default_factory=dict)
    window: Window = DEFAULT_WINDOW
    sample_count: int | None = None
    input_noise: Sequence[Mapping[str, Any]] = ()
    padding: np.ndarray | None = None
    column_mm: float | None = None
    slice_positions_mm: Sequence[float] = ()
    is_oriented: bool = False
