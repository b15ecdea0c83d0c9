"""Where voxels are, and how a file's axes map to axial slices in the radiological view.

Positions are DICOM's: millimetres towards the patient's left, posterior and head (LPS).
"""

from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from ..errors import UserError
from .checks import check_size

POSITION_TOLERANCE_MM = 0.02
"""Positions closer than this are one: headers often round them to 0.01 mm."""


@dataclass(frozen=True)
class Layout:
    """For each of (slices, rows, columns): the file's axis, and whether it runs backwards."""

    axes: tuple[int, ...]
    flipped: tuple[int, ...]
    ndim: int

    def to_view(self, stored: np.ndarray) -> np.ndarray:
        cube = stored.reshape((*stored.shape, 1)[:3])
        return np.flip(cube.transpose(self.axes), self.flipped)

    def to_stored(self, view: np.ndarray) -> np.ndarray:
        cube = np.flip(view, self.flipped).transpose(np.argsort(self.axes).tolist())
        return cube.reshape((*cube.shape, 1, 1, 1, 1)[: self.ndim])


class NiftiSpace(NamedTuple):
    """The coordinate systems of a NIfTI input, which its maps inherit."""

    header: Any
    """A NIfTI-1 header with only the input's shape, qform, sform, codes and units."""
    affine: np.ndarray
    """From that input's indices to LPS."""


@dataclass(frozen=True, eq=False)
class VoxelGrid:
    """Every slice has its own position, so gaps and gantry tilt need no special case."""

    origins: np.ndarray
    """(slices, 3): the centre of each slice's top left voxel in the view."""
    steps: np.ndarray
    """(3, 3): the move to the next slice (nominal), row and column of the view."""
    matrix: tuple[int, int]
    """The rows and columns of the view."""
    layout: Layout
    whole: "VoxelGrid | None" = None
    """For a slab, the scan in which it begins at slice `start`."""
    start: int = 0
    has_known_spacing: bool = True
    """False if the pixel spacing is a placeholder of 1 mm."""
    nifti_space: NiftiSpace | None = None

    @classmethod
    def from_affine(cls, affine: np.ndarray, shape: tuple[int, ...]) -> VoxelGrid:
        """`affine` takes the indices of a stored array of this `shape` to LPS. Checks the size."""
        layout = _find_layout(affine, len(shape))
        sizes = tuple(int((*shape, 1)[axis]) for axis in layout.axes)
        check_size(sizes)
        steps, origin = affine[:3, :3].T[list(layout.axes)], affine[:3, 3]
        for axis in layout.flipped:
            origin = origin + (sizes[axis] - 1) * steps[axis]
            steps[axis] *= -1
        return cls(
            origin + np.arange(sizes[0])[:, None] * steps[0], steps, (sizes[1], sizes[2]), layout
        )

    @classmethod
    def of_array(
        cls, shape: tuple[int, ...], spacing_mm: tuple[float, float] | None = None
    ) -> VoxelGrid:
        """For an array that is already in the view, with slices 1 mm apart."""
        moves = np.diag([*(spacing_mm or (1.0, 1.0))[::-1], 1.0, 1.0])
        affine = moves[:, [1, 0, 2, 3] if len(shape) == 2 else [2, 1, 0, 3]]
        return replace(cls.from_affine(affine, shape), has_known_spacing=spacing_mm is not None)

    def replace_spacing(self, spacing_mm: tuple[float, float]) -> VoxelGrid:
        """Returns this whole scan's grid with the given (row, column) spacing."""
        scale = np.array(spacing_mm) / np.linalg.norm(self.steps[1:], axis=1)
        steps = self.steps * np.array([1, *scale])[:, None]
        scaled = replace(self, steps=steps, has_known_spacing=True)
        if self.nifti_space is None:
            return scaled
        return replace(scaled, nifti_space=self.nifti_space._replace(affine=scaled.affine()))

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.origins), *self.matrix

    @property
    def slice_step(self) -> np.ndarray:
        """The even step that leads from the first slice to the last."""
        gaps = len(self.origins) - 1
        return (self.origins[-1] - self.origins[0]) / gaps if gaps else self.steps[0]

    @property
    def has_unit_steps(self) -> bool:
        """Whether the voxels are 1 mm cubes, as those of an array without metadata are."""
        return bool(np.allclose(np.linalg.norm(self.steps, axis=1), 1))

    @property
    def evenly_spaced(self) -> bool:
        even = np.linspace(self.origins[0], self.origins[-1], len(self.origins))
        return bool(np.abs(even - self.origins).max() <= POSITION_TOLERANCE_MM)

    def affine(self) -> np.ndarray:
        """From stored indices to LPS. With gaps, it is exact for the first and last slices."""
        steps, origin = np.array([self.slice_step, *self.steps[1:]]), self.origins[0]
        for axis in self.layout.flipped:
            origin = origin + (self.shape[axis] - 1) * steps[axis]
            steps[axis] *= -1
        affine = np.eye(4)
        affine[:3, list(self.layout.axes)], affine[:3, 3] = steps.T, origin
        return affine

    def select(self, slab: slice) -> VoxelGrid:
        start = self.start + slab.start
        return replace(self, origins=self.origins[slab], whole=self.whole or self, start=start)

    def matches(self, other: VoxelGrid) -> bool:
        """Whether the shapes are equal and the corners agree to a quarter of a pixel."""
        tolerance = np.linalg.norm(self.steps[1:], axis=1).min() / 4
        apart = np.abs(self._list_corners() - other._list_corners()).max()
        return self.shape == other.shape and bool(apart <= tolerance)

    def _list_corners(self) -> np.ndarray:
        edges = self.steps[1:] * (np.array(self.matrix)[:, None] - 1)
        return np.vstack([self.origins[[0, -1]], self.origins[0] + edges])


def _find_layout(affine: np.ndarray, ndim: int) -> Layout:
    """Matches the stored axes to the nearest axes of the body."""
    steps = affine[:3, :3].T
    lengths = np.linalg.norm(steps, axis=1, keepdims=True)
    if not np.isfinite(affine).all() or abs(np.linalg.det(steps)) <= 1e-3 * lengths.prod():
        raise UserError(
            "The header's voxel sizes or directions are zero, parallel or not numbers, "
            "so axial slices cannot be found. Export the scan again."
        )
    cosines = (steps / lengths)[:, ::-1]
    axes = max(permutations(range(3)), key=lambda order: np.abs(cosines[list(order)]).trace())
    return Layout(axes, tuple(i for i in range(3) if cosines[axes[i], i] < 0), ndim)
