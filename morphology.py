"""Binary morphology and box filters, by shifts of whole arrays."""

from functools import reduce

import numpy as np


def open_mask(mask: np.ndarray, size: int) -> np.ndarray:
    """Returns `ndimage.grey_opening(mask, size)` for an odd `size`, several times faster."""
    return _dilate_mask(~_dilate_mask(~mask, size // 2), size // 2)


def compute_box_mean(image: np.ndarray, size: int) -> np.ndarray:
    """Returns `ndimage.uniform_filter(image, size)` for an odd `size`, several times faster."""
    rows, columns = image.shape
    padded = np.pad(image.astype(np.result_type(image, np.float32)), size // 2, "symmetric")
    column_sums = reduce(np.add, (padded[i : i + rows] for i in range(size)))
    # Dividing last keeps the sums of integer HU exact, and so their ties with a threshold.
    return reduce(np.add, (column_sums[:, i : i + columns] for i in range(size))) / size**2


def _dilate_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    dilated = mask.copy()
    for view in (dilated, dilated.T) * radius:
        view[1:] |= view[:-1]
        view[:-1] |= view[1:]
    return dilated
