"""Sinograms from other projectors, through the command line and `ctsde.reconstruct`."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import transform

import ctsde as package

pytestmark = pytest.mark.usefixtures("skip_plots")

PIXEL_MM, WATER_PER_MM = 0.78, 0.02
ANGLES_DEG = np.linspace(0, 180, 32, endpoint=False)
# The prior is wide, so that the posterior mean follows the data.
OVERRIDES = {
    "model.mean_hu": -600,
    "model.std_hu": 400,
    "sampling.steps": 4,
    "sampling.iterations": 2,
    "sampling.num_samples": 4,
}
FLAGS = {key.replace(".", "__"): value for key, value in OVERRIDES.items()} | {
    "config": "gaussian",
    "mode": "posterior",
    "input": "sinogram.npy",
    "workdir": "out",
    "measurement__operator": "radon",
    "measurement__views": len(ANGLES_DEG),
    "measurement__pixel_mm": PIXEL_MM,
    "measurement__sinogram_std": 1e-3,
}


def build_phantom(shape):
    """An off-centre ellipse of soft tissue with a dense insert, in HU above air."""
    row, column = np.indices(shape) - np.reshape(shape, (2, 1, 1)) / 2
    body = np.hypot((row + 1) / 9.5, (column - 0.5) / 11.5) < 1
    return ndimage.gaussian_filter(1040.0 * body + 500 * (np.hypot(row - 3, column + 5) < 2), 0.7)


def project_with_skimage(phantom, circle=True):
    return transform.radon(phantom * WATER_PER_MM / 1000, ANGLES_DEG, circle=circle)


def assert_position_and_mean(mean_hu, phantom):
    actual = mean_hu + 1000
    shift = np.subtract(ndimage.center_of_mass(actual), ndimage.center_of_mass(phantom))
    assert np.hypot(*shift) < 0.1
    assert actual.mean() == pytest.approx(phantom.mean(), abs=2)
    interior = ndimage.binary_erosion(phantom > 900, iterations=2)
    assert actual[interior].mean() == pytest.approx(phantom[interior].mean(), abs=2)


@pytest.mark.parametrize("circle", [True, False])
@pytest.mark.parametrize("size", [32, 33])
def test_skimage_sinograms_recover_position_and_mean(ctsde, read, size, circle):
    phantom = build_phantom((size, size))
    np.save("sinogram.npy", project_with_skimage(phantom, circle))
    ctsde(**FLAGS, measurement__convention="skimage", measurement__image_size=size)
    assert_position_and_mean(read("out/mean.nii.gz").T, phantom)


def test_python_and_a_measurement_file_give_the_same_result(ctsde, read):
    phantom = build_phantom((32, 32))
    sinogram = project_with_skimage(phantom)
    fields = {"convention": "skimage", "shape": (32, 32), "angles_deg": ANGLES_DEG}
    arguments = package.convert_sinogram(sinogram, pixel_mm=PIXEL_MM, sinogram_std=1e-3, **fields)
    assert arguments.noise.std == pytest.approx(1e-3 * PIXEL_MM)
    result = package.reconstruct(*arguments, config="gaussian", overrides=OVERRIDES)
    assert_position_and_mean(result.mean, phantom)

    np.savez("sinogram.npz", data=sinogram * PIXEL_MM, sinogram_scale=1, **fields)
    ctsde(**FLAGS | {"input": "sinogram.npz", "measurement__sinogram_std": 1e-3 * PIXEL_MM})
    assert_position_and_mean(read("out/mean.nii.gz").T, phantom)


@pytest.mark.parametrize("circle", [True, False])
@pytest.mark.parametrize("shape", [(35, 32), (33, 36)])
def test_the_center_of_a_rectangular_image_matches_skimage(shape, circle):
    phantom = build_phantom(shape)
    data, operator, _ = package.convert_sinogram(
        project_with_skimage(phantom, circle),
        convention="skimage",
        shape=shape,
        pixel_mm=PIXEL_MM,
        angles_deg=ANGLES_DEG,
        photons=1e5,
    )
    np.testing.assert_allclose(operator.apply(phantom), data, atol=0.02 * data.max())


def test_astra_has_views_first_and_lengths_in_pixels():
    """The rays are those of ASTRA's `fanflat` geometry, through a Gaussian of known integrals."""
    source, detector, width, center, std = 80.0, 40.0, 1.3, 4 + 3j, 3.0
    rotation = np.exp(2j * np.radians(ANGLES_DEG))[:, None]
    direction = (width * (np.arange(60) - 29.5) + 1j * (source + detector)) * rotation
    distance = ((center + 1j * source * rotation) / direction).imag * abs(direction)
    sinogram = WATER_PER_MM * std * np.sqrt(2 * np.pi) * np.exp(-0.5 * (distance / std) ** 2)
    data, operator, _ = package.convert_sinogram(
        sinogram,
        convention="astra",
        shape=(32, 32),
        pixel_mm=PIXEL_MM,
        angles_deg=2 * ANGLES_DEG,
        source_mm=source * PIXEL_MM,
        detector_mm=width * PIXEL_MM * source / (source + detector),
        photons=1e5,
    )
    row, column = np.indices((32, 32)) - 15.5
    image = 1000 * np.exp(-0.5 * (abs(column - 1j * row - center) / std) ** 2)
    np.testing.assert_allclose(operator.apply(image), data, atol=0.02 * data.max())


def test_geometry_flags_reproduce_the_skimage_convention(ctsde, read):
    phantom = build_phantom((32, 32))
    np.save("sinogram.npy", project_with_skimage(phantom).T * PIXEL_MM / 2)
    ctsde(
        **{name: value for name, value in FLAGS.items() if name != "measurement__views"},
        measurement__angles_deg=",".join(map(str, ANGLES_DEG)),
        measurement__shape="32,32",
        measurement__detectors=32,
        measurement__offset_mm=-PIXEL_MM / 2,
        measurement__center_mm=f"{PIXEL_MM / 2},{-PIXEL_MM / 2}",
        measurement__water_per_mm=WATER_PER_MM / 2,
    )
    assert_position_and_mean(read("out/mean.nii.gz").T, phantom)


def test_mistakes_are_refused_before_sampling(ctsde, run_expecting_error, tmp_path):
    sinogram = project_with_skimage(build_phantom((32, 32)))
    flags = FLAGS | {"measurement__image_size": 32}
    np.save("sinogram.npy", sinogram)
    assert "fits when transposed" in run_expecting_error(**flags)
    assert "image_size to 32" in run_expecting_error(**FLAGS, measurement__convention="skimage")
    assert "without --simulate" in run_expecting_error(
        "--simulate", **FLAGS, measurement__convention="skimage"
    )
    assert "without measurement.shape" in run_expecting_error(**flags, measurement__shape="32,32")
    np.save("sinogram.npy", sinogram.T)
    assert "pixel size" in run_expecting_error(**flags)
    assert not list(tmp_path.glob("out/*.nii.gz"))
    ctsde(**flags, measurement__check_data=False)

    arguments = package.convert_sinogram(
        sinogram.T, shape=(32, 32), pixel_mm=PIXEL_MM, angles_deg=ANGLES_DEG, sinogram_std=1e-3
    )
    with pytest.raises(package.UserError, match="pixel size"):
        package.reconstruct(*arguments, config="gaussian")
