"""The noise decoder of one-step sampling: x = D(y, σ) + u(σ) · G(features(y), ξ), with ξ random.

The prior's U-Net runs once per image. `Conditioner` maps its features to per-pixel gains, also once
per image. `Generator` is the only part that runs for each sample, so it is narrow.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from ..correlated_noise import FREQUENCIES, CorrelatedNoise
from .layers import Conv
from .network import Images, Network, Params
from .random_bits import draw_uniform_noise
from .resampling import binomial_blur, depth_to_space, space_to_depth

PARAMS_KEY = "noise_decoder"
"""The decoder's weights are this subtree of the prior's weights."""

_KNEE_SIGMA = 0.015  # A denoiser's error on CT grows as σ below this level, and as √σ above it.
_MAX_STRIDE = 16
_EMBEDDING_WIDTH = 64
# Initial samples have a low variance, so they have few spurious correlations to unlearn.
_OUTPUT_GAIN = 0.3


@dataclass(frozen=True)
class DecoderSettings:
    """The serialisable options of a decoder. `configs/default.py` documents each field."""

    width: int = 16
    context_width: int = 32
    max_noise_hu: float = 400.0


class Modulation(NamedTuple):
    """One level's gains and shift, each of shape (batch, rows, columns, width)."""

    noise_gain: Array
    hidden_gain: Array
    shift: Array
    output_gain: Array


class Conditioning(NamedTuple):
    """All that the samples of a batch of noisy images share.

    Attributes:
        mean: D(y, σ), of shape (batch, rows, columns).
        scale: u(σ) at each pixel, of the same shape.
        modulations: One for each level of the generator, finest first.
    """

    mean: Images
    scale: Images
    modulations: list[Modulation]


def compute_typical_error(sigma: Array) -> Array:
    """Returns u(σ), the RMS error of a good denoiser on CT at noise level σ, in model units."""
    return sigma / jnp.sqrt(1 + sigma / _KNEE_SIGMA)


def remove_decoder_weights(params: Params) -> Params:
    return {name: subtree for name, subtree in params.items() if name != PARAMS_KEY}


class Conditioner(nn.Module):
    """Maps the U-Net's features, finest first, to each level's `Modulation`."""

    settings: DecoderSettings

    @nn.compact
    def __call__(self, features: Sequence[Array], noise_features: Array) -> list[Modulation]:
        width = self.settings.context_width
        embedding = nn.silu(nn.Dense(_EMBEDDING_WIDTH, name="embedding")(noise_features))
        modulations: list[Modulation] = []
        context = None
        for level, inputs in reversed(list(enumerate(features))):
            h = Conv(width, 1, name=f"input{level}")(inputs)
            if context is not None:
                h += depth_to_space(Conv(4 * width, 1, name=f"up{level}")(context), 2)
            film = nn.Dense(2 * width, name=f"film{level}")(embedding).astype(h.dtype)
            gain, shift = jnp.split(film[:, None, None], 2, -1)
            hidden = nn.silu(Conv(width, name=f"hidden{level}")(h) * (1 + gain) + shift)
            context = h + Conv(width, 1, name=f"context{level}")(hidden)
            # Separate heads give contiguous arrays, which every sample reads.
            heads = (
                Conv(self.settings.width, 1, zero_init=True, name=f"{name}{level}")(context)
                + (name != "shift")
                for name in Modulation._fields
            )
            modulations.insert(0, Modulation(*heads))
        return modulations


class Generator(nn.Module):
    """From coarse to fine: h = g₁ ξ + up(h); h += conv(relu(g₂ h + b)); h *= g₃.

    Attributes:
        stride: The side of the block of pixels that one position of the finest level outputs.
    """

    stride: int

    @nn.compact
    def __call__(self, modulations: Sequence[Modulation], keys: PRNGKeyArray) -> Images:
        level_keys = jax.vmap(partial(jax.random.split, num=len(modulations)))(keys).T
        coarser = None
        for level, modulation in reversed(list(enumerate(modulations))):
            width, gain = modulation.shift.shape[-1], modulation.noise_gain
            noise = jax.vmap(partial(draw_uniform_noise, shape=gain.shape[1:]))(level_keys[level])
            h = gain * noise.astype(gain.dtype)
            if coarser is not None:
                h += depth_to_space(Conv(4 * width, 1, name=f"up{level}")(coarser), 2)
            hidden = nn.relu(modulation.hidden_gain * h + modulation.shift)
            h += Conv(width, zero_init=True, name=f"hidden{level}")(hidden)
            coarser = h = h * modulation.output_gain
        output = _OUTPUT_GAIN * Conv(self.stride**2, name="output")(h)
        return depth_to_space(output, self.stride)[..., 0]


@jax.tree_util.register_static
@dataclass(frozen=True)
class NoiseDecoder:
    """A prior's network and its decoder, without their weights. `params` holds those of both."""

    network: Network
    settings: DecoderSettings

    @jax.jit
    def init(self, network_params: Params, seed: int) -> Params:
        """Returns `network_params` with randomly initialised weights of the decoder added."""
        keys = jax.random.split(jax.random.key(seed))
        _, inputs = self._prepare_inputs(network_params, jnp.zeros((1, 32, 32)), jnp.ones(1), None)
        modulations, conditioner = Conditioner(self.settings).init_with_output(keys[0], *inputs)
        generator = self._generator.init(keys[1], modulations, keys[:1])
        weights = {"conditioner": conditioner["params"], "generator": generator["params"]}
        return network_params | {PARAMS_KEY: weights}

    def condition(
        self, params: Params, y: Images, sigma: Array, noise_models: CorrelatedNoise | None
    ) -> Conditioning:
        """Evaluates the frozen U-Net and the conditioner. Arguments are as for `denoise_batch`."""
        frozen = jax.lax.stop_gradient(params)
        (mean, scale), inputs = self._prepare_inputs(frozen, y, sigma, noise_models)
        weights = {"params": params[PARAMS_KEY]["conditioner"]}
        modulations: Any = Conditioner(self.settings).apply(weights, *inputs)
        return Conditioning(mean, scale, modulations)

    def draw(self, params: Params, conditioning: Conditioning, keys: PRNGKeyArray) -> Images:
        """Returns one posterior sample for each image of the batch, given one key for each."""
        weights = {"params": params[PARAMS_KEY]["generator"]}
        output: Any = self._generator.apply(weights, conditioning.modulations, keys)
        _, rows, columns = conditioning.mean.shape
        return conditioning.mean + conditioning.scale * output[:, :rows, :columns]

    @property
    def _generator(self) -> Generator:
        return Generator(self.network.arch.space_to_depth)

    def _prepare_inputs(
        self, params: Params, y: Images, sigma: Array, noise_models: CorrelatedNoise | None
    ) -> tuple[tuple[Images, Images], tuple[list[Array], Array]]:
        """Returns D and u(σ), and the conditioner's arguments."""
        mean, unet_features = self.network.denoise_with_features(params, y, sigma, noise_models)
        amplitude, level = noise_models or (jnp.ones((len(y), len(FREQUENCIES))), jnp.ones_like(y))
        local_sigma = sigma[:, None, None] * level
        scale, stride = compute_typical_error(local_sigma), self.network.arch.space_to_depth
        pixel_features = (
            (y - mean) / local_sigma,
            jnp.arcsinh((mean - binomial_blur(mean)) / scale),
            jnp.log(level),
            jnp.tanh(mean - 0.5),
        )
        folded = space_to_depth(self.network.pad_to_stride(jnp.stack(pixel_features, -1)), stride)
        level_count = max(_MAX_STRIDE // stride, 1).bit_length()
        features = [_normalize_features(h) for h in unet_features[:level_count]]
        features[0] = jnp.concatenate([features[0], folded.astype(features[0].dtype)], -1)
        log_sigma = jnp.log(sigma / 0.1)[:, None]
        noise_features = [log_sigma, log_sigma**2 / 3, jnp.log(0.1 + 0.9 * amplitude) / 2]
        return (mean, scale), (features, jnp.concatenate(noise_features, -1))


def _normalize_features(h: Array) -> Array:
    """Scales each pixel's channels to unit RMS, and appends the log RMS as a channel."""
    rms = jnp.sqrt(jnp.mean(jnp.square(h.astype(jnp.float32)), -1, keepdims=True) + 1e-6)
    return jnp.concatenate([h / rms, jnp.log(rms) / 2], -1).astype(h.dtype)
