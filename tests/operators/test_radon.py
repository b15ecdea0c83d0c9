import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage import transform

from ctsde.errors import UserError
from ctsde.operators.geometry import Geometry, even_angles
from ctsde.operators.radon import WATER_PER_MM, Radon, radon
from ctsde.tests.operators.catalogue import matrix_of

SHAPE, PIXEL_MM = (160, 192), 2.0
ELLIPSES = [(1000, (10, -5), (150, 110)), (500, (-60, 40), (30, 45)), (-700, (70, -30), (40, 25))]
"""HU above air, then the centre and the half-axes in mm, as (x, y) with y up."""

apply, adjoint, fbp = Radon.apply, Radon.adjoint, jax.jit(Radon.reconstruct)


def phantom(fine=4):
    y, x = ((np.arange(n * fine) - (n * fine - 1) / 2) * PIXEL_MM / fine for n in SHAPE)
    image = sum(
        hu * (np.hypot((x - cx) / ax, (-y[:, None] - cy) / ay) < 1)
        for hu, (cx, cy), (ax, ay) in ELLIPSES
    )
    return image.reshape(SHAPE[0], fine, SHAPE[1], fine).mean(axis=(1, 3), dtype=np.float32)


def exact_sinogram(geometry):
    """Chords of the ellipses, along rays built from the documented convention."""
    theta = np.radians(geometry.angles_deg)[:, None, None]
    lateral = np.concatenate([np.cos(theta), np.sin(theta)], axis=-1)
    forward = np.concatenate([-np.sin(theta), np.cos(theta)], axis=-1)
    cells = np.arange(geometry.detector_count) - (geometry.detector_count - 1) / 2
    point = (geometry.offset_mm + geometry.pitch_mm * cells)[:, None] * lateral
    direction = forward + point / geometry.source_mm
    direction /= np.linalg.norm(direction, axis=-1, keepdims=True)
    total = 0
    for hu, centre, axes in ELLIPSES:
        p, d = (point - centre) / axes, direction / axes
        dd, pd, pp = (d * d).sum(-1), (p * d).sum(-1), (p * p).sum(-1)
        total += hu * 2 * np.sqrt(np.maximum(pd**2 - dd * (pp - 1), 0)) / dd
    return total * WATER_PER_MM / 1000


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("source_mm", "arc_deg"), [(math.inf, 180), (math.inf, 360), (500, 360), (500, 240)]
)
def test_projection_and_fbp_match_analytic_ellipses(source_mm, arc_deg):
    angles = tuple(np.add(even_angles(240, arc_deg), 200))
    geometry = Geometry(SHAPE, PIXEL_MM, angles, 320, 1.7, offset_mm=9.0, source_mm=source_mm)
    operator, image, sinogram = radon(geometry), phantom(), exact_sinogram(geometry)
    assert relative_error(apply(operator, image), sinogram) < 0.01
    flat = (ndimage.morphological_gradient(image, 7) == 0) & (image > 0)
    assert relative_error(fbp(operator, sinogram)[flat], image[flat]) < 0.01


def test_matches_scikit_image():
    """Its centre is pixel size // 2, which is ours when the size is odd."""
    image, angles = phantom()[:159:2, :159:2][:79, :79], even_angles(30)
    image *= np.hypot(*np.ogrid[-39:40, -39:40]) < 37
    operator = radon(Geometry(image.shape, 1.0, angles, detectors=79))
    theirs = transform.radon(image, angles, preserve_range=True)
    assert relative_error(apply(operator, image) / operator.gain, theirs.T) < 0.01
    inside = np.hypot(*np.ogrid[-39:40, -39:40]) < 38
    ours = fbp(operator, theirs.T * operator.gain)
    assert relative_error(ours[inside], transform.iradon(theirs, angles)[inside]) < 1e-4


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.floats(-360, 360), st.floats(0.7, 3), st.floats(-4, 4), st.sampled_from([math.inf, 14.0]))
def test_adjoint_in_any_geometry(first_deg, pitch_mm, offset_mm, source_mm):
    angles = tuple(first_deg + np.array([0, 45, 90, 107]))
    operator = radon(Geometry((7, 10), 1.0, angles, 9, pitch_mm, offset_mm, source_mm))
    rng = np.random.default_rng(0)
    x, y = rng.random((7, 10)), rng.random((4, 9))
    assert np.vdot(apply(operator, x), y) == pytest.approx(np.vdot(x, adjoint(operator, y)), 1e-5)


def test_preconditioner_is_symmetric_and_positive():
    operator = radon(Geometry((8, 8), 40.0, even_angles(3)))
    variance = 1e-7 * jnp.exp(operator.apply(jnp.full((8, 8), 1000.0)))
    matrix = matrix_of(
        lambda y: operator.preconditioner(jnp.ones((8, 8)), variance)(y), operator.data_shape
    )
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-5 * matrix.max())
    assert np.linalg.eigvalsh(matrix).min() > 0


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"angles_deg": tuple(np.linspace(0, np.pi, 30))}, "radians"),
        ({"angles_deg": ()}, "one finite angle"),
        ({"pixel_mm": 0.0}, "positive length"),
        ({"source_mm": 57.0}, "Check the unit"),
        ({"detector_mm": 0.001}, "Check the unit"),
        ({"detectors": 10**8}, "rays in all"),
    ],
)
def test_bad_geometry_is_refused(changes, cause):
    with pytest.raises(UserError, match=cause):
        Geometry(**{"shape": SHAPE, "pixel_mm": 1.0, "angles_deg": (0, 90), **changes})
