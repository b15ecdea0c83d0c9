import jax
import numpy as np
import pytest

from ctsde.errors import UserError
from ctsde.operators.geometry import Geometry, even_angles
from ctsde.operators.measurement import Measurement, measured, simulate
from ctsde.operators.noise import GaussianNoise, PhotonNoise
from ctsde.operators.radon import radon
from ctsde.operators.structured import inpaint
from ctsde.units import IntensityMap

SHAPE, UNITS, KEY = (64, 64), IntensityMap(), jax.random.key(0)
RADIUS = np.hypot(*(np.indices(SHAPE) - 31.5))
WATER_DISC = -1000 * np.clip((RADIUS - 22) / 6, 0, 1)
RADON = radon(Geometry(SHAPE, 5.0, even_angles(100)))
INPAINT = inpaint(RADIUS > 15)


@pytest.mark.parametrize(
    ("operator", "noise"),
    [(RADON, PhotonNoise()), (RADON, GaussianNoise(0.02)), (INPAINT, GaussianNoise(20.0))],
)
def test_the_truth_has_a_residual_of_one(operator, noise):
    measurement = measured(simulate(KEY, WATER_DISC, operator, noise), operator, noise, UNITS)
    residual = jax.jit(Measurement.residual)
    tolerance = 4 / np.sqrt(2 * np.sum(operator.observed()))  # Four standard errors.
    assert residual(measurement, UNITS.to_model(WATER_DISC)) == pytest.approx(1, abs=tolerance)
    assert residual(measurement, UNITS.to_model(WATER_DISC + 100)) > 3


def test_sinograms_are_in_attenuation_and_fbp_returns_hounsfield_units():
    noise = PhotonNoise(1e10)
    data = simulate(KEY, WATER_DISC, RADON, noise)
    assert data[0, 0] == pytest.approx(0, abs=1e-3)
    assert data.max() == pytest.approx(0.02 * 250, rel=0.01)  # 250 mm of water.
    hu = UNITS.to_hu(jax.jit(Measurement.reconstruct)(measured(data, RADON, noise, UNITS)))
    np.testing.assert_allclose(hu[RADIUS < 18], 0, atol=10)  # 1% of the contrast.
    np.testing.assert_allclose(hu[RADIUS > 31].mean(), -1000, atol=10)


def test_photon_noise_is_unbiased_at_low_counts_and_finite_at_none():
    noise, rng = PhotonNoise(1000), np.random.default_rng(0)
    data = noise.corrupt(rng, np.full(200_000, np.log(1000 / 20)))
    # Four standard errors. Without the half count the bias is 0.026.
    assert data.mean() == pytest.approx(np.log(1000 / 20), abs=4 / np.sqrt(20 * data.size))
    assert np.isfinite(noise.std_of(noise.corrupt(rng, np.full(5, 30.0)))).all()


def test_what_lies_in_a_hole_is_ignored():
    data = np.where(RADIUS > 15, 40.0, np.nan)
    hu = UNITS.to_hu(measured(data, INPAINT, GaussianNoise(1.0), UNITS).reconstruct())
    np.testing.assert_allclose(hu, np.nan_to_num(data), atol=1e-3)


@pytest.mark.parametrize(
    ("data", "operator", "cause"),
    [
        (np.zeros(RADON.data_shape).T, RADON, "transposed"),
        (np.zeros((3, 3)), RADON, r"\(views, detectors\)"),
        (np.full(RADON.data_shape, np.nan), RADON, "NaN"),
        (np.full(RADON.data_shape, 1j), RADON, "real"),
        (np.full(RADON.data_shape, 5000), RADON, "not counts"),
        (np.zeros(SHAPE), INPAINT, "only to sinograms"),
    ],
)
def test_bad_data_are_refused(data, operator, cause):
    with pytest.raises(UserError, match=cause):
        measured(data, operator, PhotonNoise(), UNITS)
