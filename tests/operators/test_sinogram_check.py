from dataclasses import replace

import jax
import numpy as np
import pytest

from ctsde.ct_io.phantoms import abdomen
from ctsde.errors import UserError
from ctsde.operators.geometry import Geometry, even_angles
from ctsde.operators.measurement import simulate
from ctsde.operators.noise import GaussianNoise, PhotonNoise
from ctsde.operators.radon import radon
from ctsde.operators.sinogram_check import check_sinograms

SIZE, PIXEL_MM = 40, 10.0
BODY = abdomen(0, SIZE)[0]
RADIUS = np.hypot(*(np.indices(BODY.shape) - (SIZE - 1) / 2))
PARALLEL = Geometry(BODY.shape, PIXEL_MM, even_angles(48), detectors=48)
FAN = replace(PARALLEL, angles_deg=even_angles(48, 360), source_mm=450.0)
NOISE = PhotonNoise(1e5)


def simulate_sinogram(geometry=PARALLEL, hu=BODY, noise=NOISE):
    return simulate(jax.random.key(0), hu, radon(geometry), noise)


VALID_CASES = {
    "sparse": (replace(PARALLEL, angles_deg=even_angles(3)), BODY, NOISE),
    "limited angle": (replace(PARALLEL, angles_deg=even_angles(48, 15)), BODY, NOISE),
    "fan beam": (FAN, BODY, NOISE),
    "truncated": (replace(PARALLEL, detectors=12), BODY, NOISE),
    "offset detector": (replace(FAN, offset_mm=180.0), BODY, NOISE),
    "low dose": (PARALLEL, BODY, PhotonNoise(20)),
    "Gaussian noise": (PARALLEL, BODY, GaussianNoise(2.0)),
    "air": (PARALLEL, np.full(BODY.shape, -1000), NOISE),
    "crop of lung": (PARALLEL, np.full(BODY.shape, -800), NOISE),
    "head": (PARALLEL, np.select([RADIUS < 11, RADIUS < 14], [30, 1200], -1000), PhotonNoise(1e9)),
    "small object": (PARALLEL, np.where(RADIUS < 1.5, 0, -1000), NOISE),
}


@pytest.mark.parametrize("name", VALID_CASES)
def test_valid_data_are_accepted(name):
    geometry, hu, noise = VALID_CASES[name]
    check_sinograms([simulate_sinogram(geometry, hu, noise)], radon(geometry), noise)


@pytest.mark.parametrize(
    ("actual", "stated", "expected_message"),
    [
        (replace(PARALLEL, angles_deg=FAN.angles_deg), PARALLEL, "twice the stated arc"),
        (PARALLEL, replace(PARALLEL, angles_deg=FAN.angles_deg), "half the stated arc"),
        (replace(FAN, angles_deg=even_angles(48, -360)), FAN, "opposite sense"),
        (replace(PARALLEL, offset_mm=-30.0), replace(PARALLEL, offset_mm=20.0), r"about -5\.0 "),
        (PARALLEL, replace(PARALLEL, shape=(24, 24)), "larger than 24 x 24"),
    ],
)
def test_a_wrong_geometry_is_named(actual, stated, expected_message):
    hu = np.roll(BODY, 5, axis=0)  # A centred ellipse would fit either sense of rotation.
    with pytest.raises(UserError, match=expected_message):
        check_sinograms([simulate_sinogram(actual, hu)], radon(stated), NOISE)


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (np.transpose, "fits when transposed"),
        (np.negative, "not negative"),
        (lambda data: np.exp(-data), r"-ln\(counts / photons\)"),
        (lambda data: data / 0.78, "pixel size"),
        (lambda data: data * 0.7, "pixel size"),
        (lambda data: data * 50, "relative to water"),
    ],
)
def test_wrong_values_are_named(corrupt, expected_message):
    with pytest.raises(UserError, match=expected_message):
        check_sinograms([corrupt(simulate_sinogram())], radon(PARALLEL), GaussianNoise(0.02))
