"""Detecting a 3-D array whose slices are not on the first axis."""

import numpy as np

from ..errors import UserError

_AXIS_ORDERS = {2: "(rows, columns, slices)", 1: "(rows, slices, columns)"}
_MAX_SAMPLED_PLANES = 64
_MIN_IMAGE_SIZE = 32
_MAX_ASPECT_RATIO = 4
_MAX_IN_PLANE_RATIO = 1.5  # Of the mean absolute differences along two axes of one slice.
_MIN_THROUGH_PLANE_RATIO = 2.5


def check_axis_order(array: np.ndarray) -> None:
    """Refuses `array` if its values or else its shape put the slices on axis 1 or 2."""
    shape = array.shape[:3]
    if len(shape) < 3 or shape[0] < 2 or shape[1] == shape[2] != shape[0] or not array.size:
        return
    axis = _infer_axis_from_values(array.reshape(shape))
    if axis is None:
        axis = _infer_axis_from_shape(shape)
    if axis:
        raise UserError(
            f"The array of shape {array.shape} looks like {_AXIS_ORDERS[axis]}, but an array must "
            f"be (slices, rows, columns). Transpose it with numpy.moveaxis(array, {axis}, 0), "
            "or give NIfTI, which records its axes."
        )


def _infer_axis_from_shape(shape: tuple[int, ...]) -> int:
    for axis in _AXIS_ORDERS:
        rows, columns = shape[0], shape[3 - axis]
        is_square = _MIN_IMAGE_SIZE <= rows == columns != shape[axis]
        if is_square or shape[axis] * _MAX_ASPECT_RATIO <= min(rows, columns):
            return axis
    return 0


def _infer_axis_from_values(array: np.ndarray) -> int | None:
    """Neighboring voxels differ alike along the two in-plane axes, and otherwise across slices."""
    if len(array) < _MIN_IMAGE_SIZE or min(array.shape) < 2:
        return None
    if not array.min() < 0:  # Label maps have no texture.
        return None
    differences = np.array([_compute_mean_difference(array, axis) for axis in range(3)])
    for axis, through_plane in enumerate(differences):
        low, high = np.sort(np.delete(differences, axis))
        is_distinct = (
            not low / _MIN_THROUGH_PLANE_RATIO <= through_plane <= (high * _MIN_THROUGH_PLANE_RATIO)
        )
        is_plausible = axis == 0 or array.shape[3 - axis] >= _MIN_IMAGE_SIZE
        if is_distinct and is_plausible and high < _MAX_IN_PLANE_RATIO * low:
            return axis
    return None


def _compute_mean_difference(array: np.ndarray, axis: int) -> float:
    """Returns the mean absolute difference of neighbors along `axis`, in a subsample."""
    strides = [-(-size // _MAX_SAMPLED_PLANES) for size in array.shape]
    strides[axis] = 1
    lines = array[tuple(slice(None, None, stride) for stride in strides)].astype(np.float32)
    with np.errstate(invalid="ignore", over="ignore"):  # Non-finite values are refused later.
        return float(np.abs(np.diff(lines, axis=axis)).mean())
