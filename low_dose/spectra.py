"""Radial noise spectra on the knots of `correlated_noise.FREQUENCIES`."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from ..correlated_noise import FREQUENCIES, compute_radial_frequency
from ..errors import require

_GRID_SIZE = 64
_MIN_RELATIVE_POWER = math.exp(
    -9
)  # Of the peak: the deepest roll-off that networks are trained on.


class Spectrum(NamedTuple):
    """Noise of `std_hu`, filtered by an `amplitude` at `FREQUENCIES` that has unit variance."""

    std_hu: float
    amplitude: np.ndarray

    @classmethod
    def from_power(cls, power: np.ndarray) -> Spectrum:
        """Takes the power in HU² at any number of even knots over the range of `FREQUENCIES`.

        White noise has its variance at every knot.
        """
        amplitude = np.sqrt(np.maximum(power, _MIN_RELATIVE_POWER * power.max()))
        resampled = resample_knots(amplitude, len(FREQUENCIES))
        return cls(compute_std(amplitude), resampled / compute_std(resampled))


def compute_std(amplitude: np.ndarray) -> float:
    """Returns the standard deviation of unit white noise after the filter `amplitude`."""
    knots = np.linspace(0, FREQUENCIES[-1], len(amplitude))
    frequencies, counts = _count_frequencies(math.ceil(len(amplitude) / len(FREQUENCIES)))
    return math.sqrt(np.average(np.interp(frequencies, knots, amplitude) ** 2, weights=counts))


@cache
def _count_frequencies(refinement: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct radial frequencies of a square grid, and their multiplicities."""
    return np.unique_counts(compute_radial_frequency((_GRID_SIZE * refinement,) * 2))


def resample_knots(values: np.ndarray, knot_count: int) -> np.ndarray:
    """Interpolates linearly onto `knot_count` even knots over the same range."""
    return np.interp(np.linspace(0, 1, knot_count), np.linspace(0, 1, len(values)), values)


def from_spectrum(frequencies_per_mm: np.ndarray, power: np.ndarray, pixel_mm: float) -> Spectrum:
    """Converts a radial noise power spectrum in HU² mm² for a scan with pixels of `pixel_mm`.

    Tables often stop at the Nyquist frequency, so the last value holds out to the corner of that
    square, √2 times as far. Beyond it there is no noise.
    """
    frequencies, power = np.asarray(frequencies_per_mm, float), np.asarray(power, float)
    require(0 < pixel_mm < math.inf, f"The pixel is {pixel_mm} mm. Give a positive length.")
    _check_table(frequencies, power)
    knots = FREQUENCIES / pixel_mm
    require(
        knots[-1] / 4 <= frequencies[-1] <= 4 * knots[-1],
        f"The spectrum runs from {frequencies[0]:g} to {frequencies[-1]:g} per mm, but "
        f"{pixel_mm:g} mm pixels hold 0 to {0.5 / pixel_mm:.2g} per mm. Give a table of about "
        "that range, in cycles per mm.",
    )
    sampled = np.interp(knots, frequencies, power) * (knots <= 1.001 * 2**0.5 * frequencies[-1])
    require(
        sampled.any(),
        f"The spectrum has no power below {knots[-1]:.2g} per mm, the most that the scan holds. "
        "Give frequencies in cycles per mm.",
    )
    return Spectrum.from_power(sampled / pixel_mm**2)


def _check_table(frequencies: np.ndarray, power: np.ndarray) -> None:
    require(
        frequencies.ndim == 1 and frequencies.shape == power.shape and len(power) >= 2,
        f"The spectrum has frequencies of shape {frequencies.shape} and powers of shape "
        f"{power.shape}. Give two or more frequencies, and one power for each.",
    )
    require(
        np.isfinite(frequencies).all() and frequencies[0] >= 0 and (np.diff(frequencies) > 0).all(),
        "The spectrum's frequencies do not rise from 0 or more. Give them in rising order.",
    )
    require(
        np.isfinite(power).all() and power.min() >= 0,
        f"The spectrum's power runs from {power.min():g} to {power.max():g}. Give finite values "
        "of 0 or more, in HU² mm².",
    )
