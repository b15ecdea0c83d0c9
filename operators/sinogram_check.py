"""Refuses a sinogram that contradicts its geometry or its units, and names the likely cause.

The limits were chosen on slices of the training patients.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ..errors import UserError
from ..indexing import select_evenly_spaced_indices
from .base import Shape
from .coarse_fit import CoarseProjector, get_view_angles
from .noise import Noise
from .radon import Radon

_MAX_SLICE_COUNT = 3
_MAX_RELATIVE_RESIDUAL = 0.05
_NOISE_ALLOWANCE = 0.7
"""Of each ray's noise. It is not reduced by averaging, because photon starvation is a bias."""

# Attenuations are relative to water.
_TISSUE_QUANTILE = 0.75
_TISSUE_LEVEL_RANGE = (0.85, 1.2)
_UNRESOLVED_LEVEL_RANGE = (0.0, 5.0)
_SOFT_TISSUE_RANGE = (0.85, 1.1)
_MIN_SOFT_TISSUE_FRACTION = 0.25

# The conditions under which the coarse image resolves the tissue level.
_MIN_VIEW_COUNT = 8
_MAX_GAP_DEG = 65.0
_MAX_COMPLETE_GAP_DEG = 16.0
_MAX_TRUNCATION_RATIO = 0.1
_MIN_OBJECT_NODE_COUNT = 150
_MAX_AIR_RATIO = 0.04
_MAX_RAY_STD = 0.5

_OVERRIDE = "To reconstruct regardless, set measurement.check_data=false."


def check_sinograms(sinograms: Sequence[np.ndarray], operator: Radon, noise: Noise) -> None:
    """Raises UserError if a few evenly spaced slices cannot be scans of tissue by `operator`."""
    indices = select_evenly_spaced_indices(len(sinograms), min(len(sinograms), _MAX_SLICE_COUNT))
    data = np.array([sinograms[index] for index in indices], float)
    pencils = np.asarray(operator.pencils, float)
    projector = CoarseProjector(pencils, operator.shape, data.shape[-1])
    data_norm = np.linalg.norm(projector.average_windows(data))
    if not data_norm:
        return
    noise_std = np.broadcast_to(noise.std_of(data), data.shape)
    relative_noise = float(np.linalg.norm(projector.average_windows(noise_std)) / data_norm)
    max_residual = _MAX_RELATIVE_RESIDUAL + _NOISE_ALLOWANCE * relative_noise
    images, residual = projector.fit_images(data)
    if residual > max_residual:
        cause = _find_likely_cause(data, pencils, operator.shape, min(max_residual, residual / 2))
        raise UserError(
            f"The sinogram does not fit the geometry: the best image leaves a residual of "
            f"{residual:.0%} of the data, and the limit is {max_residual:.0%}. {cause} {_OVERRIDE}"
        )
    if residual <= _MAX_RELATIVE_RESIDUAL:
        water_per_pixel = float(operator.gain) * -operator.zero_hu
        _check_tissue_level(images / water_per_pixel, _get_level_range(data, noise_std, pencils))


def _find_likely_cause(
    data: np.ndarray, pencils: np.ndarray, shape: Shape, max_residual: float
) -> str:
    if -data.min() > data.max() / 2:
        return (
            f"Its values go down to {data.min():.4g}, but line integrals of attenuation are not "
            "negative. Project water_per_mm * (1 + HU / 1000), or take -ln(counts / photons)."
        )
    residuals = {}
    for cause, other_data, other_pencils, other_shape in _list_alternatives(data, pencils, shape):
        projector = CoarseProjector(other_pencils, other_shape, data.shape[-1])
        if projector.window_count:
            residuals[cause] = projector.fit_images(other_data).relative_residual
    cause = min(residuals, key=residuals.__getitem__)
    if residuals[cause] <= max_residual:
        return cause
    return (
        "Check measurement.convention, the angles, source_mm, detector_mm and the noise level, and "
        "that the values are -ln(counts / photons)."
    )


def _list_alternatives(
    data: np.ndarray, pencils: np.ndarray, shape: Shape
) -> Iterator[tuple[str, np.ndarray, np.ndarray, Shape]]:
    """Yields each common mistake, with the data, pencils and image shape that correct it."""
    if data.shape[1] == data.shape[2]:
        cause = (
            "It fits when transposed. Set measurement.convention: skimage is (detectors, views), "
            "and ctsde and astra are (views, detectors)."
        )
        yield cause, data.swapaxes(1, 2), pencils, shape
    angles = np.unwrap(get_view_angles(pencils))
    for factor, name in ((2.0, "twice"), (0.5, "half")):
        cause = f"It fits {name} the stated arc. Check measurement.arc_deg or angles_deg."
        yield cause, data, _rotate_pencils(pencils, (factor - 1) * angles), shape
    if pencils[:, 1, :2].any():  # A parallel beam fits a mirror image in the opposite sense.
        cause = "It fits the opposite sense of rotation. Negate measurement.angles_deg."
        yield cause, data[..., ::-1], pencils, shape
    stated_position = -np.mean(pencils[:, 0, 2] / pencils[:, 1, 2])
    shift = _estimate_axis_position(data, angles) - stated_position
    shifted = np.stack([pencils[:, 0] - shift * pencils[:, 1], pencils[:, 1]], axis=1)
    cause = (
        f"It fits a shifted detector. Add about {-shift:.1f} times the detector pitch to "
        "measurement.offset_mm."
    )
    yield cause, data, shifted, shape
    cause = (
        f"It fits an image larger than {shape[0]} x {shape[1]} pixels. Check "
        "measurement.image_size, pixel_mm and detector_mm: the image must hold the whole object."
    )
    yield cause, data, pencils, (2 * max(shape), 2 * max(shape))


def _rotate_pencils(pencils: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Returns the pencils with each view's angle increased by its entry of `angles`, in radians."""
    normals = (pencils[..., 0] + 1j * pencils[..., 1]) * np.exp(-1j * angles[:, None])
    return np.stack([normals.real, normals.imag, pencils[..., 2]], axis=-1)


def _estimate_axis_position(data: np.ndarray, angles: np.ndarray) -> float:
    """Returns the mean of a sinusoid through the views' centroids, from the detector's middle."""
    views = data.sum(axis=0)
    positions = np.arange(views.shape[1]) - (views.shape[1] - 1) / 2
    basis = np.stack([np.ones_like(angles), np.cos(angles), np.sin(angles)], axis=1)
    return float(np.linalg.lstsq(basis * views.sum(axis=1)[:, None], views @ positions)[0][0])


def _get_level_range(
    data: np.ndarray, noise_std: np.ndarray, pencils: np.ndarray
) -> tuple[float, float]:
    """Returns the plausible tissue levels. Missing or starved rays mostly lower the estimate."""
    angles_deg = np.sort(np.degrees(get_view_angles(pencils)) % 180)
    gap_deg = np.diff(angles_deg, append=angles_deg[0] + 180).max()
    if len(angles_deg) < _MIN_VIEW_COUNT or gap_deg > _MAX_GAP_DEG:
        return _UNRESOLVED_LEVEL_RANGE
    profile = data.mean(axis=(0, 1))
    is_complete = (
        gap_deg <= _MAX_COMPLETE_GAP_DEG
        and max(profile[0], profile[-1]) <= _MAX_TRUNCATION_RATIO * profile.max()
        and np.quantile(noise_std, 0.95) <= _MAX_RAY_STD
    )
    return _TISSUE_LEVEL_RANGE if is_complete else (0.0, _TISSUE_LEVEL_RANGE[1])


def _check_tissue_level(images: np.ndarray, level_range: tuple[float, float]) -> None:
    """`images` are relative to water. Weighting by attenuation discounts air and lung."""
    level = float(np.quantile(images, _TISSUE_QUANTILE, weights=images, method="inverted_cdf"))
    is_soft_tissue = (_SOFT_TISSUE_RANGE[0] < images) & (images < _SOFT_TISSUE_RANGE[1])
    if images[is_soft_tissue].sum() >= _MIN_SOFT_TISSUE_FRACTION * images.sum():
        return
    border = np.concatenate([images[:, [1, -2]], images[..., [1, -2]]], axis=None)
    is_resolved = (
        np.quantile(border, 0.25) <= _MAX_AIR_RATIO * min(level, 1)  # Not a crop of the body.
        and np.count_nonzero(images > level / 2) >= _MIN_OBJECT_NODE_COUNT * len(images)
    )
    low, high = level_range if is_resolved else _UNRESOLVED_LEVEL_RANGE
    if not low <= level <= high:
        raise UserError(
            f"The sinogram's units look wrong: its tissue reconstructs at {level:.3g} times "
            f"water's attenuation ({1000 * (level - 1):+.0f} HU), and soft tissue is near 1.05. "
            f"{_describe_unit_error(level)} {_OVERRIDE}"
        )


def _describe_unit_error(level: float) -> str:
    if level > _UNRESOLVED_LEVEL_RANGE[1]:
        return (
            "Was the projected image in HU, relative to water or per cm? Project attenuation per "
            "mm, or set measurement.sinogram_scale to the factor that gives -ln(transmission)."
        )
    return (
        "The likely cause is a pixel size that was left out or applied twice. Check "
        "measurement.pixel_mm and measurement.convention: skimage and astra multiply the values "
        "by pixel_mm, unless measurement.sinogram_scale=1. Also check water_per_mm and "
        "detector_mm, the pitch at the centre of rotation."
    )
