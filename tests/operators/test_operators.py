"""Properties of every operator, on its dense matrix."""

from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from ctsde.errors import UserError
from ctsde.operators import custom, structured
from ctsde.operators.base import fourier_filter
from ctsde.tests.operators.catalogue import KERNEL, OPERATORS, SHAPE, WITH_SVD, matrix_of

IMAGE = np.random.default_rng(1).normal(size=SHAPE).astype(np.float32)
FREQUENCY = np.hypot(np.fft.fftfreq(SHAPE[0])[:, None], np.fft.fftfreq(SHAPE[1]))
SPECTRUM = jnp.asarray(0.01 / (0.1 + FREQUENCY) ** 2)


def assert_close(actual, expected):
    """1e-5 of the largest entry: some tens of float32 roundings."""
    np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("name", OPERATORS)
def test_adjoint_is_the_transpose(name):
    operator = OPERATORS[name]
    assert_close(
        matrix_of(operator.adjoint, operator.data_shape).T, matrix_of(operator.apply, SHAPE)
    )


def test_jit_can_tell_operators_with_the_same_fields_apart():
    kinds = structured.Mask, structured.MaskedFourier, structured.Blur
    structures = [jax.tree.structure(kind(IMAGE)) for kind in kinds]
    assert all(a != b for a, b in combinations(structures, 2))
    assert structures == [jax.tree.structure(kind(2 * IMAGE)) for kind in kinds]


@pytest.mark.parametrize("name", WITH_SVD)
def test_svd(name):
    operator = WITH_SVD[name]
    s = np.ravel(operator.singular_values)
    v = matrix_of(operator.v, operator.singular_values.shape)
    ut = matrix_of(operator.ut, operator.data_shape)[s > 0]
    assert_close(v.T @ v, np.eye(len(v)))
    assert_close(matrix_of(operator.vt, SHAPE), v.T)
    assert_close(ut @ ut.T, np.eye(len(ut)))
    assert_close(ut.T @ (s * v).T[s > 0], matrix_of(operator.apply, SHAPE))


@pytest.mark.parametrize("name", ["inpaint", "blur", "wide_matrix", "function", "parallel", "fan"])
def test_projection_step_does_not_expand(name):
    operator = OPERATORS[name]
    images = np.random.default_rng(2).normal(size=(50, *SHAPE)).astype(np.float32)
    left = jax.jit(jax.vmap(lambda x: x - operator.pseudo_inverse(operator.apply(x))))(images)
    assert (np.linalg.norm(left, axis=(1, 2)) < np.linalg.norm(images, axis=(1, 2))).all()
    measure = jax.jit(jax.vmap(operator.apply))
    assert np.linalg.norm(measure(left)) < 0.2 * np.linalg.norm(measure(images))


@pytest.mark.parametrize("name", ["identity", "blur", "downsample", "masked_fourier"])
def test_preconditioner_is_the_exact_inverse(name):
    operator, variance = OPERATORS[name], jnp.array(0.01)

    def undone(y):
        system = variance * y + operator.apply(fourier_filter(operator.adjoint(y), SPECTRUM))
        return operator.preconditioner(SPECTRUM, variance)(system)

    assert_close(matrix_of(undone, operator.data_shape), np.diag(np.ravel(operator.observed())))


def test_blur_and_downsample_match_scipy_and_numpy():
    assert_close(OPERATORS["blur"].apply(IMAGE), ndimage.convolve(IMAGE, KERNEL, mode="wrap"))
    assert_close(OPERATORS["downsample"].apply(IMAGE)[1, 2], IMAGE[3:6, 6:9].mean())
    gaussian = structured.blur(SHAPE, structured.gaussian_kernel(0.6))
    assert_close(gaussian.apply(IMAGE), ndimage.gaussian_filter(IMAGE, 0.6, mode="wrap", radius=2))


def test_masked_fourier_keeps_a_frequency_and_its_mirror():
    mask = np.zeros(SHAPE)
    mask[1, 2] = 1
    operator = structured.masked_fourier(mask)
    mask[-1, -2] = 1
    assert_close(
        np.fft.fft2(operator.reconstruct(operator.apply(IMAGE))), mask * np.fft.fft2(IMAGE)
    )


def test_matrix_acts_on_the_image_row_by_row():
    matrix = np.random.default_rng(3).normal(size=(5, 54))
    assert_close(custom.from_matrix(SHAPE, matrix).apply(IMAGE), matrix @ IMAGE.ravel())


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: structured.inpaint(np.full(SHAPE, 255)), "1 where measured"),
        (lambda: structured.inpaint(np.zeros(SHAPE)), "at least one"),
        (lambda: structured.blur(SHAPE, np.ones((3, 3))), "sums to 9"),
        (lambda: structured.blur(SHAPE, np.ones((7, 7)) / 49), "no larger"),
        (lambda: structured.downsample(SHAPE, 2), "divides"),
        (lambda: structured.downsample(SHAPE, 0), "divides"),
        (lambda: structured.compressed_sensing(SHAPE, 25), "fraction"),
        (lambda: custom.from_matrix(SHAPE, np.ones((54, 5))), "54 columns"),
        (lambda: custom.from_matrix(SHAPE, np.ones((5000, 54))), "JAX function"),
        (lambda: custom.from_function(SHAPE, jnp.abs), "not linear"),
        (lambda: custom.from_function(SHAPE, lambda x: x + 1), "not linear"),
        (lambda: custom.from_function(SHAPE, jnp.fft.fft2), "complex"),
    ],
)
def test_bad_input_is_refused(build, cause):
    with pytest.raises(UserError, match=cause):
        build()
