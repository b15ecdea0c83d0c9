"""A CT scan in memory: HU in one standard view, and what is needed to write results back."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import UserError
from ..parallel import map_in_threads
from ..units import AIR_HU
from .array_axes import check_axis_order
from .checks import check_dimensions, check_hounsfield
from .geometry import VoxelGrid
from .padding import find_padding

_SPACING_TOLERANCE = 0.01


@dataclass(frozen=True, eq=False)
class StoredImage:
    """A file's numbers in the standard view, before scaling and checking."""

    view: np.ndarray
    geometry: VoxelGrid
    slope: float = 1.0
    intercept: float = 0.0

    def slices(self, slab: slice = slice(None)) -> Iterator[np.ndarray]:
        return (image.astype(float) * self.slope + self.intercept for image in self.view[slab])


@dataclass(frozen=True, eq=False)
class Volume:
    """Axial slices from the feet up, each with anterior on top and the patient's left at right."""

    hu: np.ndarray
    """float32 (slices, rows, columns), neither floored nor clipped."""
    padding: np.ndarray
    """True outside the field of view, where `hu` has been set to `AIR_HU`."""
    geometry: VoxelGrid
    dicom_frames: tuple[Any, ...] = field(default=(), repr=False)
    """Each slice's `Frame`, if the scan came from DICOM. These hold the patient's header."""

    @classmethod
    def from_array(cls, hu: ArrayLike, spacing_mm: tuple[float, float] | None = None) -> Volume:
        """Copies HU shaped (rows, columns) or (slices, rows, columns); slices are 1 mm apart.

        `spacing_mm` is the distance between rows and between columns. Without it, 1 mm is used.
        """
        array = np.asarray(hu)
        check_dimensions(array.shape, array.dtype)
        spacing_mm = None if spacing_mm is None else _validate_spacing(spacing_mm)
        geometry = VoxelGrid.of_array(array.shape, spacing_mm)
        check_axis_order(array)
        view = geometry.layout.to_view(array)
        return cls.from_slices(((image, None) for image in view), geometry)

    @classmethod
    def from_slices(
        cls, slices: Iterable[tuple[np.ndarray, np.ndarray | None]], geometry: VoxelGrid
    ) -> Volume:
        """Gathers and checks pairs of HU and the voxels that a header calls padding."""
        hu, padding = np.empty(geometry.shape, np.float32), np.empty(geometry.shape, bool)

        def store_slice(item: tuple[int, tuple[np.ndarray, np.ndarray | None]]) -> None:
            index, (image, tagged) = item
            with np.errstate(over="ignore"):  # The infinity is refused below.
                hu[index] = image
            padding[index] = find_padding(hu[index], tagged)
            np.copyto(hu[index], AIR_HU, where=padding[index])

        list(map_in_threads(store_slice, enumerate(slices)))
        check_hounsfield(hu, padding)
        return cls(hu, padding, geometry)

    @property
    def spacing_mm(self) -> tuple[float, float]:
        """The distance between rows, and between columns."""
        row, column = np.linalg.norm(self.geometry.steps[1:], axis=1)
        return round(float(row), 6), round(float(column), 6)

    @property
    def has_known_spacing(self) -> bool:
        """False if neither the file nor the user stated a spacing, and `spacing_mm` is (1, 1)."""
        return self.geometry.has_known_spacing

    def apply_pixel_size(self, pixel_mm: float | None) -> Volume:
        """Returns this whole scan with `measurement.pixel_mm`, which must agree with its file."""
        if pixel_mm is None:
            return self
        return self.apply_spacing((pixel_mm, pixel_mm), "measurement.pixel_mm")

    def apply_spacing(self, spacing_mm: Any, option_name: str) -> Volume:
        """Returns this whole scan with the spacing of an option, which must agree with its file."""
        spacing_mm = _validate_spacing(spacing_mm)
        if not self.has_known_spacing:
            return replace(self, geometry=self.geometry.replace_spacing(spacing_mm))
        if not np.allclose(self.spacing_mm, spacing_mm, rtol=_SPACING_TOLERANCE):
            given = " x ".join(f"{size:g}" for size in dict.fromkeys(spacing_mm))
            row_mm, column_mm = self.spacing_mm
            raise UserError(
                f"{option_name} is {given}, but the scan's pixel spacing is {row_mm:g} x "
                f"{column_mm:g} mm. Omit the option, or correct the scan's header."
            )
        return self

    @property
    def slice_positions_mm(self) -> np.ndarray:
        """(slices, 3): the true LPS position of `hu[k, 0, 0]` for each slice k."""
        return self.geometry.origins

    @property
    def evenly_spaced(self) -> bool:
        """Whether one NIfTI affine puts every slice where it is. Tilt alone does not prevent it."""
        return self.geometry.evenly_spaced

    @property
    def is_dicom(self) -> bool:
        return bool(self.dicom_frames)

    def select(self, start: int | None, stop: int | None) -> Volume:
        """Slices `start` to `stop - 1`, in their true positions. It shares this volume's memory."""
        count = len(self.hu)
        start, stop = start or 0, count if stop is None else stop
        if not 0 <= start < stop <= count:
            raise UserError(
                f"Slices {start}:{stop} were asked for, but the scan has {count}. "
                f"Choose a range within 0:{count}."
            )
        slab = slice(start, stop)
        return replace(
            self,
            hu=self.hu[slab],
            padding=self.padding[slab],
            geometry=self.geometry.select(slab),
            dicom_frames=self.dicom_frames[slab],
        )

    def as_stored(self, values: np.ndarray) -> np.ndarray:
        """Views `values`, shaped like `hu`, in the axis order and orientation of the input."""
        if values.shape != self.hu.shape:
            raise ValueError(f"Values shaped {values.shape} do not fit a scan of {self.hu.shape}.")
        return self.geometry.layout.to_stored(values)


def _validate_spacing(spacing_mm: Any) -> tuple[float, float]:
    sizes = np.asarray(spacing_mm)
    is_numeric_pair = sizes.shape == (2,) and sizes.dtype.kind in "iuf"
    if not (is_numeric_pair and all(0 < size < np.inf for size in sizes)):
        raise UserError(f"spacing_mm is {spacing_mm}; give two positive sizes in mm.")
    return float(sizes[0]), float(sizes[1])
