"""Which maps are shown, in what order, under what name and on what colour scale."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

Maps = Mapping[str, np.ndarray]
"""One slice's results by name: 2-D arrays of one shape, in HU, in the radiological view."""

COLOUR_MAPS = {"image": "gray", "std": "magma", "difference": "RdBu_r"}
"""Matplotlib's name for the colours of each scale."""


@dataclass(frozen=True)
class Panel:
    """A panel with `operands` shows the first of these maps minus the second."""

    key: str
    name: str
    scale: str = "image"
    operands: tuple[str, str] | None = None

    def compute_values(self, maps: Maps) -> np.ndarray:
        if self.operands is None:
            return np.asarray(maps[self.key])
        first, second = self.operands
        return np.subtract(maps[first], maps[second], dtype=np.float32)


def list_map_panels(maps: Maps) -> list[Panel]:
    """Returns the panels of the estimate and its truth, then those of the intervals."""
    panels = [
        Panel("input", "Input"),
        Panel("mean", "Posterior mean"),
        Panel("std", "Standard deviation", "std"),
        Panel("truth", "Truth"),
        Panel("error", "Error (mean − truth)", "difference", ("mean", "truth")),
        Panel("noise", "Estimated noise level", "std"),
        Panel("removed", "Removed (input − mean)", "difference", ("input", "mean")),
        *(Panel(key, f"{100 * p:g}% quantile") for p, key in _sort_keys(maps, "quantile_")),
        Panel("lower", "Calibrated lower bound"),
        Panel("upper", "Calibrated upper bound"),
        Panel("band_lower", "Band of samples, lower"),
        Panel("band_upper", "Band of samples, upper"),
    ]
    keys = {*maps, "error"} if "truth" in maps else set(maps)
    return [panel for panel in panels if panel.key in keys]


def list_sample_panels(maps: Maps, max_count: int) -> list[Panel]:
    samples = _sort_keys(maps, "sample_")[:max_count]
    return [Panel(key, f"Sample {index + 1:g}") for index, key in samples]


def _sort_keys(maps: Maps, prefix: str) -> list[tuple[float, str]]:
    """Returns the keys with `prefix`, each after the number that follows the prefix."""
    return sorted((float(key.removeprefix(prefix)), key) for key in maps if key.startswith(prefix))


def compute_colour_limits(scale: str, values: np.ndarray) -> tuple[float, float]:
    """Returns the HU at both ends of the colour bar of a map that takes no window."""
    magnitudes = np.abs(values[np.isfinite(values)])
    high = _round_up(float(np.quantile(magnitudes, 0.995)) if magnitudes.size else 0.0)
    return (-high if scale == "difference" else 0.0, high)


def _round_up(hu: float) -> float:
    """Returns the next round number, and at least 1 HU so that a constant map has a scale."""
    decade = 10.0 ** np.floor(np.log10(max(hu, 1.0)))
    return float(next(m * decade for m in (1, 1.5, 2, 3, 4, 5, 6, 8, 10) if m * decade >= hu))
