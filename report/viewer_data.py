"""The maps and the metadata that the page's scripts read."""

from collections.abc import Iterator
from dataclasses import asdict
from operator import itemgetter
from typing import Any

import matplotlib
import numpy as np

from ..correlated_noise import FREQUENCIES
from ..parallel import map_in_threads
from ..region_noise import INTERVAL_HALF_WIDTH
from .capacity import select_contents
from .contents import Report
from .packing import MISSING, STEPS_PER_UNIT, PackedMap, pack_maps
from .panels import (
    COLOUR_MAPS,
    Panel,
    compute_colour_limits,
    list_map_panels,
    list_sample_panels,
)
from .window import MIN_WIDTH_HU, PRESETS

_CORE_KEYS = ("input", "mean", "std", "labels", "noise_level")

type _Limits = dict[str, tuple[float, float]]


class ViewerData:
    """Streams a report's maps, with a few slices in memory at a time."""

    def __init__(self, report: Report) -> None:
        self._report = report
        maps = report.slices[len(report.slices) // 2]
        self.shape, self.has_labels = maps["mean"].shape, "labels" in maps
        self.selection = select_contents(len(report.slices), self.shape)
        self.sample_count = len(list_sample_panels(maps, self.selection.max_sample_count))
        self._map_panels = list_map_panels(maps)
        self.panels = list(self._map_panels)
        if self.sample_count:
            self.panels.insert(3, Panel("sample", "Sample"))
        self._limits: _Limits = {}

    def pack_slices(self) -> Iterator[list[PackedMap]]:
        """Yields each slice's maps, and widens the colour limits, which all slices share."""
        for packed_maps, limits in map_in_threads(self._pack_slice, self.selection.positions):
            for key, pair in limits.items():
                self._limits[key] = max(self._limits.get(key, pair), pair, key=itemgetter(1))
            yield packed_maps

    def _pack_slice(self, position: int) -> tuple[list[PackedMap], _Limits]:
        """Returns the maps that the page holds for a slice, and their colour limits."""
        maps, padding = self._report.slices[position], self._report.padding
        keys, limits = [key for key in _CORE_KEYS if key in maps], {}
        if position in self.selection.detail_positions:
            for panel in self._map_panels + list_sample_panels(maps, self.sample_count):
                if panel.operands is None:
                    keys.append(panel.key)
                if panel.scale != "image":
                    values = panel.compute_values(maps)
                    limits[panel.key] = compute_colour_limits(panel.scale, values)
        selected = {key: maps[key] for key in keys}
        if padding is not None and padding[position].any():
            selected["padding"] = padding[position]
        return pack_maps(selected), limits

    def build_metadata(self) -> dict[str, Any]:
        """Returns `scan` of templates/scan.js. `pack_slices` must have been exhausted."""
        report = self._report
        return {
            "shape": self.shape,
            "aspect": float(report.aspect),
            "columnMm": report.column_mm,
            "isOriented": report.is_oriented,
            "slices": [self._describe_slice(position) for position in self.selection.positions],
            "firstSlice": self.selection.positions.index(len(report.slices) // 2),
            "panels": [asdict(p) | {"limits": self._limits.get(p.key)} for p in self.panels],
            "sampleCount": self.sample_count,
            "labelNames": {str(label): name for label, name in report.label_names.items()},
            "colours": {
                scale: matplotlib.colormaps[name](np.arange(256), bytes=True).ravel().tolist()
                for scale, name in COLOUR_MAPS.items()
            },
            "window": report.window._asdict(),
            "presets": {name: window._asdict() for name, window in PRESETS.items()},
            "minWidth": MIN_WIDTH_HU,
            "missing": MISSING,
            "stepsPerUnit": STEPS_PER_UNIT,
            "frequencies": FREQUENCIES.tolist(),
            "intervalHalfWidth": INTERVAL_HALF_WIDTH,
        }

    def _describe_slice(self, position: int) -> dict[str, Any]:
        report = self._report
        number, positions_mm = int(report.slice_numbers[position]), report.slice_positions_mm
        return {
            "number": number,
            "positionMm": float(positions_mm[position]) if len(positions_mm) else number,
            "hasDetail": position in self.selection.detail_positions,
            "noise": dict(report.input_noise[position]) if report.input_noise else None,
        }
