import numpy as np
import pytest
from scipy import ndimage

from ctsde.correlated_noise import FREQUENCIES, compute_radial_frequency
from ctsde.low_dose.series import SeriesEstimator
from ctsde.tests.low_dose.noises import no_padding

SHAPE = (12, 192, 192)
RAMP = np.maximum(FREQUENCIES, 0.007) * np.exp(-((FREQUENCIES / 0.3) ** 2))
RAISED = RAMP + 0.06 * (FREQUENCIES < 0.05)


def estimate_low_power(true_power, slice_spacing_mm=1.0, anatomy_length=2.0, overlap=False):
    """Returns the estimated power of the first two knots, relative to that at the peak."""
    rng = np.random.default_rng(0)
    gain = np.interp(compute_radial_frequency(SHAPE[1:]), FREQUENCIES, np.sqrt(true_power))
    noise = np.fft.ifft2(np.fft.fft2(rng.normal(size=SHAPE)) * gain).real
    noise += overlap * np.roll(noise, 1, axis=0)
    anatomy = ndimage.gaussian_filter(rng.normal(size=SHAPE), (anatomy_length, 5, 5), mode="wrap")
    contrast_hu = np.where(np.arange(SHAPE[2]) < 110, 4, 80)
    hu = 20 * noise / noise.std() + contrast_hu * anatomy / anatomy.std()
    estimator = SeriesEstimator(hu, no_padding(hu), 0.8, slice_spacing_mm=slice_spacing_mm)
    power = estimator.estimate_slice(0).amplitude ** 2
    return power[:2].sum() / power[4]


@pytest.mark.parametrize("overlap", [False, True])
def test_thin_slices_reveal_noise_above_the_ramp(overlap):
    expected = RAISED[:2].sum() / RAISED[4]
    length = 4.0 if overlap else 2.0  # Overlapping slices are compared two apart.
    assert estimate_low_power(RAISED, 1.0, length, overlap) == pytest.approx(expected, rel=0.35)
    assert estimate_low_power(RAISED, slice_spacing_mm=5.0) < 0.5 * expected


@pytest.mark.parametrize("anatomy_length", [0.0, 0.7, 2.0])
def test_anatomy_does_not_count_as_noise(anatomy_length):
    actual = estimate_low_power(RAMP, anatomy_length=anatomy_length)
    assert actual == pytest.approx(RAMP[:2].sum() / RAMP[4], rel=0.25)
