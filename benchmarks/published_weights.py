"""The difference between diffusers' output and this network's, for one diffusers directory."""

from argparse import ArgumentParser
from pathlib import Path

import jax
import numpy as np
import torch
from diffusers import DDPMScheduler, UNet2DModel

from ctsde.storage import weights

_LEVEL_COUNT = 8


def measure_errors(directory: Path) -> dict[float, float]:
    """Returns the largest absolute difference in the predicted noise z, by noise level σ."""
    metadata, params = weights.load_checkpoint(directory)
    denoise = jax.jit(metadata.build_network().denoise)
    is_pipeline = (directory / "unet").is_dir()
    model = UNet2DModel.from_pretrained(directory / ("unet" * is_pipeline))
    is_variance_exploding = model.config.time_embedding_type == "fourier"
    if is_variance_exploding:
        labels = sigmas = np.geomspace(*metadata.sde, _LEVEL_COUNT, dtype=np.float32)
    else:
        scheduler = DDPMScheduler.from_pretrained(directory / ("scheduler" * is_pipeline))
        labels = np.linspace(0, len(scheduler) - 1, _LEVEL_COUNT).astype(int)
        alphas_squared = np.cumprod(1 - scheduler.betas.double().numpy())[labels]
        sigmas = np.sqrt(1 / alphas_squared - 1).astype(np.float32)

    rng, errors = np.random.default_rng(0), {}
    shape = (metadata.image_size, metadata.image_size, metadata.arch.num_channels)
    for label, sigma in zip(labels, sigmas, strict=True):
        x = rng.random(shape, np.float32) + sigma * rng.standard_normal(shape, np.float32)
        state = x if is_variance_exploding else x / np.sqrt(1 + sigma**2)
        with torch.no_grad():
            output = model(torch.tensor(state).permute(2, 0, 1)[None], torch.tensor(label)).sample
        expected = output[0].permute(1, 2, 0).numpy() * (-sigma if is_variance_exploding else 1)
        actual = (x - denoise(params, x, sigma)) / sigma
        errors[float(sigma)] = float(np.abs(actual - expected).max())
    return errors


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    for sigma, error in measure_errors(parser.parse_args().directory).items():
        print(f"σ = {sigma:.4g}: {error:.1e}")
