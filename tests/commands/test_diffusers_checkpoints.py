"""`--checkpoint` with a diffusers directory. Only the tests that use `diffusers` need PyTorch."""

import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

from ctsde.storage.weights import load_checkpoint

MODEL = Path("model")
WEIGHTS = MODEL / "diffusion_pytorch_model.safetensors"
SAMPLE = {
    "mode": "sample",
    "checkpoint": MODEL,
    "sampling__predictor": "ancestral_sampling",
    "sampling__steps": 2,
    "sampling__num_samples": 4,
}
BETA_END = 0.01
DDPM = {
    "sample_size": 8,
    "block_out_channels": [8],
    "layers_per_block": 1,
    "norm_num_groups": 2,
    "down_block_types": ["DownBlock2D"],
    "up_block_types": ["UpBlock2D"],
}
NCSNPP = {
    "sample_size": 8,
    "block_out_channels": [32, 128],
    "layers_per_block": 1,
    "down_block_types": ["SkipDownBlock2D", "AttnSkipDownBlock2D"],
    "up_block_types": ["AttnSkipUpBlock2D", "SkipUpBlock2D"],
    "time_embedding_type": "fourier",
    "center_input_sample": True,
    "norm_num_groups": None,
    "attention_head_dim": None,
    "mid_block_scale_factor": 1.41421356237,
    "norm_eps": 1e-6,
}


def build_zero_tensors():
    """Returns the state dict of `DDPM`, with the attention names of diffusers' early releases."""
    shapes = {"conv_in": (8, 3, 3, 3), "conv_norm_out": (8,), "conv_out": (3, 8, 3, 3)}
    shapes |= {"time_embedding.linear_1": (32, 8), "time_embedding.linear_2": (32, 32)}
    shapes["mid_block.attentions.0.group_norm"] = (8,)
    for name in ("query", "key", "value", "proj_attn"):
        shapes[f"mid_block.attentions.0.{name}"] = (8, 8)
    for part, count, width in (
        ("down_blocks.0", 1, 8),
        ("mid_block", 2, 8),
        ("up_blocks.0", 2, 16),
    ):
        block = {"norm1": (width,), "conv1": (8, width, 3, 3), "time_emb_proj": (8, 32)}
        block |= {"norm2": (8,), "conv2": (8, 8, 3, 3)}
        block |= {"conv_shortcut": (8, width, 1, 1)} if width != 8 else {}
        shapes |= {f"{part}.resnets.{i}.{k}": v for i in range(count) for k, v in block.items()}
    return {
        f"{layer}.{name}": np.zeros(shape if name == "weight" else shape[0], np.float32)
        for layer, shape in shapes.items()
        for name in ("weight", "bias")
    }


@pytest.fixture
def write_model(tmp_path, monkeypatch):
    """Writes a flat directory. The arguments update its two configs and its tensors."""
    monkeypatch.chdir(tmp_path)

    def write(unet=(), scheduler=(), tensors=()):
        MODEL.mkdir(exist_ok=True)
        (MODEL / "config.json").write_text(json.dumps(DDPM | dict(unet)))
        (MODEL / "scheduler_config.json").write_text(json.dumps(dict(scheduler)))
        save_file(build_zero_tensors() | dict(tensors), WEIGHTS)

    return write


@pytest.fixture
def diffusers():
    return pytest.importorskip("diffusers", reason="diffusers requires the `bench` extra.")


@pytest.fixture
def measure_errors(float32_matmuls, diffusers):
    from ctsde.benchmarks.published_weights import measure_errors

    return measure_errors


def save_random_pipeline(diffusers, config, scheduler, directory):
    import torch

    torch.manual_seed(0)
    model = diffusers.UNet2DModel(**config)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "norm" in name:  # Identity norms would hide mapping errors.
                parameter += 0.3 * torch.randn_like(parameter)
            elif "to_q" in name:  # So would nearly uniform attention.
                parameter *= 4
    model.save_pretrained(directory / "unet")
    scheduler.save_pretrained(directory / "scheduler")


def test_constant_noise_prediction_has_its_closed_form_without_pytorch(
    ctsde, run_expecting_error, write_model
):
    """With the prediction z, two steps from x at σ_max end at x - σ_max z, and 1 is 200 HU."""
    noise = np.array([0.5, 0, -0.25], np.float32)
    sigma_max = np.sqrt(1 / np.prod(1 - np.linspace(1e-4, BETA_END, 1000)) - 1)
    samples = []
    for index, bias in enumerate((0 * noise, noise)):
        write_model(scheduler={"beta_end": BETA_END}, tensors={"conv_out.bias": bias})
        assert "imported from diffusers" in ctsde(**SAMPLE, workdir=f"out{index}").text
        samples.append(np.load(f"out{index}/samples.npz")["hu"])
    expected_shift = np.broadcast_to(-200 * sigma_max * noise, (4, 8, 8, 3))
    np.testing.assert_allclose(samples[1] - samples[0], expected_shift, rtol=1e-3)
    tolerance = 4 / (2 * samples[0].size) ** 0.5  # Four standard errors.
    assert samples[0].std() == pytest.approx(200 * np.hypot(1, sigma_max), rel=tolerance)
    assert "8-bit pictures" in run_expecting_error(mode="posterior", checkpoint=MODEL)


def test_a_pipeline_directory_is_sampled_and_matches_diffusers(diffusers, ctsde, measure_errors):
    scheduler = diffusers.DDIMScheduler(beta_end=BETA_END)
    save_random_pipeline(diffusers, DDPM | {"flip_sin_to_cos": False}, scheduler, MODEL)
    assert max(measure_errors(MODEL).values()) < 1e-4
    ctsde(**SAMPLE, workdir="out")
    assert np.load("out/samples.npz")["hu"].shape == (4, 8, 8, 3)
    assert "there already" in ctsde(**SAMPLE | {"checkpoint": MODEL / "unet"}, workdir="out").text


def test_ddpm_with_diffusers_defaults_matches_diffusers(diffusers, tmp_path, measure_errors):
    """Those are several heads, symmetric padding, and a time embedding with cosines first."""
    config = DDPM | {
        "block_out_channels": [8, 12],
        "down_block_types": ["DownBlock2D", "AttnDownBlock2D"],
        "up_block_types": ["AttnUpBlock2D", "UpBlock2D"],
        "attention_head_dim": 4,
        "norm_eps": 0.01,
    }
    save_random_pipeline(diffusers, config, diffusers.DDPMScheduler(beta_start=2e-4), tmp_path)
    assert max(measure_errors(tmp_path).values()) < 1e-4


def test_ncsnpp_matches_diffusers(diffusers, tmp_path, measure_errors):
    scheduler = diffusers.ScoreSdeVeScheduler(sigma_min=0.02, sigma_max=50)
    config = NCSNPP | {
        "block_out_channels": [8, 8],
        "down_block_types": ["SkipDownBlock2D"] * 2,
        "up_block_types": ["SkipUpBlock2D"] * 2,
    }
    save_random_pipeline(diffusers, config, scheduler, tmp_path)
    errors = measure_errors(tmp_path)
    assert (min(errors), max(errors)) == pytest.approx((0.02, 50))
    assert max(errors.values()) < 1e-4
    assert load_checkpoint(tmp_path)[0].intensity.to_hu(np.array([0, 1])).tolist() == [-160, 240]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, jnp.bfloat16])
def test_a_variant_keeps_its_precision(write_model, dtype):
    write_model()
    WEIGHTS.unlink()
    tensors = {name: (zeros + 0.1).astype(dtype) for name, zeros in build_zero_tensors().items()}
    save_file(tensors, WEIGHTS.with_suffix(".variant.safetensors"))
    kernel = load_checkpoint(MODEL)[1]["stem"]["kernel"]
    np.testing.assert_array_equal(
        kernel, np.full((3, 3, 3, 8), dtype(0.1), np.float32), strict=True
    )


def test_a_missing_scheduler_is_reported(write_model, caplog):
    write_model()
    (MODEL / "scheduler_config.json").unlink()
    load_checkpoint(MODEL)
    assert "default scheduler: vpsde with σ from 0.01 to 157.4" in caplog.text


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"unet": {"_class_name": "UNet2DConditionModel"}}, 'requires "UNet2DModel"'),
        ({"unet": {"num_class_embeds": 10}}, "num_class_embeds is 10 in model/config.json"),
        ({"unet": {"out_channels": 6}}, "requires 3, as in_channels"),
        ({"unet": {"block_out_channels": "8"}}, "1 to 10 widths"),
        ({"unet": {"down_block_types": ["KDownBlock2D"]}}, "DownBlock2D or AttnDownBlock2D"),
        ({"unet": {"up_block_types": ["AttnUpBlock2D"]}}, "mirroring down_block_types"),
        ({"unet": {"attention_head_dim": 3}}, "a divisor of the attention widths [8]"),
        ({"unet": {"mid_block_scale_factor": 2}}, "the factor of the other blocks"),
        ({"unet": {"center_input_sample": True}}, "false with a positional time embedding"),
        ({"unet": {"sample_size": [8, 16]}}, "Set it in that file"),
        ({"unet": NCSNPP | {"block_out_channels": [32, 64]}}, "128 channels or more"),
        ({"unet": NCSNPP | {"norm_num_groups": 32}}, "null with these Skip blocks"),
        ({"unet": NCSNPP, "scheduler": {"_class_name": "DDPMScheduler"}}, "ScoreSdeVeScheduler"),
        ({"scheduler": {"_class_name": "ScoreSdeVeScheduler"}}, "another with a beta_schedule"),
        ({"scheduler": {"beta_schedule": "squaredcos_cap_v2"}}, 'requires "linear"'),
        ({"scheduler": {"prediction_type": "v_prediction"}}, 'requires "epsilon"'),
        ({"scheduler": {"num_train_timesteps": 4000}}, "requires 1000"),
        ({"scheduler": {"beta_end": 0.5}}, "beta_end ≤ 0.05"),
        ({"tensors": {"class_embedding.weight": np.ones((2, 32))}}, "belongs to no layer"),
        ({"tensors": {"conv_out.bias": np.ones(4)}}, "do not fit its own architecture"),
        ({"tensors": {"conv_out.bias": np.full(3, np.nan)}}, "conv_out.bias in model/"),
    ],
)
def test_unsupported_models_are_refused(
    run_expecting_error, write_model, changes, expected_message
):
    write_model(**changes)
    assert expected_message in run_expecting_error(**SAMPLE)


@pytest.mark.parametrize(
    ("damage", "expected_message"),
    [
        (lambda: WEIGHTS.rename(WEIGHTS.with_suffix(".bin")), "does not unpickle"),
        (lambda: WEIGHTS.unlink(), "safetensors does not exist"),
        (lambda: WEIGHTS.write_bytes(WEIGHTS.read_bytes()[:-9]), "not a whole safetensors file"),
        (lambda: (MODEL / "config.json").unlink(), "has no config.json"),
        (lambda: (MODEL / "config.json").write_text("{"), "is not valid JSON"),
        (lambda: (MODEL / "vqvae").mkdir(), "latent diffusion"),
    ],
)
def test_unusable_directories_are_refused(
    run_expecting_error, write_model, damage, expected_message
):
    write_model()
    damage()
    assert expected_message in run_expecting_error(**SAMPLE)


def test_a_single_weights_file_is_refused(run_expecting_error, write_model):
    write_model()
    assert "Give a diffusers directory" in run_expecting_error(**SAMPLE | {"checkpoint": WEIGHTS})
