"""Blind denoising with the bundled prior."""

from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from ctsde import denoise, metrics
from ctsde.ct_io import spectrum_file
from ctsde.ct_io.phantoms import abdomen
from ctsde.errors import UserError
from ctsde.models.analytic import PixelMixture
from ctsde.posterior import threshold_rule
from ctsde.posterior.scanner_noise import DiffusionRange, ScannerNoiseModel

pytestmark = pytest.mark.usefixtures("skip_plots")

QUICK = {"mode": "posterior", "workdir": "out", "sampling__num_samples": 4}
CLEAN = abdomen(3, 512)[:, 160:288, 100:228]
PIXEL_MM = 300 / 512


def draw_correlated_noise(std, seed=0):
    noise = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=CLEAN.shape), (0, 0.7, 0.7)
    )
    return (noise * std / noise.std()).astype(np.float32)


def compute_body_error(image):
    return np.sqrt(np.mean((image - CLEAN)[:1][CLEAN > -500] ** 2))


@pytest.fixture
def noisy(scan):
    return scan(
        size=512,
        hu=np.concatenate([CLEAN + draw_correlated_noise(50), draw_correlated_noise(20, 1) - 1000]),
    )


def test_a_scan_alone_is_enough_even_with_a_slice_of_air(ctsde, noisy, read):
    ctsde(**QUICK, input=noisy)
    scores = read("out/metrics.json")
    assert scores["total_noise_hu"] == pytest.approx(50, rel=0.2)
    assert scores["estimated_noise_hu"] == pytest.approx(0.8**0.5 * scores["total_noise_hu"])
    assert compute_body_error(read("out/mean.nii.gz")) < 0.85 * compute_body_error(read(noisy))
    assert "Removed (input" in Path("out/report.html").read_text()


def test_a_routine_scan_is_denoised_according_to_its_dose_fraction(ctsde, scan, read):
    text = ctsde(**QUICK, input=scan(size=512, hu=CLEAN)).text
    assert all(label in text for label in ("Measured noise", "Noise to remove", "had 20% of it"))
    scores = read("out/metrics.json")
    assert scores["removed_hu"] > 0.3 * scores["total_noise_hu"]
    half = denoise(CLEAN, dose_fraction=0.5, spacing_mm=PIXEL_MM, num_samples=4)
    assert half.metrics["estimated_noise_hu"] == pytest.approx(0.5**0.5 * scores["total_noise_hu"])
    assert 0.5 < half.metrics["removed_hu"] / scores["removed_hu"] < 0.9


@pytest.mark.parametrize("fraction", [0.1, 0.25, 0.5])
def test_uniform_tissue_retains_the_dose_fraction_despite_the_priors_own_noise(fraction):
    prior, diffusion = PixelMixture.gaussian(0.0, 8.0), DiffusionRange(40.0, fraction)
    gain = float(prior.denoise(np.ones(1), 40.0)[0])
    retained_variance = ScannerNoiseModel().compute_retained_variance(diffusion)
    assert gain + retained_variance * (1 - gain) == pytest.approx(fraction)


def test_simulated_low_dose_is_scored_blind(ctsde, scan, read):
    ctsde("--simulate", **QUICK, input=scan(size=512, hu=CLEAN), measurement__low_dose_hu=60)
    scores = read("out/metrics.json")
    assert scores["total_noise_hu"] == pytest.approx(60, rel=0.2)
    assert min(scores["psnr_mean"], scores["psnr_total_variation"]) > scores["psnr_input"] + 2
    assert any("Set measurement.dose_fraction" in caution for caution in scores["cautions"])
    spectra = scores["noise_power_spectra"]
    assert list(spectra) == ["frequency_per_mm", "input", "mean", "samples", "truth"]
    assert spectra["input"][4] > spectra["samples"][4] > spectra["mean"][4]
    assert "Noise power spectra" in Path("out/report.html").read_text()


def test_a_simulated_dose_fraction_scales_the_variance_of_the_scans_own_noise(ctsde, scan, read):
    path = scan(size=512, hu=CLEAN + draw_correlated_noise(20))
    text = ctsde("--simulate", **QUICK, input=path, measurement__dose_fraction=0.25).text
    assert "Set measurement.dose_fraction" not in text
    added_std = np.std((read("out/noisy.nii.gz") - read(path))[CLEAN > -500])
    assert added_std == pytest.approx(3**0.5 * np.hypot(20, 10), rel=0.15)


def test_padding_of_the_reference_is_not_scored():
    noisy, reference = CLEAN + draw_correlated_noise(50), CLEAN.copy()
    reference[:, :, 96:] = -3024
    result = denoise(noisy, reference=reference, spacing_mm=PIXEL_MM, num_samples=4)
    expected = metrics.psnr(noisy[..., :96], CLEAN[..., :96])
    assert result.metrics["psnr_input"] == pytest.approx(expected, abs=1e-3)
    assert result.std[..., 96:].mean() > 5


def test_the_threshold_rules_trial_sample_corrects_a_low_estimate(ctsde, noisy, read, monkeypatch):
    monkeypatch.setattr(threshold_rule, "compute_excess_noise", lambda total_hu: 0.6 * total_hu)
    command = QUICK | {"input": noisy, "slices": 0, "measurement__dose_rule": "threshold"}
    ctsde(**command, measurement__trial_sample=False)
    noise_hu = read("out/metrics.json")["estimated_noise_hu"]
    error_hu = compute_body_error(read("out/mean.nii.gz"))
    ctsde("--overwrite", **command)
    assert noise_hu < 35 < read("out/metrics.json")["estimated_noise_hu"] < 55
    assert compute_body_error(read("out/mean.nii.gz")) < 0.9 * error_hu


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"measurement__dose_fraction": 25}, "below 1"),
        ({"measurement__dose_fraction": 0.5, "measurement__noise_hu": 50}, "no effect"),
        ({"measurement__dose_fraction": 0.5, "noise_spectrum": "nps.csv"}, "--noise_spectrum"),
        ({"measurement__trial_sample": True}, "dose_rule=threshold"),
    ],
)
def test_contradictory_dose_settings_are_refused(
    run_expecting_error, noisy, options, expected_message
):
    Path("nps.csv").write_text("0,1\n1,1")
    assert expected_message in run_expecting_error(**QUICK, input=noisy, **options)


def test_a_given_spectrum_or_phantom(ctsde, run_expecting_error, noisy, scan, read):
    frequency = np.linspace(0, 0.71, 30)
    power = 50**2 * 4 * np.pi * 0.7**2 * np.exp(-((2 * np.pi * 0.7 * frequency) ** 2))
    table = np.stack([frequency / PIXEL_MM, power * PIXEL_MM**2], axis=1)
    np.savetxt("nps.csv", table, delimiter=",", header="frequency,power", comments="")
    ctsde(**QUICK, input=noisy, noise_spectrum="nps.csv", slices=0)
    assert read("out/metrics.json")["estimated_noise_hu"] == pytest.approx(50, rel=0.05)
    np.savetxt("nps.csv", table * [1, 100])
    assert "HU² mm²" in run_expecting_error(**QUICK, input=noisy, noise_spectrum="nps.csv")
    water = np.where(np.hypot(*np.ogrid[-64:64, -64:64]) < 55, 0, -1000) + draw_correlated_noise(
        10, 2
    )
    phantom = scan("water.nii", size=512, hu=water.astype(np.float32))
    ctsde("--overwrite", **QUICK, input=noisy, noise_phantom=phantom, slices=0)
    assert read("out/metrics.json")["total_noise_hu"] == pytest.approx(50, rel=0.2)


def test_a_level_is_never_assumed_or_taken_against_the_evidence(
    run_expecting_error, noisy, trained, scan
):
    assert "6.25 mm" in run_expecting_error(**QUICK, input=scan("coarse.nii"))
    assert "measurement.noise_hu" in run_expecting_error(**QUICK, input=noisy, checkpoint=trained)
    assert "not white" in run_expecting_error(**QUICK, input=noisy, measurement__noise_hu=50)
    assert "at most about" in run_expecting_error(**QUICK, input=noisy, measurement__noise_hu=300)
    assert "--simulate" in run_expecting_error(**QUICK, input=noisy, measurement__photons=1e4)


def test_the_pixel_size_of_an_array_reaches_the_checks(run_expecting_error):
    np.save("scan.npy", CLEAN)
    Path("nps.csv").write_text("0,1\n1,1")
    assert "3.2 mm" in run_expecting_error(**QUICK, input="scan.npy", measurement__pixel_mm=3.2)
    assert "pixel_mm" in run_expecting_error(**QUICK, input="scan.npy", noise_spectrum="nps.csv")
    for options in ({"spacing_mm": 3.2}, {"overrides": {"measurement.pixel_mm": 3.2}}):
        with pytest.raises(UserError, match=r"3\.2 mm"):
            denoise(CLEAN, **options)


@pytest.mark.parametrize(
    "text",
    [
        "0,10\n0.25,40.5\n0.5,3",
        '\ufeff"Water, 120 kV"\r\n\r\nf [1/mm];NPS\r\n0,5;3\r\n0,25;40,5\r\n0;10\r\n;\r\n',
        "# comment\n0.0e0\t10\n 0.25\t 40.5\n0.5\t3 # end\n",
        "#f,power\n0.0   10\n#0.1 7\n0.25  40.5\n#last row\n0.5   3\n",
        "0,0;10,0\n0,25;40,5\n0,5;3,0",
        '0,10\n"0,25","40,5"\n"0,5",3',
        '"0","10",\n"0,25","40,5",\n"0,5","3",\n',
    ],
)
def test_spectra_as_people_save_them(tmp_path, text):
    (tmp_path / "nps.csv").write_text(text, encoding="utf-8", newline="")
    assert np.array(spectrum_file.read(tmp_path / "nps.csv")).tolist() == [
        [0, 0.25, 0.5],
        [10, 40.5, 3],
    ]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("0,1\n0.1,n/a\n0.2,3", "Line 2"),
        ("0,1\n#DIV/0!,2\n0.2,3", "Line 2"),
        ("0;1\n0,1;2\n#WERT!;#WERT!", "Line 3"),
        ("f,power\n#N/A,#N/A\n0.1,2\n0.2,3", "Line 2"),
        ("0 1\n#### 2\n0.2 3", "Line 2"),
        ("0,1\n0.1,nan\n0.2,3", "Line 2"),
        ("n/a,1\n0.1,2\n0.2,3", "Line 1"),
        ("1,0\n9,0.1\n3,0.2", "first column"),
        ("0,1,2\n0.1,2,3", "Line 1"),
        ("f (1/cm),power\n0,1\n1,2", "centimetres"),
        ("0;1,250\n1;2", "ambiguous"),
    ],
)
def test_unclear_spectra_are_refused(tmp_path, text, expected_message):
    (tmp_path / "nps.csv").write_text(text)
    with pytest.raises(UserError, match=expected_message):
        spectrum_file.read(tmp_path / "nps.csv")
