"""The networks of score_sde: NCSN++ on CIFAR-10, DDPM++ and DDPM."""

import jax
import numpy as np
import pytest

from ctsde.configs import loader
from ctsde.models.architecture import Architecture
from ctsde.models.layers import ResamplingConv
from ctsde.models.network import Network
from ctsde.storage.diffusers_weights import convert_kernel, convert_weights
from ctsde.training import objective


def build_network(preset, **model):
    config = loader.load_config(preset, {f"model.{key}": value for key, value in model.items()})
    return objective.TrainingObjective.from_config(config).objective.network


def count_parameters(preset):
    return sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(build_network(preset).init, 0)))


@pytest.fixture
def peer():
    pytest.importorskip("diffusers", reason="diffusers requires the `bench` extra.")
    from ctsde.benchmarks import peer

    peer.torch.manual_seed(0)
    return peer


def build_diffusers_ddpm(peer, widths, blocks, groups):
    prefixes = ["Attn" * (level == 1) for level in range(len(widths))]
    return peer.UNet2DModel(
        block_out_channels=widths,
        layers_per_block=blocks,
        down_block_types=[f"{prefix}DownBlock2D" for prefix in prefixes],
        up_block_types=[f"{prefix}UpBlock2D" for prefix in reversed(prefixes)],
        norm_num_groups=groups,
        norm_eps=1e-6,
        attention_head_dim=None,
        downsample_padding=0,
        flip_sin_to_cos=False,
        freq_shift=1,
    )


@pytest.mark.parametrize(("preset", "count"), [("cifar10", 62_758_915), ("ddpmpp", 61_804_419)])
def test_parameter_counts(preset, count):
    assert count_parameters(preset) == count


def test_ddpm_parameter_count_matches_diffusers(peer):
    with peer.torch.device("meta"):
        model = build_diffusers_ddpm(peer, (128, 256, 256, 256), 2, 32)
    assert count_parameters("ddpm") == model.num_parameters() == 35_746_307


@pytest.mark.usefixtures("float32_matmuls")
def test_ddpm_output_matches_diffusers(peer):
    from diffusers import DDPMScheduler

    model = build_diffusers_ddpm(peer, (8, 8), 1, 2)
    for module in model.modules():
        if isinstance(module, peer.torch.nn.GroupNorm):
            module.num_groups = module.num_channels // 4
    network = build_network("ddpm", nf=8, ch_mult=(1, 1), num_res_blocks=1, embedding_width=32)
    tensors = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    weights = convert_weights(tensors, network.arch, predicts_noise=True)

    scheduler, state = DDPMScheduler(clip_sample=False), peer.torch.randn(1, 3, 8, 8)
    expected = scheduler.step(model(state, 300).sample, 300, state).pred_original_sample
    alpha = float(scheduler.alphas_cumprod[300]) ** 0.5
    x = state[0].permute(1, 2, 0).numpy() / alpha
    denoised = jax.jit(network.denoise)(weights, x, (1 / alpha**2 - 1) ** 0.5)
    np.testing.assert_allclose(denoised, expected[0].detach().permute(1, 2, 0), atol=1e-4)


@pytest.mark.parametrize("direction", ["down", "up"])
@pytest.mark.usefixtures("float32_matmuls")
def test_convolutions_with_fir_resampling_match_diffusers(peer, direction):
    from diffusers.models.downsampling import FirDownsample2D
    from diffusers.models.upsampling import FirUpsample2D

    layer = (FirDownsample2D if direction == "down" else FirUpsample2D)(3, 5, use_conv=True)
    x = peer.torch.randn(1, 3, 6, 8)
    kernel, bias = (tensor.numpy() for tensor in layer.Conv2d_0.state_dict().values())
    weights = {"params": {"conv": {"kernel": convert_kernel(kernel), "bias": bias}}}
    actual = jax.jit(ResamplingConv(5, direction, True).apply)(
        weights, x.permute(0, 2, 3, 1).numpy()
    )
    np.testing.assert_allclose(actual, layer(x).detach().permute(0, 2, 3, 1), atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"progressive_input": "residual", "progressive_output": "residual", "num_channels": 5},
        {"progressive_combine": "cat", "connections": "ddpm", "resamp_with_conv": False},
    ],
)
def test_every_layer_affects_the_output_with_non_default_options(options):
    base_options = {
        "nf": 4,
        "ch_mult": (1, 2),
        "attn_levels": (),
        "normalization": "none",
        "fir": False,
    }
    network, rng = Network(Architecture(**base_options | options)), np.random.default_rng(0)
    shapes = jax.eval_shape(network.init, 0)
    params = jax.tree.map(lambda s: 0.3 * rng.standard_normal(s.shape, np.float32), shapes)
    x = rng.random((5, 6, network.arch.num_channels), np.float32)
    denoise = jax.jit(network.denoise)
    assert denoise(params, x, 0.3).shape == x.shape
    for name, layer in params.items():
        perturbed = params | {name: jax.tree.map(lambda w: w + 0.1, layer)}
        assert not np.array_equal(denoise(perturbed, x, 0.3), denoise(params, x, 0.3)), name


def test_edm_baseline_suppresses_noise_at_large_sigma():
    network = build_network("smoke", ch_mult=(1,))
    zero_params = jax.tree.map(
        lambda s: np.zeros(s.shape, s.dtype), jax.eval_shape(network.init, 0)
    )
    noise = 200 * np.random.default_rng(0).standard_normal((16, 16), np.float32)
    denoised = jax.jit(network.denoise)(zero_params, noise, 200.0)
    assert np.std(denoised) < 0.1  # The blur alone gives 55.
