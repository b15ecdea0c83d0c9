"""Hounsfield units (HU), and the one place where they turn into the model's units."""

from dataclasses import dataclass
from typing import Any

AIR_HU = -1024.0
"""What padding outside the field of view is set to: the lowest value that scanners store."""

MAX_HU = 3071.0
"""The top of the 12-bit scale. Only metal exceeds it, on a scanner's extended scale."""

BODY_HU = -500.0
"""The level that parts tissue from air."""

WINDOW_HU = (-160.0, 240.0)
"""The soft-tissue window."""


@dataclass(frozen=True)
class IntensityMap:
    """x = (HU - offset_hu) / scale_hu. It never clips: noise and projections are linear in HU."""

    offset_hu: float = WINDOW_HU[0]
    scale_hu: float = WINDOW_HU[1] - WINDOW_HU[0]

    @property
    def value_range(self) -> tuple[float, float]:
        """The HU that a network is given, in model units.

        It reaches below air, because a sampler's intermediate states do, and the prior must see
        them to pull them back.
        """
        return self.to_model(2 * AIR_HU), self.to_model(MAX_HU)

    def to_model(self, hu: Any) -> Any:
        return (hu - self.offset_hu) / self.scale_hu

    def to_hu(self, x: Any) -> Any:
        return x * self.scale_hu + self.offset_hu

    def normalize_std(self, hu: Any) -> Any:
        """Converts a difference or a standard deviation, which takes no offset."""
        return hu / self.scale_hu

    def denormalize_std(self, sigma: Any) -> Any:
        return sigma * self.scale_hu
