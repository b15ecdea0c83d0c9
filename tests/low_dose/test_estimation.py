import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctsde.correlated_noise import FREQUENCIES, CorrelatedNoise, compute_radial_frequency
from ctsde.ct_io.phantoms import abdomen
from ctsde.errors import UserError
from ctsde.low_dose.estimation import LEVEL_RANGE, estimate, estimate_phantom_spectrum
from ctsde.low_dose.spectra import Spectrum, from_spectrum
from ctsde.metrics import compute_body_mask
from ctsde.posterior.threshold_rule import compute_excess_noise
from ctsde.tests.low_dose.noises import blurred_amplitude, make, no_padding

BODY = abdomen(0, 256)[0]
KINDS = [0, 0.7, 1.2, "ramp", "hamming"]
BLURRED = (0.7, 1.2)  # No scanner makes these, so they need `ramp=False`.


def estimate_unpadded(hu, **options):
    return estimate(hu, no_padding(hu), **options)


def rms(values):
    return np.sqrt(np.mean(values**2))


@pytest.mark.parametrize("kind", KINDS)
def test_level_of_noise_alone(kind):
    noise = 50 * make(kind, 192)
    result = estimate_unpadded(noise, ramp=kind not in BLURRED)
    assert result.std_hu == pytest.approx(50, rel=0.1)  # The accuracy that the docs state.


@pytest.mark.parametrize("width", [0.01, 0.7])
def test_spectrum_beside_anatomy(width):
    result = estimate_unpadded(BODY + 80 * make(width, 256), ramp=False)
    expected = Spectrum.from_power(blurred_amplitude(width) ** 2).amplitude
    # The outer rings hold few cosines, and the innermost ones anatomy.
    np.testing.assert_allclose(result.amplitude[2:-2], expected[2:-2], rtol=0.12, atol=0.05)
    texture = CorrelatedNoise(result.amplitude, result.level)
    assert float(np.mean(texture.filter() ** 2)) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("kind", ["ramp", "hamming", 0])
def test_anatomy_is_not_taken_for_noise_of_low_frequency(kind):
    noise, frequency = 60 * make(kind, 256), compute_radial_frequency((256, 256))
    result, low = estimate_unpadded(BODY + noise), frequency < 0.08
    power = np.abs(np.fft.fft2(noise, norm="ortho")) ** 2 / np.mean(noise**2)
    estimated = np.asarray(CorrelatedNoise(result.amplitude, result.level).filter()) ** 2
    assert estimated[low].mean() == pytest.approx(power[low].mean(), rel=0.3)


def test_map_follows_the_level():
    truth, body = (
        60 * np.exp(np.linspace(-0.5, 0.5, 256)) * np.ones((256, 1)),
        compute_body_mask(BODY),
    )
    result = estimate_unpadded(BODY + truth * make(0.7, 256), ramp=False)
    assert rms(np.log(result.std_hu * result.level / truth)[body]) < 0.08  # A flat map gives 0.22.
    assert rms(result.level[body]) == pytest.approx(1, abs=0.02)


def test_clipped_air_and_padding_are_not_read_as_quiet():
    noisy, padding = np.maximum(BODY + 60 * make(0.7, 256), -1000), no_padding(BODY)
    padding[:, :70] = True
    result = estimate(np.where(padding, 0, noisy), padding)
    assert result.std_hu == pytest.approx(60, rel=0.1)
    assert result.level.min() > 0.8


def test_a_given_spectrum_is_kept_and_its_level_fitted():
    amplitude = blurred_amplitude(0.7)
    result = estimate_unpadded(BODY + 60 * make(0.7, 256), amplitude=amplitude)
    np.testing.assert_allclose(result.amplitude, Spectrum.from_power(amplitude**2).amplitude)
    assert result.std_hu == pytest.approx(60, rel=0.1)


@pytest.mark.parametrize("kind", [0, 0.7, "ramp", "hamming"])
def test_real_slices_and_their_crops(real_slices, kind):
    field, crop = make(kind, 512), np.s_[192:320, 192:320]
    for index, (hu, padding) in enumerate(real_slices):
        added, body = (25, 80)[index % 2], compute_body_mask(hu)
        noise, own = added * field / rms(field[body]), estimate(hu, padding).std_hu
        result = estimate(hu + noise, padding, ramp=kind not in BLURRED)
        assert result.std_hu == pytest.approx(np.hypot(added, own), rel=0.1)
        if own <= 20 or added == 80:
            assert compute_excess_noise(result.std_hu) == pytest.approx(added, rel=0.2)
        if added == 80:
            expected = np.hypot(rms(noise[crop]), own)
            assert estimate_unpadded((hu + noise)[crop]).std_hu == pytest.approx(expected, rel=0.2)


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="Known misses: see docs/low-dose.md.")
@pytest.mark.parametrize(("patient", "kind"), [("tcga-17-z059", 0.7), ("tcga-17-z052", "ramp")])
def test_weak_noise_on_two_chest_scans(read_real_slices, patient, kind):
    ((hu, padding),), field = read_real_slices(patient), make(kind, 512)
    noisy = hu + 25 * field / rms(field[compute_body_mask(hu)])
    expected = np.hypot(25, estimate(hu, padding).std_hu)
    result = estimate(noisy, padding, ramp=kind not in BLURRED)
    assert result.std_hu == pytest.approx(expected, rel=0.1)


def test_the_threshold_rule_is_small_at_a_normal_dose_and_rises_without_a_jump():
    totals = np.arange(0, 120, 0.1)
    levels = np.array([compute_excess_noise(total) for total in totals])
    assert (levels[totals <= 20] == 2).all()
    assert 0 <= np.diff(levels).min() <= np.diff(levels).max() < 0.7
    for own in (5, 12, 20):
        for added in (25, 40, 80):
            result = np.interp(np.hypot(own, added), totals, levels)
            assert result == pytest.approx(added, rel=0.2)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.integers(32, 90), st.integers(32, 90), st.sampled_from([0, 1, 30, 1e3]), st.floats(0, 2e3)
)
def test_any_slice_of_tissue_gives_a_usable_texture(rows, columns, std, mean):
    result = estimate_unpadded(np.random.default_rng(rows).normal(mean, std, (rows, columns)))
    assert result.std_hu == pytest.approx(std, rel=0.2, abs=0.01)
    assert result.level.shape == (rows, columns)
    assert LEVEL_RANGE[0] <= result.level.min() <= result.level.max() <= LEVEL_RANGE[1]
    assert (result.amplitude > 0).all()


@pytest.mark.parametrize(
    ("hu", "message"),
    [
        (-1000 + 20 * make(0, 64), "too little tissue"),
        (np.zeros((8, 64)), "32 x 32"),
        (np.full((64, 64), np.nan), "not finite"),
    ],
)
def test_slices_without_evidence_are_refused(hu, message):
    with pytest.raises(UserError, match=message):
        estimate_unpadded(hu)


def gaussian_spectrum(frequencies, std_hu, width_mm):
    """White noise blurred by a Gaussian. It integrates to std_hu² over the plane."""
    return (
        std_hu**2 * 4 * np.pi * width_mm**2 * np.exp(-((2 * np.pi * width_mm * frequencies) ** 2))
    )


@pytest.mark.parametrize("pixel_mm", [0.5, 0.8])
def test_a_table_gives_its_integral_at_any_pixel_size(pixel_mm):
    frequencies = np.linspace(0, 1, 80)
    result = from_spectrum(frequencies, gaussian_spectrum(frequencies, 30, 0.8), pixel_mm)
    assert result.std_hu == pytest.approx(30, rel=0.03)  # Straight lines between the knots.


def test_a_flat_table_up_to_nyquist_is_white():
    result = from_spectrum([0, 1], [100, 100], 0.5)
    assert result.std_hu == pytest.approx(20)
    np.testing.assert_allclose(result.amplitude, 1)


@pytest.mark.parametrize(
    ("frequencies", "power", "message"),
    [
        ([0, 7], [1, 1], "cycles per mm"),
        ([0, 0.07], [1, 1], "cycles per mm"),
        ([0.5, 0], [1, 1], "rising"),
        ([0, 0.5], [1, -1], "0 or more"),
        ([0, 0.5], [0, 0], "no power"),
        ([0, 0.5], [1], "one power for each"),
    ],
)
def test_bad_tables_are_refused(frequencies, power, message):
    with pytest.raises(UserError, match=message):
        from_spectrum(frequencies, power, 0.7)


def test_a_phantom_gives_its_spectrum_on_the_scans_pixels():
    disc = np.where(np.hypot(*np.ogrid[-1:1:160j, -1:1:160j]) < 0.9, 0, -1000)
    volume = np.stack([disc * 0 - 1000, *(disc + 30 * make(1.0, 160, seed) for seed in range(3))])
    result = estimate_phantom_spectrum(volume, no_padding(volume), 0.5, 0.4, ramp=False)
    expected = Spectrum.from_power(gaussian_spectrum(FREQUENCIES / 0.4, 30, 0.5))
    assert result.std_hu == pytest.approx(30, rel=0.1)
    np.testing.assert_allclose(result.amplitude[2:], expected.amplitude[2:], rtol=0.1, atol=0.1)


def test_a_patient_is_no_phantom():
    with pytest.raises(UserError, match="uniform"):
        estimate_phantom_spectrum(BODY[None], no_padding(BODY[None]), 1.0, 1.0)
