"""From an ensemble of posterior samples to maps of the mean, standard deviation and quantiles."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from .units import BODY_HU

_BLOCK_PIXELS = 4096
_MAX_NETWORK_SIZE = 32  # A larger sorting network compiles too slowly.
_MIN_DEVICE_VALUES = 2**22  # NumPy sorts fewer values in under 50 ms, with no compilation.
_FINITE_DIFFERENCE_STEP = (
    0.1  # In units of σ: small enough to be linear, large enough for bfloat16.
)
_MIN_TRACE = 400.0  # One probe's relative error is about √(2/trace): here 3.5% of the std.
_MAX_RESCALING_FACTOR = 1.5


class Maps(NamedTuple):
    """Per-pixel statistics in the samples' unit. `quantiles` maps each level to its image."""

    mean: np.ndarray
    std: np.ndarray
    quantiles: dict[float, np.ndarray]


def compute_maps(
    samples: np.ndarray, levels: Sequence[float], mean: np.ndarray | None = None
) -> Maps:
    """Returns per-pixel statistics, in little more memory than they take themselves.

    Of M samples, quantile p is read at position p (M + 1), so that a new sample falls below it
    with probability p. NumPy's default would give a 5 to 95% interval 85% coverage at M = 32.

    Args:
        samples: Of shape (M, rows, columns).
        levels: The quantile levels p, between 0 and 1.
        mean: The posterior mean, if it is known. It replaces the samples' mean, whose squared
            error is larger by 1/M.
    """
    count = len(samples)
    positions = tuple(np.clip(np.asarray(levels, float) * (count + 1) - 1, 0, count - 1).tolist())
    pixels = samples.reshape(count, -1)
    if count <= _MAX_NETWORK_SIZE and samples.size >= _MIN_DEVICE_VALUES:
        maps = np.stack(_reduce_on_device(jax.device_put(pixels), positions))
    else:
        maps = np.empty((2 + len(levels), pixels.shape[1]), np.float32)
        for start in range(0, pixels.shape[1], _BLOCK_PIXELS):
            block = slice(start, start + _BLOCK_PIXELS)
            ordered = np.array(pixels[:, block].T, order="C")
            ordered.sort()
            maps[:, block] = _compute_statistics(pixels[:, block], ordered.T, positions)
    average, std, *quantiles = maps.reshape(-1, *samples.shape[1:])
    return Maps(average if mean is None else mean, std, dict(zip(levels, quantiles, strict=True)))


@partial(jax.jit, static_argnames="positions")
def _reduce_on_device(pixels: Array, positions: tuple[float, ...]) -> list[Array]:
    """Sorts with a network of pointwise comparisons, since XLA's own sort is slow on a CPU."""
    ordered = list(pixels)
    for low, high in _list_comparators(len(ordered)):
        a, b = ordered[low], ordered[high]
        # Unlike `minimum`, this does not propagate NaN, and so takes one instruction.
        ordered[low], ordered[high] = jax.lax.select(a < b, a, b), jax.lax.select(a > b, a, b)
    return _compute_statistics(list(pixels), ordered, positions)


def _list_comparators(count: int) -> Iterator[tuple[int, int]]:
    """Yields the index pairs of Batcher's odd-even merge sort."""
    for stage in range((count - 1).bit_length()):
        run_length = 2**stage
        for distance in (run_length >> shift for shift in range(stage + 1)):
            for start in range(distance % run_length, count - distance, 2 * distance):
                for low in range(start, min(start + distance, count - distance)):
                    if low // (2 * run_length) == (low + distance) // (2 * run_length):
                        yield low, low + distance


def _compute_statistics(pixels: Any, ordered: Any, positions: tuple[float, ...]) -> list:
    """Returns the mean, std and quantiles along axis 0. `ordered` is `pixels`, sorted along it.

    The sums run over rows, which XLA fuses into one pass, unlike a reduction.
    """
    count, first = len(pixels), pixels[0]
    mean = first + sum(row - first for row in pixels) / count  # The shift keeps float32 precise.
    statistics = [mean, (sum((row - mean) ** 2 for row in pixels) / (count - 1)) ** 0.5]
    for position in positions:
        below = min(int(position), count - 2)
        low, high = ordered[below], ordered[below + 1]
        statistics.append(low + (position - below) * (high - low))
    return statistics


def get_minimum_sample_count(level: float) -> int:
    """Returns the count below which this quantile is an extreme sample, and covers too little."""
    return int(np.ceil(round(1 / min(level, 1 - level), 6))) - 1


class PosteriorVariance(NamedTuple):
    """`total` is Var[x | y] in HU², summed over the pixels of `mask`. `mean` is E[x | y] in HU."""

    mean: np.ndarray
    mask: np.ndarray
    total: float


def estimate_posterior_variance(
    denoise: Callable[[np.ndarray], np.ndarray], hu: np.ndarray, mean: np.ndarray, noise_hu: float
) -> PosteriorVariance | None:
    """Returns the posterior variance in tissue, or None if there is too little tissue.

    Under white noise, Var[x | y] = σ₀² ∂D/∂y (Tweedie's second-order formula). Hutchinson's
    estimator gives its trace from one finite difference along a random sign vector.

    Args:
        denoise: Maps a noisy image in HU to D(y, σ₀) in HU.
        hu: The noisy image y.
        mean: `denoise(hu)`.
        noise_hu: The noise level σ₀.
    """
    mask, step = mean > BODY_HU, _FINITE_DIFFERENCE_STEP * noise_hu
    signs = np.random.default_rng(0).choice(np.float32([-1, 1]), hu.shape) * mask
    trace = np.sum(signs * (denoise(hu + step * signs) - mean), dtype=float) / step
    return PosteriorVariance(mean, mask, noise_hu**2 * trace) if trace >= _MIN_TRACE else None


def rescale_samples(samples: np.ndarray, variance: PosteriorVariance) -> None:
    """Scales each sample's deviation from the mean to the total variance, in place.

    A learned denoiser's errors accumulate over a sample's steps and remove part of the scan's
    noise texture; the single evaluation behind `variance` does not. Each sample has its own
    factor, so the samples stay independent.
    """
    weights = variance.mask.astype(samples.dtype)
    for sample in samples:
        deviations = sample - variance.mean
        deviations *= weights
        total = np.einsum("...i,...i->...", deviations, deviations).sum(dtype=float)
        factor = np.sqrt(variance.total / total)
        deviations *= float(np.clip(factor, 1 / _MAX_RESCALING_FACTOR, _MAX_RESCALING_FACTOR)) - 1
        sample += deviations
