"""Line integrals by Joseph's method, and their exact transpose. Both only gather.

A ray is the line a·column + b·row + c = 0, in pixels from the image's centre. The rays of one view
meet in a point (at infinity for a parallel beam), so (a, b, c) is affine in the detector's index.
A pixel's weight on a ray is max(0, 1 - |a·column + b·row + c| / max(|a|, |b|)): one formula, which
`project` evaluates ray by ray and `back_project` pixel by pixel.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..sde_lib import Image

type Sinogram = Float[Array, "views detectors"]
type Pencils = Float[Array, "views 2 3"]
"""For each view, (a, b, c) of the central ray, and its change from one detector to the next."""


def _build_centred_grid(count: int) -> Array:
    """Positions of `count` cells of unit width, from their middle."""
    return jnp.arange(count, dtype=jnp.float32) - (count - 1) / 2


def rays(pencils: Pencils, detectors: int) -> Float[Array, "3 views detectors"]:
    """(a, b, c) of every ray."""
    central, change = pencils.transpose(1, 2, 0)[..., None]
    return central + change * _build_centred_grid(detectors)


def _sum_over(term: Callable[[Array], Array], count: int) -> Array:
    """term(0) + ... + term(count - 1): a loop that stays in a CPU's cache, or one GPU kernel."""

    def sum_in_loop() -> Array:
        zero = jnp.zeros_like(jax.eval_shape(term, 0))
        return jax.lax.fori_loop(0, count, lambda index, total: total + term(index), zero)

    def sum_vectorized() -> Array:
        return jax.vmap(term)(jnp.arange(count)).sum(axis=0)

    return jax.lax.platform_dependent(cpu=sum_in_loop, default=sum_vectorized)


def _take(values: Array, index: Array) -> Array:
    """values[index], for indices known to be in range."""
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _interpolate(values: Array, position: Array, origin: Array | int) -> Array:
    """`values` at origin + position. The integer origin costs the position no precision."""
    cell = jnp.floor(position)
    index = cell.astype(jnp.int32) + origin
    left, right = _take(values, index), _take(values, index + 1)
    return left + (position - cell) * (right - left)


def project(image: Image, pencils: Pencils, detectors: int) -> Sinogram:
    """Sums, along each ray, the image interpolated in every row (or column) that it crosses."""
    size = max(image.shape)
    rows, columns = image.shape
    width = size + 3
    square = jnp.pad(image, ((0, size - rows), (0, size - columns)))
    lines = jnp.pad(jnp.stack([square, square.T], axis=1), ((0, 0), (0, 0), (1, 2))).ravel()

    a, b, c = rays(pencils, detectors)
    by_row = jnp.abs(a) >= jnp.abs(b)
    across, along = jnp.where(by_row, a, b), jnp.where(by_row, b, a)
    slope = -along / across
    middle = (jnp.where(by_row, columns, rows) + 1) / 2 - c / across
    middle_line = (jnp.where(by_row, rows, columns) - 1) / 2
    first = jnp.where(by_row, 0, width)

    def interpolate_line(line: Array) -> Array:
        position = jnp.clip(middle + slope * (line - middle_line), 0, size + 1)
        return _interpolate(lines, position, first + 2 * width * line)

    return _sum_over(interpolate_line, size)


def _locate(pencil: Float[Array, "2 3"], shape: tuple[int, int]) -> tuple[Image, Image]:
    """a·column + b·row + c at each pixel for the central ray, and its change for each detector."""
    row, column = _build_centred_grid(shape[0])[:, None], _build_centred_grid(shape[1])
    (a, b, c), (da, db, dc) = pencil
    return a * column + b * row + c, da * column + db * row + dc


def back_project(sinogram: Sinogram, pencils: Pencils, shape: tuple[int, int], taps: int) -> Image:
    """The transpose of `project`, if no pixel meets more than `taps` rays of a view."""
    views, detectors = sinogram.shape
    padded = jnp.pad(sinogram, ((0, 0), (taps, taps)))
    middle = (detectors - 1) / 2 + taps

    def back_project_view(view: Array) -> Array:
        (a, b, _), (da, db, _) = pencils[view]
        distance, change = _locate(pencils[view], shape)
        first = jnp.clip(jnp.floor(middle - distance / change + 1 - taps / 2), 0, detectors + taps)
        total = jnp.zeros(shape)
        for tap in range(taps):
            detector = first + tap - middle
            reach = jnp.maximum(jnp.abs(a + da * detector), jnp.abs(b + db * detector))
            weight = jnp.maximum(1 - jnp.abs(distance + change * detector) / reach, 0)
            total += weight * _take(padded[view], first.astype(jnp.int32) + tap)
        return total

    return _sum_over(back_project_view, views)


def interpolate_back(sinogram: Sinogram, pencils: Pencils, shape: tuple[int, int]) -> Image:
    """FBP's back-projection: each view interpolated at the pixel, over the rays' spacing squared.

    The exact transpose would print a moiré pattern on the image.
    """
    views, detectors = sinogram.shape
    padded = jnp.pad(sinogram, ((0, 0), (1, 2)))

    def back_project_view(view: Array) -> Array:
        distance, change = _locate(pencils[view], shape)
        position = jnp.clip((detectors + 1) / 2 - distance / change, 0, detectors + 1)
        return _interpolate(padded[view], position, 0) / change**2

    return _sum_over(back_project_view, views)
