"""Where a scanner's rays go, in millimetres and degrees."""

import math
from dataclasses import dataclass

import numpy as np

from ..errors import require
from .base import Shape

MAX_RAYS = 2**24
_TAPER_DEG = 30.0


@dataclass(frozen=True)
class Geometry:
    """A parallel beam, or with `source_mm` a fan beam onto a flat detector.

    x points right and y up, from the image's centre. At angle θ the detector's index grows along
    (cos θ, sin θ), and rays travel along (-sin θ, cos θ). The detector's pitch and offset are
    those at the centre of rotation: divide a fan beam's own by its magnification.
    """

    shape: Shape
    pixel_mm: float
    angles_deg: tuple[float, ...]
    detectors: int | None = None
    """By default, enough to see the image's corners."""
    detector_mm: float | None = None
    """By default, one pixel."""
    offset_mm: float = 0.0
    """The position of the detector's middle, from the projection of the centre of rotation."""
    source_mm: float = math.inf
    """From the source to the centre of rotation."""
    center_mm: tuple[float, float] = (0.0, 0.0)
    """The (x, y) of the centre of rotation."""

    def __post_init__(self) -> None:
        _check_angles(np.asarray(self.angles_deg, float))
        for name, size in (("pixel", self.pixel_mm), ("detector pitch", self.pitch_mm)):
            require(0 < size < math.inf, f"The {name} is {size} mm. Give a positive length.")
        require(math.isfinite(self.offset_mm), f"The offset is {self.offset_mm}. Give it in mm.")
        require(
            np.shape(self.center_mm) == (2,) and np.isfinite(self.center_mm).all(),
            f"center_mm is {self.center_mm}, but must be two finite numbers: x and y.",
        )
        require(
            self.pitch_mm >= self.pixel_mm / 8,
            f"The detector pitch is {self.pitch_mm} mm, under an eighth of the {self.pixel_mm} mm "
            "pixel. Check the unit, or bin the detector.",
        )
        require(
            self.source_mm >= 1.1 * self.radius_mm,
            f"The source is {self.source_mm} mm from the centre, but needs "
            f"{1.1 * self.radius_mm:.0f} mm or more to clear the image's corners. Check the unit.",
        )
        require(
            0 < len(self.angles_deg) * self.detector_count <= MAX_RAYS,
            f"There are {len(self.angles_deg)} views of {self.detector_count} detectors. "
            f"Give 1 to {MAX_RAYS} rays in all.",
        )

    @property
    def pitch_mm(self) -> float:
        return self.pixel_mm if self.detector_mm is None else self.detector_mm

    @property
    def radius_mm(self) -> float:
        """A bound on the distance from the centre of rotation to a corner of the image."""
        return math.hypot(*self.shape) * self.pixel_mm / 2 + math.hypot(*self.center_mm)

    @property
    def detector_count(self) -> int:
        shadow_mm = self.radius_mm / math.sqrt(1 - (self.radius_mm / self.source_mm) ** 2)
        covering = 2 * math.ceil(shadow_mm / self.pitch_mm)
        return covering if self.detectors is None else self.detectors

    def fan_angles(self) -> np.ndarray:
        """The angle in radians of each detector's ray to the ray through the centre."""
        cells = np.arange(self.detector_count) - (self.detector_count - 1) / 2
        return np.arctan((self.offset_mm + cells * self.pitch_mm) / self.source_mm)

    def pencils(self) -> np.ndarray:
        """The projector's rays: that to detector position t is lateral = t (1 + depth/source)."""
        theta = np.radians(self.angles_deg)
        cos, sin, zero = np.cos(theta), np.sin(theta), np.zeros_like(theta)
        inverse_distance = self.pixel_mm / self.source_mm
        lateral = np.stack([cos, -sin, zero], axis=-1)
        depth = (
            np.stack([-inverse_distance * sin, -inverse_distance * cos, zero + 1], axis=-1)
            / self.pixel_mm
        )
        pencils = np.stack([lateral - self.offset_mm * depth, -self.pitch_mm * depth], axis=1)
        x, y = np.divide(self.center_mm, self.pixel_mm)
        pencils[..., 2] -= pencils[..., :2] @ (x, -y)
        return pencils

    def taps(self) -> int:
        """A bound on the rays of one view that touch one pixel."""
        narrowest_mm = self.pitch_mm * (1 - self.radius_mm / self.source_mm)
        return math.ceil(2 * self.pixel_mm / narrowest_mm / np.cos(self.fan_angles()).min())

    def angular_weights(self) -> np.ndarray:
        """The radians that each ray stands for, shared between rays that measure the same line.

        On a fan beam's short scan the shares fade smoothly, as Parker's weights do.
        """
        is_fan = math.isfinite(self.source_mm)
        along, widths = _compute_arc_positions(
            np.asarray(self.angles_deg, float), 360.0 if is_fan else 180.0
        )
        weights = np.radians(widths)[:, None] * np.ones(self.detector_count)
        if not is_fan:
            return weights
        if np.isclose(widths.sum(), 360, rtol=1e-3):
            return weights / 2

        def compute_taper(position: np.ndarray) -> np.ndarray:
            from_end = np.minimum(position, widths.sum() - position)
            return np.sin(np.pi / 2 * np.clip(from_end / _TAPER_DEG, 0, 1)) ** 2

        own = compute_taper(along[:, None]) + 1e-12
        opposite = compute_taper((along[:, None] + 180 - 2 * np.degrees(self.fan_angles())) % 360)
        return weights * own / (own + opposite)


def even_angles(views: int, arc_deg: float = 180.0) -> tuple[float, ...]:
    """`views` angles from 0, evenly spread over the arc. A fan beam's full scan is 360°."""
    require(1 <= views <= 10_000, f"There are {views} views. Give 1 to 10000.")
    return tuple(np.linspace(0, arc_deg, views, endpoint=False).tolist())


def _compute_arc_positions(angles: np.ndarray, period: float) -> tuple[np.ndarray, np.ndarray]:
    """Each view's position along the scanned arc, and its share of the arc.

    The widest gap between views counts as unscanned, but for the width of the next widest.
    """
    order = np.argsort(angles % period)
    gaps = np.diff(angles[order] % period, append=angles[order[0]] % period + period)
    widest = gaps.argmax()
    gaps[widest] = np.sort(gaps)[-2:][0] or period
    widths = np.empty_like(angles)
    widths[order] = (gaps + np.roll(gaps, 1)) / 2
    first = angles[order[(widest + 1) % len(angles)]]
    return (angles - first) % period + gaps[widest] / 2, widths


def _check_angles(angles: np.ndarray) -> None:
    require(
        angles.ndim == 1 and angles.size and np.isfinite(angles).all(),
        f"The angles have shape {angles.shape}. Give one finite angle in degrees for each view.",
    )
    require(
        angles.size == 1 or np.ptp(angles) > 2 * np.pi + 1e-3,
        f"The angles span only {np.ptp(angles):.3g}, so they look like radians. Give degrees.",
    )
