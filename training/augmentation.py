"""Samples training patches, augmented to simulate other scanners, protocols and patients.

It runs on the training device, because resampling on the host is too slow to saturate a GPU.
A name that ends in `_u` is a uniform random number in [0, 1).
"""

from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr
from jaxtyping import Array, PRNGKeyArray

from ..models.resampling import binomial_blur
from ..sde_lib import Image
from ..units import AIR_HU, BODY_HU, MAX_HU

_UNFILTERED_PROBABILITY = 0.2  # No resampling or filtering, which preserves the noise texture.
_REORIENT_PROBABILITY = 0.08  # Low: most patients are supine, with horizontal noise streaks.
_AIR_WEIGHT = 0.1  # The sampling weight of an anchor pixel in air, relative to the body.
_MARGIN = 4  # The border in pixels around a patch that the filters read.
ZOOM_RANGE = (0.6, 3.0)
_ZOOM_QUANTILES = {0.0: ZOOM_RANGE[0], 0.94: 1.4, 1.0: ZOOM_RANGE[1]}  # Log-uniform in between.
_DENOISING_RANGE = (-0.35, 0.95)
_EDGE_HU = 30.0
_SHARPENING_RANGE = (-1.1, 0.6)
_ENHANCEMENT_RANGE = (-0.6, 0.5)
_MAX_OFFSET_HU = 15.0
_PIXELS_PER_LESION = 1400
_LESION_RADIUS_RANGE = (3.5, 14.0)
_LESION_CONTRAST_RANGE_HU = (12.0, 90.0)
_METAL_PROBABILITY = 0.03
_METAL_RADIUS_RANGE = (1.0, 20.0)
_METAL_RANGE_HU = (1500.0, 40000.0)
_METAL_SHADOW_RANGE_HU = (50.0, 4000.0)


def sample_patches(key: PRNGKeyArray, hu: Image, size: int, count: int, augment: bool) -> Array:
    """Returns random patches in HU, of shape (count, size, size).

    Args:
        key: The random key.
        hu: A slice of shape (rows, columns).
        size: The side of a patch, in pixels.
        count: The number of patches.
        augment: Whether to vary zoom, orientation, noise and protocol, and add lesions and metal.
    """
    sample_patch = _sample_augmented_patch if augment else _sample_crop
    return jax.vmap(partial(sample_patch, hu=hu, size=size))(jax.random.split(key, count))


def _sample_corner(key: PRNGKeyArray, hu: Image, size: int) -> Array:
    """Draws the top-left corner of a patch around an anchor pixel, preferably in the body."""
    point_key, choice_key, shift_key = jax.random.split(key, 3)
    shape = jnp.array(hu.shape)
    points = jax.random.randint(point_key, (16, 2), 0, shape)
    weights = jnp.where(hu[points[:, 0], points[:, 1]] > BODY_HU, 1.0, _AIR_WEIGHT)
    point = points[jax.random.categorical(choice_key, jnp.log(weights))]
    return jnp.clip(point - jax.random.randint(shift_key, (2,), 0, size), 0, shape - size)


def _sample_crop(key: PRNGKeyArray, hu: Image, size: int) -> Image:
    return jax.lax.dynamic_slice(hu, _sample_corner(key, hu, size), (size, size))


def _sample_augmented_patch(key: PRNGKeyArray, hu: Image, size: int) -> Image:
    corner_key, draw_key, lesion_key, metal_key = jax.random.split(key, 4)
    uniforms = jax.random.uniform(draw_key, (10,))
    filter_u, transpose_u, vertical_flip_u, horizontal_flip_u = uniforms[:4]
    zoom_u, denoise_u, metal_u, *protocol_u = uniforms[4:]
    is_filtered = filter_u > _UNFILTERED_PROBABILITY
    quantiles, zooms = jnp.array([*_ZOOM_QUANTILES.items()]).T
    scale = jnp.where(is_filtered, jnp.exp(jnp.interp(zoom_u, quantiles, jnp.log(zooms))), 1.0)
    centre = _sample_corner(corner_key, hu, size) + size / 2
    resampled = crop_and_zoom(hu, centre, scale, size + 2 * _MARGIN)
    strength = jnp.maximum(_interpolate_linear(denoise_u, _DENOISING_RANGE), 0)
    filtered = _simulate_protocol(reduce_noise(resampled, strength), *protocol_u)
    # Every patch gets lesions. Otherwise the network could infer their absence from the texture.
    patch = add_lesions(lesion_key, jnp.where(is_filtered, filtered, resampled))
    patch = patch[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    patch = jnp.where(metal_u < _METAL_PROBABILITY, add_metal(metal_key, patch), patch)
    patch = jnp.where(transpose_u < _REORIENT_PROBABILITY, patch.T, patch)
    patch = jnp.where(vertical_flip_u < _REORIENT_PROBABILITY, patch[::-1], patch)
    return jnp.where(horizontal_flip_u < 0.5, patch[:, ::-1], patch)


def _interpolate_linear(fraction: Array, limits: tuple[float, float]) -> Array:
    return limits[0] + fraction * (limits[1] - limits[0])


def _interpolate_log(fraction: Array, limits: tuple[float, float]) -> Array:
    return limits[0] * (limits[1] / limits[0]) ** fraction


def crop_and_zoom(hu: Image, centre: Array, scale: Array, size: int) -> Image:
    """Returns `size`² pixels around `centre`, magnified by `scale`, with air outside the slice.

    Lanczos interpolation preserves the noise texture, which linear interpolation would smooth.
    """
    window = tuple(min(round(size / ZOOM_RANGE[0]) + 2 * _MARGIN, side) for side in hu.shape)
    extent = jnp.array(window)
    start = jnp.clip(centre.astype(int) - extent // 2, 0, jnp.array(hu.shape) - extent)
    above_air = jax.lax.dynamic_slice(hu, start, window) - AIR_HU
    shift = size / 2 - scale * (centre - start)
    return AIR_HU + jax.image.scale_and_translate(
        above_air, (size, size), (0, 1), jnp.full(2, scale), shift, "lanczos3"
    )


def reduce_noise(hu: Image, strength: Array) -> Image:
    """Simulates a higher dose: blends `hu` with an edge-preserving filter by `strength`."""

    def list_neighbours(image: Image) -> list[Image]:
        padded, (rows, columns) = jnp.pad(image, 2, "edge"), image.shape
        offsets = [(i, j) for i, j in product(range(5), repeat=2) if i % 4 or j % 4]
        return [padded[i : i + rows, j : j + columns] for i, j in offsets]

    guide = binomial_blur(hu[None])[0]
    weights = [
        (1 + ((neighbour - guide) / _EDGE_HU) ** 2) ** -2 for neighbour in list_neighbours(guide)
    ]
    total = sum(
        weight * neighbour for weight, neighbour in zip(weights, list_neighbours(hu), strict=True)
    )
    return hu + strength * (total / sum(weights) - hu)


def _simulate_protocol(hu: Image, kernel_u: Array, contrast_u: Array, offset_u: Array) -> Image:
    """Varies the reconstruction kernel's sharpness, contrast enhancement and tube voltage."""
    blurred = binomial_blur(hu[None])[0]
    # Enhancement is computed from a smoothed image, so that it does not scale the scan's noise.
    smooth = binomial_blur(binomial_blur(blurred[None]))[0]
    hu += _interpolate_linear(kernel_u, _SHARPENING_RANGE) * (hu - blurred)
    hu += _interpolate_linear(contrast_u, _ENHANCEMENT_RANGE) * jnp.clip(smooth - 40, 0, 200)
    hu += _interpolate_linear(offset_u, (-_MAX_OFFSET_HU, _MAX_OFFSET_HU)) * jnp.clip(
        1 + smooth / 1000, 0, 1
    )
    return jnp.maximum(hu, AIR_HU)


def add_lesions(key: PRNGKeyArray, hu: Image) -> Image:
    """Adds low-contrast ellipses, sharp or diffuse, to tissue that is denser than fat.

    Lesions cover a negligible fraction of real scans, and a prior trained without them removes
    them as noise. Radius and contrast are log-uniform.
    """
    count = max(round(hu.size / _PIXELS_PER_LESION), 1)
    row, column, size, angle, stretch, edge_blur, contrast, sign = jax.random.uniform(
        key, (8, count, 1, 1)
    )
    distance = _compute_elliptical_distance(hu.shape, row, column, angle, 1.6 ** (stretch**2))
    radius = _interpolate_log(size, _LESION_RADIUS_RANGE)
    inside = jax.nn.sigmoid((radius - distance) / (0.3 + edge_blur**3 * radius / 5))
    contrast_hu = jnp.where(sign < 0.5, -1, 1) * _interpolate_log(
        contrast, _LESION_CONTRAST_RANGE_HU
    )
    tissue = jnp.clip((binomial_blur(binomial_blur(hu[None]))[0] + 40) / 50, 0, 1)
    return hu + tissue * jnp.sum(inside * contrast_hu, 0)


def add_metal(key: PRNGKeyArray, hu: Image) -> Image:
    """Adds an implant and a dark streak through it, on the 12-bit or the extended HU scale."""
    row, column, size, angle, stretch, blur, density, shadow, streak_angle, scale = (
        jax.random.uniform(key, (10,))
    )
    radius = _interpolate_log(size, _METAL_RADIUS_RANGE)
    distance = _compute_elliptical_distance(hu.shape, row, column, angle, 3 ** (stretch**2))
    inside = ndtr((radius - distance) / _interpolate_linear(blur, (0.4, 1.4)))
    streak = _compute_elliptical_distance(hu.shape, row, column, streak_angle, 2.5) / radius
    hu -= _interpolate_log(shadow**2, _METAL_SHADOW_RANGE_HU) * jnp.exp(-(streak**2))
    hu += inside * (_interpolate_log(density, _METAL_RANGE_HU) - hu)
    return jnp.where(scale < 0.5, jnp.clip(hu, AIR_HU, MAX_HU), hu)


def _compute_elliptical_distance(
    shape: tuple[int, ...], row: Array, column: Array, angle: Array, aspect: Array | float
) -> Array:
    """Returns each pixel's distance from a centre, in a metric whose unit ellipse has area π.

    `row` and `column` are fractions of `shape`, and `angle` is a fraction of 180°.
    """
    u = jnp.arange(shape[0])[:, None] - row * shape[0]
    v = jnp.arange(shape[1]) - column * shape[1]
    cos, sin = jnp.cos(jnp.pi * angle), jnp.sin(jnp.pi * angle)
    return jnp.hypot((cos * u + sin * v) * aspect, (cos * v - sin * u) / aspect)
