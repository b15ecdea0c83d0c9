import numpy as np
import pytest
from skimage.transform import iradon, radon

from ctsde.errors import UserError
from ctsde.low_dose import simulation
from ctsde.low_dose.simulation import VIEWS, simulate, simulate_level
from ctsde.metrics import compute_body_mask

ROWS, COLUMNS = np.ogrid[-1:1:96j, -1:1:96j]
INSIDE = (ROWS / 0.6) ** 2 + (COLUMNS / 0.9) ** 2 < 1
WATER = np.where(INSIDE, 0, -1000).astype(np.float32)


def noise(pixel_mm=3.0, photons=1e4, kernel="soft", seed=0):
    return simulate(WATER, pixel_mm, photons, kernel, np.random.default_rng(seed)) - WATER


@pytest.mark.parametrize(("kernel", "filter_name"), [("soft", "hann"), ("sharp", "ramp")])
def test_noise_matches_scikit_image(kernel, filter_name):
    angles, gain = np.linspace(0, 180, VIEWS, endpoint=False), 0.02 * 3.0 / 1000
    integrals = radon((WATER + 1000) * gain, angles)
    error = np.random.default_rng(1).normal(0, np.exp(integrals / 2) / 1e4**0.5)
    ours, theirs = noise(kernel=kernel), iradon(error, angles, filter_name=filter_name) / gain
    for axis, order in [(0, 0), (0, 1), (1, 1)]:
        ratio = np.diff(ours, order, axis)[30:66, 20:76].std()
        ratio /= np.diff(theirs, order, axis)[30:66, 20:76].std()
        assert ratio == pytest.approx(1, abs=0.12)  # Three standard errors of 600 free values.


def test_a_quarter_of_the_dose_doubles_the_noise_and_moves_no_mean():
    full, quarter = noise(photons=4e4)[INSIDE], noise(seed=1)[INSIDE]
    assert quarter.std() / full.std() == pytest.approx(2, rel=0.1)
    assert abs(quarter.mean()) < 0.05 * quarter.std()


def test_edges_stay_sharp():
    assert np.abs(noise(photons=1e12)).max() < 0.1


@pytest.mark.parametrize("kernel", simulation.KERNELS)
def test_a_level_is_met_at_about_the_dose_that_gives_it(kernel):
    noisy = simulate_level(WATER, 3.0, 40.0, kernel, np.random.default_rng(0))
    assert np.sqrt(np.mean((noisy - WATER)[compute_body_mask(WATER)] ** 2)) == pytest.approx(
        40, rel=1e-4
    )
    dose = simulation._estimate_dose(40.0, *simulation._project_slice(WATER, 3.0, kernel), kernel)
    assert noise(photons=dose.photons, kernel=kernel)[INSIDE].std() == pytest.approx(40, rel=0.1)


def test_a_slice_of_air_of_any_shape_gets_the_level_everywhere():
    air = np.full((9, 20), -1024.0)
    noisy = simulate_level(air, 1.0, 30.0, "sharp", np.random.default_rng(0))
    assert np.sqrt(np.mean((noisy - air) ** 2)) == pytest.approx(30, rel=1e-4)


def test_nothing_is_compiled_again():
    noise()
    before = simulation._project._cache_size(), simulation._reconstruct._cache_size()
    simulate_level(WATER.T.astype(float), 0.7, 25, "sharp", np.random.default_rng(0))
    assert (simulation._project._cache_size(), simulation._reconstruct._cache_size()) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"kernel": "B30"}, "soft or sharp"), ({"photons": 0}, "dose"), ({"pixel_mm": 0}, "pixel")],
)
def test_bad_settings_are_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        noise(**arguments)
