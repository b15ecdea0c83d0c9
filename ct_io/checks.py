"""What a scan must be: of a bounded size, and in Hounsfield units."""

import math

import numpy as np

from ..errors import UserError

MAX_MATRIX = 2048
MAX_SLICES = 16384
MAX_VOXELS = 2**30
MAX_ABS_HU = 100_000
_WRAPAROUND_BIT_DEPTHS = range(12, 17)
_MIN_WRAPPED_EDGES = 4
_MIN_SPECKLE_COUNT = 20


class LabelMapError(UserError):
    """The file holds a segmentation, not a scan."""


def check_dimensions(shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Accepts real numbers on two or three axes; further axes must have length 1."""
    if len(shape) < 2 or any(size != 1 for size in shape[3:]):
        raise UserError(
            f"The data are {len(shape)}-D ({_format_shape(shape)}), but a scan is 2-D or 3-D. "
            "Save one volume in each file."
        )
    if dtype.kind not in "biuf":
        raise UserError(
            "The voxels are colours, complex numbers or objects, but a scan holds one real "
            "number of HU in each. Export the original CT."
        )


def check_size(shape: tuple[int, ...]) -> None:
    """`shape` is (slices, rows, columns), as a header claims it."""
    slices, rows, columns = shape
    if max(rows, columns) > MAX_MATRIX or slices > MAX_SLICES or math.prod(shape) > MAX_VOXELS:
        raise UserError(
            f"The scan claims {slices} slices of {rows} x {columns}, but the limits are "
            f"{MAX_MATRIX} x {MAX_MATRIX}, {MAX_SLICES} slices and {MAX_VOXELS:,} voxels. "
            "Crop or split it."
        )
    if slices < 1 or min(rows, columns) < 2:
        raise UserError(
            f"The scan has {slices} axial slices of {rows} x {columns}, but it needs one or more "
            "of at least 2 x 2. Give axial slices or a whole volume."
        )


def check_hounsfield(hu: np.ndarray, padding: np.ndarray) -> None:
    """Refuses values that cannot be HU. Air need not be present, and noise may be heavy."""
    low, high = float(hu.min()), float(hu.max())
    if not math.isfinite(low + high):
        raise UserError(
            "The scan holds NaN or infinite values, but every voxel must be a number of HU. "
            "Replace them, for example with -1024 (air)."
        )
    chosen = np.linspace(0, len(hu) - 1, min(len(hu), 7)).round().astype(int)
    if _is_label_map(hu[chosen], low, high):
        raise LabelMapError(
            f"The values are whole numbers from {low:g} to {high:g} in flat regions: a label map, "
            "not Hounsfield units (HU). Give the CT scan as the input, and labels with --labels."
        )
    for image, image_padding in zip(hu, padding, strict=True):
        if bit_depth := _detect_wraparound(image, ~image_padding):
            raise UserError(
                f"The values run from {low:g} to {high:g}, and negative ones appear to have "
                f"wrapped around: signed {bit_depth}-bit integers were read as unsigned. Convert "
                "them to signed integers or, in DICOM, correct PixelRepresentation."
            )
    sample = hu[chosen][~padding[chosen]]
    if sample.size and (cause := _diagnose_units(sample, low, high)):
        raise UserError(
            f"The values run from {low:g} to {high:g} and {cause}, but a scan must be in "
            "Hounsfield units (HU), with air at -1000 and water at 0. Convert it back to HU."
        )


def _is_label_map(sample: np.ndarray, low: float, high: float) -> bool:
    if low not in (0, 1) or high > 255 or (sample != sample.round()).any():
        return False
    labelled = sample[..., 1:] > 0
    like_neighbour = labelled & (sample[..., 1:] == sample[..., :-1])
    return high < 32 or like_neighbour.sum() >= 0.6 * labelled.sum()


def _detect_wraparound(image: np.ndarray, valid: np.ndarray) -> int | None:
    """Returns the bit depth at which the negative values of a slice wrapped around, if they did.

    Metal reaches the same values, but through intermediate ones, and in a slice with air or fat.
    """
    if image.max() < 2**11:
        return None
    values = np.where(valid, image, np.nan)
    low, high = np.nanmin(values), np.nanmax(values)
    if 2**16 - 2**12 < high < 2**16 and low < 2**12 and not (abs(values - 46_000) < 13_000).any():
        return 16  # Nothing lies between the largest signed value and the wrapped air or padding.
    for bit_depth in _WRAPAROUND_BIT_DEPTHS:
        period = 2**bit_depth
        if low >= 0 and high < period:  # The stored values are HU, so air and fat have wrapped.
            wrapped = values >= period - 1024
            edge_count = _count_edges(wrapped, values < 1024)
            return bit_depth if edge_count >= _MIN_WRAPPED_EDGES else None
        if period - 50 < high - low < period:  # With an intercept, only the noise in air wraps.
            wrapped = (values > high - 100) & (values < high)
            edge_count = _count_edges(wrapped, values < low + 100)
            return bit_depth if edge_count >= wrapped.sum() >= _MIN_SPECKLE_COUNT else None
    return None


def _count_edges(first: np.ndarray, second: np.ndarray) -> int:
    """Counts the pairs of adjacent pixels with one pixel in each mask."""
    pairs = ((first, second), (second, first), (first.T, second.T), (second.T, first.T))
    return sum(int((a[1:] & b[:-1]).sum()) for a, b in pairs)


def _diagnose_units(sample: np.ndarray, low: float, high: float) -> str | None:
    if max(-low, high) > MAX_ABS_HU or abs(np.median(sample)) > 4000:
        return "lie far beyond any tissue"
    if low < high and abs(sample.mean()) < 2 and sample.std() < 2:
        return "look normalised (0 to 1, or unit variance)"
    if (low, high) == (-128, 127):
        return "span the range of int8"
    # Real tissue near 0 HU has noise on both sides of 0; only a rescaled image piles up above it.
    piled_at_zero = low >= 0 and np.mean(sample < 5) > 0.05
    if low >= 0 and high <= 255 and (piled_at_zero or high - low > 245):
        return "look like grey levels (0 to 255)"
    # Bone spreads over a wide range; soft tissue that is 1024 too high makes a narrow peak.
    peak = np.mean((sample > 850) & (sample < 1150))
    shifted = np.mean(sample < -150) < 0.005 and peak > max(0.1, 0.6 * np.mean(sample > 500))
    return "seem to have air at 0" if piled_at_zero or shifted else None


def _format_shape(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))
