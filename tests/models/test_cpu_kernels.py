"""Compares each optimised CPU kernel and its gradient with a reference implementation."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ctsde.models import convolution, normalization, pointwise, resampling, upsample_conv

pytestmark = pytest.mark.usefixtures("float32_matmuls")


def sample_normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_same_with_gradients(optimized, reference, *arguments):
    def compute_value_and_gradients(function):
        value, pullback = jax.vjp(function, *arguments)
        return value, *pullback(sample_normal(*value.shape))

    for actual, expected in zip(
        *(jax.jit(lambda f=f: compute_value_and_gradients(f))() for f in (optimized, reference)),
        strict=True,
    ):
        np.testing.assert_allclose(actual, expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("shape", "features", "winograd"),
    [
        ((2, 32, 61, 64), 64, True),
        ((1, 32, 32, 128), 150, True),
        ((2, 30, 64, 64), 64, False),
        ((2, 6, 10, 16), 16, False),
        ((2, 5, 7, 3), 8, False),
        ((1, 6, 4, 1), 16, False),
        ((2, 7, 6, 20), 1, False),
    ],
)
def test_convolution(shape, features, winograd):
    x, kernel = sample_normal(*shape), sample_normal(3, 3, shape[-1], features)
    assert convolution._should_use_winograd(x, kernel) == winograd
    assert_same_with_gradients(convolution.conv3x3_cpu, convolution.conv_xla, x, kernel)


def test_im2col_convolution():
    x, kernel = sample_normal(2, 3, 4, 48), sample_normal(3, 3, 48, 50)
    assert convolution._should_use_im2col(x, kernel)
    assert_same_with_gradients(convolution.conv3x3_im2col, convolution.conv_xla, x, kernel)


def test_pointwise_convolution():
    x, matrix = sample_normal(2, 5, 7, 6), sample_normal(6, 4)
    assert_same_with_gradients(pointwise.conv1x1_unflattened, jnp.matmul, x, matrix)


@pytest.mark.parametrize("shape", [(2, 5, 7, 6), (1, 1, 2, 3)])
def test_convolution_after_upsampling(shape):
    def reference(x, kernel):
        return convolution.conv_xla(resampling.fir_up(x), kernel)

    x, kernel = sample_normal(*shape), sample_normal(3, 3, shape[-1], 4)
    assert_same_with_gradients(upsample_conv.upsample_conv3x3_cpu, reference, x, kernel)


def depthwise_fir(x, gain, **options):
    taps = np.array([1, 3, 3, 1], np.float32) / 8
    kernel = np.tile(gain * np.outer(taps, taps)[..., None, None], x.shape[-1])
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x, kernel, dimension_numbers=layout, feature_group_count=x.shape[-1], **options
    )


def test_fir_resampling():
    down = {"window_strides": (2, 2), "padding": [(1, 1)] * 2}
    up = {"window_strides": (1, 1), "padding": [(2, 2)] * 2, "lhs_dilation": (2, 2)}
    x = sample_normal(2, 6, 10, 3)
    assert_same_with_gradients(resampling.fir_down, lambda x: depthwise_fir(x, 1, **down), x)
    assert_same_with_gradients(resampling.fir_up, lambda x: depthwise_fir(x, 4, **up), x)


@pytest.mark.parametrize(("channels", "groups"), [(16, 4), (48, 12), (192, 32)])
def test_group_norm(channels, groups):
    def flax_norm(x, scale, bias):
        return nn.GroupNorm(groups).apply({"params": {"scale": scale, "bias": bias}}, x)

    def normalize_split_input(x, scale, bias):
        return normalization.group_norm(jnp.split(x, [7], -1), scale, bias)

    x, (scale, bias) = 2 + sample_normal(2, 5, 6, channels), sample_normal(2, channels)
    assert_same_with_gradients(normalize_split_input, flax_norm, x, scale, bias)


def test_space_to_depth_layout_and_inverse():
    x = sample_normal(2, 4, 6, 3)
    stacked = resampling.space_to_depth(jnp.asarray(x), 2)
    np.testing.assert_array_equal(stacked[1, 1, 2], x[1, 2:4, 4:6].ravel())
    np.testing.assert_array_equal(resampling.depth_to_space(stacked, 2), x)
