from dataclasses import replace

import jax
import numpy as np
import pytest

from ctsde.configs import loader
from ctsde.correlated_noise import FREQUENCIES, CorrelatedNoise, compute_radial_frequency
from ctsde.models.architecture import Architecture
from ctsde.models.network import Network
from ctsde.training import objective


def load_architecture(name):
    return objective.TrainingObjective.from_config(
        loader.load_config(name, {})
    ).objective.network.arch


def sample_weights(network):
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(network.init, 0)
    return jax.tree.map(lambda s: 0.1 * rng.standard_normal(s.shape, np.float32), shapes)


def test_abdomen_has_the_reference_parameter_count():
    assert load_architecture("abdomen") == Architecture()
    shapes = jax.eval_shape(Network(Architecture()).init, 0)
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == 105_745_976


@pytest.mark.usefixtures("float32_matmuls")
def test_abdomen_matches_diffusers():
    pytest.importorskip("diffusers", reason="diffusers requires the `bench` extra.")
    import torch

    from ctsde.benchmarks import peer

    torch.manual_seed(0)
    model, x = peer.build_model(), np.random.default_rng(0).normal(0.5, 0.5, (128, 128)).astype("f")
    with torch.no_grad():
        for parameter in model.parameters():  # Identity norms would hide mapping errors.
            if parameter.ndim == 1 and parameter.requires_grad:
                parameter += 0.1 * torch.randn_like(parameter)
        expected = model(torch.tensor(x)[None, None], torch.tensor([0.4])).sample[0, 0].numpy()
    denoised = jax.jit(Network(Architecture()).denoise)(peer.convert_weights(model), x, 0.4)
    np.testing.assert_allclose((denoised - x) / 0.4**2, expected, atol=1e-4)


@pytest.mark.parametrize("normalization", ["none", "pixel"])
def test_patch_trained_network_has_a_local_receptive_field(normalization):
    network = Network(replace(load_architecture("smoke"), normalization=normalization))
    denoise, params = jax.jit(network.denoise), sample_weights(network)
    x = np.random.default_rng(1).standard_normal((131, 150), np.float32)
    whole, crop = denoise(params, x, 0.3), denoise(params, x[:100, :99], 0.3)
    assert (whole.shape, crop.shape) == ((131, 150), (100, 99))
    np.testing.assert_allclose(crop[:50, :50], whole[:50, :50], atol=1e-5)
    assert np.abs(crop[-1] - whole[99, :99]).max() > 1e-3


def test_filtered_output_preserves_noise_free_frequencies():
    network = Network(
        replace(load_architecture("smoke"), textured_noise=True, filtered_output=True)
    )
    denoise, params = jax.jit(network.denoise), sample_weights(network)
    x, level = np.random.default_rng(1).random((32, 32), np.float32), np.ones((32, 32))
    noise_model = CorrelatedNoise.normalized(1.0 * (FREQUENCIES > 0.2), level)
    correction = np.abs(np.fft.fft2(denoise(params, x, 0.3, noise_model) - x, norm="ortho"))
    is_noise_free = compute_radial_frequency(x.shape) < 0.18
    correction[0, 0] = 0  # The regional mean is corrected separately.
    assert correction[is_noise_free].max() < 1e-5 < 0.01 < correction[~is_noise_free].mean()
    white, unfiltered = (
        denoise(params, x, 0.3, CorrelatedNoise.white(x.shape)),
        denoise(params, x, 0.3),
    )
    assert abs(white.mean() - x.mean()) < 1e-3 < 3e-3 < abs(unfiltered.mean() - x.mean())
    assert np.ptp(white - unfiltered) < 1e-5


def test_bfloat16_is_close_to_float32():
    network, x = (
        Network(load_architecture("smoke")),
        np.random.default_rng(1).random((32, 32), np.float32),
    )
    params = sample_weights(network)
    full, half = (
        jax.jit(n.denoise)(params, x, 0.3) for n in (network, replace(network, dtype="bfloat16"))
    )
    assert half.dtype == np.float32
    assert 0 < np.abs(full - half).max() < 2**-8


@pytest.mark.parametrize("sign", [1, -1])
def test_values_outside_the_range_bypass_the_network(sign):
    network = Network(load_architecture("smoke"), value_range=(-2.0, 2.0))
    params, x = sample_weights(network), np.random.default_rng(0).random((16, 16), np.float32)
    outlier = np.zeros_like(x)
    outlier[8, 8] = sign
    denoise = jax.jit(network.denoise)
    near, far = (denoise(params, x + magnitude * outlier, 0.1) for magnitude in (4, 80))
    np.testing.assert_allclose(far - near, 76 * outlier, atol=1e-4)
    denoise_unclipped = jax.jit(Network(network.arch).denoise)
    np.testing.assert_allclose(
        denoise(params, x, 0.1), denoise_unclipped(params, x, 0.1), atol=1e-6
    )
