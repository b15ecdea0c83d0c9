"""Builds the arguments of `ctsde.reconstruct` from a sinogram in any convention."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..errors import require
from .base import LinearOperator
from .builders import build_noise, build_operator
from .conventions import convert_data
from .noise import Noise
from .registry import DEFAULT_CONVENTION


class ConvertedSinogram(NamedTuple):
    """The positional arguments of `ctsde.reconstruct`."""

    data: np.ndarray
    operator: LinearOperator
    noise: Noise


def convert_sinogram(
    sinogram: ArrayLike,
    *,
    shape: Sequence[int],
    pixel_mm: float,
    angles_deg: ArrayLike,
    convention: str = DEFAULT_CONVENTION,
    photons: float | None = None,
    sinogram_std: float | None = None,
    sinogram_scale: float | None = None,
    detector_mm: float | None = None,
    offset_mm: float | None = None,
    source_mm: float | None = None,
    center_mm: tuple[float, float] | None = None,
    water_per_mm: float | None = None,
) -> ConvertedSinogram:
    """Returns line integrals of shape (..., views, detectors), their operator and their noise.

    Each keyword has the meaning and the default of the same key in `config.measurement`.

    Args:
        sinogram: One slice's sinogram as the projector returned it, or a stack with slices first.
        shape: The image's rows and columns.
        pixel_mm: The image's pixel size.
        angles_deg: One angle for each view.
        convention: `ctsde`, `skimage` or `astra`.
        photons: The incident photons per ray, for Poisson noise.
        sinogram_std: Instead, the standard deviation of Gaussian noise in the units of `sinogram`.
        sinogram_scale: The factor from `sinogram` to -ln(transmission). By default 1 for `ctsde`,
            and otherwise `pixel_mm`, which is right for a projection of attenuation per mm.
        detector_mm: The detector pitch at the centre of rotation. By default `pixel_mm`.
        offset_mm: The position of the detector's middle, added to the convention's.
        source_mm: From the source to the centre of rotation. By default, a parallel beam.
        center_mm: The (x, y) of the centre of rotation, added to the convention's.
        water_per_mm: The attenuation of 0 HU. By default 0.02.

    Raises:
        UserError: If an argument is invalid, or the sinogram's shape contradicts the others.
    """
    require(
        np.shape(shape) == (2,) and min(shape) > 0,
        f"shape is {shape}, but must be the image's (rows, columns).",
    )
    arguments = {
        "operator": "radon",
        "shape": shape,
        "pixel_mm": pixel_mm,
        "angles_deg": np.asarray(angles_deg, float),
        "convention": convention,
        "photons": photons,
        "sinogram_std": sinogram_std,
        "sinogram_scale": sinogram_scale,
        "detector_mm": detector_mm,
        "offset_mm": offset_mm,
        "source_mm": source_mm,
        "center_mm": center_mm,
        "water_per_mm": water_per_mm,
    }
    fields = {name: value for name, value in arguments.items() if value is not None}
    fields, data = convert_data(fields, np.asarray(sinogram))
    return ConvertedSinogram(data, build_operator(fields), build_noise(fields))
