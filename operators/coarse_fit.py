"""Fits a coarse, non-negative image to a sinogram, at a cost that hardly grows with its size.

Each view is averaged under Gaussian windows along the detector. Those averages depend smoothly on
where the attenuation lies, so point masses on a coarse grid reproduce them for any image. It is
NumPy and SciPy throughout, which need no compilation.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse

from .base import Shape

_MAX_GRID_SIZE = 48
_MAX_VIEW_COUNT = 32
_ITERATION_COUNT = 70
_WINDOW_STD = 0.8  # In units of the distance between windows.
_WINDOW_RADIUS = 2  # Likewise.


class CoarseFit(NamedTuple):
    """The result for a stack of sinograms.

    Attributes:
        images: Of shape (slices, rows, columns) on the coarse grid, in data units per pixel length.
        relative_residual: The norm of the residual over that of the window averages.
    """

    images: np.ndarray
    relative_residual: float


class CoarseProjector:
    """Maps a coarse image to the window averages of some views of the projector `pencils`."""

    def __init__(self, pencils: np.ndarray, shape: Shape, detector_count: int) -> None:
        self.view_indices = _select_views(pencils)
        pencils = pencils[self.view_indices]
        self.grid_step = max(max(shape) / _MAX_GRID_SIZE, 1.0)
        axes = [_center_indices(math.ceil(n / self.grid_step) + 1) * self.grid_step for n in shape]
        self.grid_shape = tuple(map(len, axes))
        row, column = (grid.ravel() for grid in np.meshgrid(*axes, indexing="ij"))
        nodes = np.stack([column, row, np.ones_like(row)])

        # For each view and node: the detector position of its ray, and the integral of its
        # projection over the detector, which is 1 / pitch for a parallel beam.
        distance, change = (pencils @ nodes).swapaxes(0, 1)
        position = -distance / change
        a, b = (pencils[:, 0, i, None] + pencils[:, 1, i, None] * position for i in (0, 1))
        magnification = np.hypot(a, b) / np.abs(change)

        spacing = max(self.grid_step * float(np.median(magnification)), 1.0)
        # No window reaches past the detector's ends, so truncated views are modelled exactly.
        self.window_count = max(int(detector_count / spacing) - 2 * _WINDOW_RADIUS, 0)
        offsets = _center_indices(detector_count)[:, None] / spacing
        self.windows = _evaluate_window(offsets - _center_indices(self.window_count)) / spacing

        window_position = position / spacing + (self.window_count - 1) / 2
        taps = np.arange(-_WINDOW_RADIUS, _WINDOW_RADIUS + 1)[:, None, None]
        window_index = np.rint(window_position).astype(int) + taps
        weights = _evaluate_window(window_index - window_position) * magnification
        is_valid = (window_index >= 0) & (window_index < self.window_count)
        _, view_index, node_index = np.nonzero(is_valid)
        indices = (view_index * self.window_count + window_index[is_valid], node_index)
        self.matrix = sparse.csr_array(
            (weights[is_valid] * self.grid_step**2 / spacing, np.array(indices, np.int32)),
            shape=(len(pencils) * self.window_count, len(row)),
        )

    def average_windows(self, sinograms: np.ndarray) -> np.ndarray:
        """Maps (slices, views, detectors) to (the matrix's rows, slices)."""
        return (sinograms[:, self.view_indices] @ self.windows).reshape(len(sinograms), -1).T

    def fit_images(self, sinograms: np.ndarray) -> CoarseFit:
        """Solves non-negative least squares by accelerated projected gradient descent."""
        matrix, transpose = self.matrix, self.matrix.T
        averages = self.average_windows(sinograms)
        # The row sums of AᵀA majorise it, because A has no negative entry.
        curvature = transpose @ (matrix @ np.ones((matrix.shape[1], 1)))
        step_size = 1 / np.maximum(curvature, 1e-12)
        images = extrapolated = np.zeros((matrix.shape[1], len(sinograms)))
        for iteration in range(_ITERATION_COUNT):
            gradient = transpose @ (matrix @ extrapolated - averages)
            previous, images = images, np.maximum(extrapolated - step_size * gradient, 0)
            extrapolated = images + iteration / (iteration + 3) * (images - previous)
        residual = np.linalg.norm(matrix @ images - averages) / (np.linalg.norm(averages) or 1)
        stack = images.T.reshape(-1, *self.grid_shape)
        return CoarseFit(ndimage.gaussian_filter(stack, _WINDOW_STD, axes=(1, 2)), float(residual))


def get_view_angles(pencils: np.ndarray) -> np.ndarray:
    """Returns the angle in radians of each view's central ray, in (-π, π]."""
    return np.arctan2(-pencils[:, 0, 1], pencils[:, 0, 0])


def _select_views(pencils: np.ndarray) -> np.ndarray:
    """Returns the indices of at most `_MAX_VIEW_COUNT` views, evenly spaced in order of angle."""
    order = np.argsort(get_view_angles(pencils))
    count = min(len(order), _MAX_VIEW_COUNT)
    return order[np.arange(count) * len(order) // count]


def _center_indices(count: int) -> np.ndarray:
    return np.arange(count) - (count - 1) / 2


def _evaluate_window(offset: np.ndarray) -> np.ndarray:
    density = np.exp(-0.5 * (offset / _WINDOW_STD) ** 2) / (_WINDOW_STD * math.sqrt(2 * math.pi))
    return np.where(np.abs(offset) <= _WINDOW_RADIUS + 0.5, density, 0)
