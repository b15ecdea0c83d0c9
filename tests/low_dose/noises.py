"""Noise of RMS 1, made without the package's simulator."""

import numpy as np
from scipy import ndimage
from skimage.transform import iradon

from ctsde.correlated_noise import FREQUENCIES


def unit(noise):
    return noise / np.sqrt(np.mean(noise**2))


def blurred(rng, shape, width):
    return unit(ndimage.gaussian_filter(rng.normal(size=shape), width, mode="wrap"))


def blurred_amplitude(width):
    """The transform of the sampled Gaussian along a diagonal, to scale."""
    taps = np.arange(-8, 9)
    waves = np.cos(2 * np.pi * FREQUENCIES[:, None] / 2**0.5 * taps)
    return (waves @ np.exp(-(taps**2) / (2 * width**2))) ** 2


def back_projected(rng, size, filter_name):
    """scikit-image's FBP of rays that are noisier near the middle and from the side."""
    angles = np.linspace(0, 180, 120, endpoint=False)
    offset = np.linspace(-1, 1, size * 3 // 2)[:, None]
    std = np.exp(-2 * offset**2) * (1 + np.sin(np.radians(angles)) ** 2)
    return unit(iradon(rng.normal(0, std), angles, size, filter_name, circle=False))


def make(kind, size, seed=0):
    rng = np.random.default_rng(seed)
    if isinstance(kind, str):
        return back_projected(rng, size, kind)
    return blurred(rng, (size, size), kind)


def no_padding(hu):
    return np.zeros(hu.shape, bool)
