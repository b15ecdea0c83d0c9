"""Grids of images, rendered in the soft-tissue window."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from ..storage.atomic import atomic_write
from ..units import WINDOW_HU


def build_grid(rows: Iterable[Iterable[np.ndarray]]) -> np.ndarray:
    """Returns an 8-bit RGB grid of images in HU. Of two channels, the first is shown in grey."""
    hu = np.atleast_3d(np.vstack([np.hstack(list(row)) for row in rows]))
    colours = hu[..., :3] if hu.shape[2] >= 3 else hu[..., [0, 0, 0]]
    return np.rint(np.interp(colours, WINDOW_HU, (0, 255))).astype(np.uint8)


def save_grid(path: Path, grid: np.ndarray) -> None:
    with atomic_write(path) as temporary_path:
        Image.fromarray(grid).save(temporary_path)
