"""Measures low-frequency noise across thin slices, where one slice cannot separate it from anatomy.

Let V(k) be the power of the difference between slices k apart. Noise adds the same to every k, and
anatomy adds more as k grows. So the variogram's nugget, 2 V(k) - V(2k), is twice the noise's power
if anatomy adds in proportion to k, and less if anatomy is smoother than that.
"""

from collections.abc import Collection

import numpy as np

from .patches import compute_patches, find_constant_regions

_MAX_LAG_MM = 3.05  # Further apart, small vessels are as uncorrelated as noise.
_MAX_LAG = 4
_LOW_KNOTS, _MIDDLE_KNOTS = slice(1, 3), slice(8, 14)  # Of patches of twice the usual size.
_FLAT_FRACTION = 0.3
_MIN_PATCHES = 200
_MIN_NUGGET_FRACTION = 0.6  # Of V(k) at middle frequencies. Less means correlated slices.
_TOLERANCE = 1.15  # For the sampling error of the nugget.


def estimate_excess_power(
    hu: np.ndarray,
    padding: np.ndarray,
    slice_indices: Collection[int],
    slice_spacing_mm: float,
    patch_size: int,
    power: np.ndarray,
) -> float:
    """Returns how much more noise the volume has at low frequencies than `power` states.

    The result is 0 unless some lag has uncorrelated noise and smoothly changing anatomy.

    Args:
        hu: The noisy volume, of shape (slices, rows, columns).
        padding: True outside the field of view.
        slice_indices: The slices to compare with their neighbours.
        slice_spacing_mm: The distance between slices.
        patch_size: The size of the patches that gave `power`.
        power: The noise spectrum on those patches' knots. The result has its unit.
    """
    expected = np.interp(np.arange(_MIDDLE_KNOTS.stop) / 2, range(len(power)), power**0.5) ** 2
    for lag in range(1, min(_MAX_LAG, (len(hu) - 1) // 2) + 1):
        if lag * slice_spacing_mm > _MAX_LAG_MM or 2 * patch_size > min(hu.shape[1:]):
            break
        centres = {int(np.clip(index, lag, len(hu) - 1 - lag)) for index in slice_indices}
        triples = (slice(centre - lag, centre + lag + 1, lag) for centre in sorted(centres))
        near, far = np.concatenate(
            [_compute_variogram(hu[rows], padding[rows], 2 * patch_size) for rows in triples], 1
        )
        nugget = 2 * near - far
        if len(near) < _MIN_PATCHES or nugget[..., _LOW_KNOTS].sum() > 0:
            break  # Over all tissue, anatomy dominates. It is too rough if its nugget is positive.
        roughness = (near + far)[:, ::-1, _LOW_KNOTS].sum(-1)
        is_flat = roughness <= np.quantile(roughness, _FLAT_FRACTION, axis=0)
        nugget, near = nugget[is_flat].mean(0), near[is_flat].mean(0)
        if nugget[_MIDDLE_KNOTS].sum() > _MIN_NUGGET_FRACTION * near[_MIDDLE_KNOTS].sum():
            scale = expected[_MIDDLE_KNOTS].sum() / nugget[_MIDDLE_KNOTS].sum()
            return max(np.mean((scale * nugget - _TOLERANCE * expected)[_LOW_KNOTS]), 0.0)
    return 0.0


def _compute_variogram(triple: np.ndarray, padding: np.ndarray, size: int) -> np.ndarray:
    """Returns V(k) and V(2k) from three slices, as (2, patches of tissue, parities, knots)."""
    first, middle, last = triple
    excluded, stride = padding.any(0) | find_constant_regions(middle), size // 2
    patches = compute_patches(middle, excluded, stride, size)
    before, after, across = (
        compute_patches(difference, excluded, stride, size, excluded).energy[patches.is_tissue]
        for difference in (middle - first, middle - last, last - first)
    )
    knots = slice(_MIDDLE_KNOTS.stop)
    return (
        np.array([(before + after) / 2, across])[..., knots] / patches.coefficient_counts[:, knots]
    )
