"""The layers of NCSN++. They compute in the dtype of their input, and store float32 weights."""

import math
from collections.abc import Sequence
from functools import reduce

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from .architecture import Architecture
from .convolution import conv3x3
from .dropout import dropout
from .normalization import group_norm, pixel_norm
from .pointwise import conv1x1
from .resampling import fir_up, resample
from .upsample_conv import conv3x3_after_fir_up


class Conv(nn.Module):
    """A convolution of NHWC inputs, concatenated along the channel axis.

    Attributes:
        features: The number of output channels.
        size: The kernel size, 3 or 1.
        zero_init: Whether the kernel is initialised to zero.
        upsample: Whether the inputs are first upsampled by `fir_up`.
    """

    features: int
    size: int = 3
    zero_init: bool = False
    upsample: bool = False

    @nn.compact
    def __call__(self, *parts: Array) -> Array:
        init = nn.initializers.zeros if self.zero_init else nn.initializers.xavier_uniform()
        channel_ends, dtype = np.cumsum([part.shape[-1] for part in parts]).tolist(), parts[0].dtype
        shape = (self.size, self.size, channel_ends[-1], self.features)
        kernel = self.param("kernel", init, shape).astype(dtype)
        bias = self.param("bias", nn.initializers.zeros, (self.features,)).astype(dtype)
        if self.size == 3:
            convolve = conv3x3_after_fir_up if self.upsample else conv3x3
            return convolve(jnp.concatenate(parts, -1), kernel) + bias
        h = reduce(
            jnp.add, map(conv1x1, parts, jnp.split(kernel[0, 0], channel_ends[:-1]), strict=True)
        )
        return (fir_up(h) if self.upsample else h) + bias


class ResamplingConv(nn.Module):
    """A 3×3 convolution that halves or doubles the resolution.

    The FIR filter commutes with the convolution. With enough zero padding this therefore equals the
    published strided or transposed convolution, and uses `conv3x3`'s fast gradient.

    Without `fir`, downsampling pads the top and left by `padding` (0 or 1), the other sides by 1.
    """

    features: int
    direction: str
    fir: bool
    padding: int = 0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        is_downsampling = self.direction == "down"
        conv = Conv(self.features, upsample=self.fir and not is_downsampling, name="conv")
        if not self.fir:
            kept = slice(1 - self.padding, None, 2)
            return conv(x)[:, kept, kept] if is_downsampling else conv(resample(x, "up", False))
        margin, crop = (2, 1) if is_downsampling else (1, 2)
        x = jnp.pad(x, ((0, 0), (margin, margin), (margin, margin), (0, 0)))
        h = resample(conv(x), "down", True) if is_downsampling else conv(x)
        return h[:, crop:-crop, crop:-crop]


class Norm(nn.Module):
    arch: Architecture

    @nn.compact
    def __call__(self, *parts: Array) -> Array:
        arch = self.arch
        if arch.normalization == "none":
            return jnp.concatenate(parts, -1)
        shape = (sum(part.shape[-1] for part in parts),)
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        if arch.normalization == "pixel":
            return pixel_norm(parts, scale, bias, arch.norm_eps)
        return group_norm(parts, scale, bias, arch.norm_eps, arch.norm_num_groups)


class NoiseEmbedding(nn.Module):
    """Applies two dense layers to sinusoidal features of the noise level and to its spectrum.

    `level` is σ for the `fourier` embedding, and the diffusion step for the `positional` one.
    """

    arch: Architecture

    @nn.compact
    def __call__(self, level: Array, amplitude: Array | None) -> Array:
        init, width = nn.initializers.normal(self.arch.fourier_scale), self.arch.embedding_width
        if self.arch.embedding_type == "positional":
            frequency_count = width // 8
            last_exponent = (frequency_count - 1) / (frequency_count - self.arch.freq_shift)
            phase = level[:, None] * 1e-4 ** jnp.linspace(0, last_exponent, frequency_count)
        else:
            frequencies = jax.lax.stop_gradient(self.param("frequencies", init, (width // 4,)))
            phase = jnp.log(level)[:, None] * frequencies * 2 * jnp.pi
        features = [jnp.sin(phase), jnp.cos(phase)]
        if amplitude is not None:
            features.append(jnp.log(0.1 + 0.9 * amplitude) / 2)
        hidden = nn.silu(nn.Dense(width, name="hidden")(jnp.concatenate(features, -1)))
        return nn.silu(nn.Dense(width, name="out")(hidden))


class ResBlock(nn.Module):
    """A residual block conditioned on σ: BigGAN's, which can resample, or DDPM's, which does not.

    The input is a sequence of feature maps, concatenated along channels only where necessary.

    Attributes:
        arch: The architecture.
        features: The number of output channels.
        direction: "down", "up", or "" to preserve the resolution.
        dropout_rate: The dropout rate, used only when keys are given.
    """

    arch: Architecture
    features: int
    direction: str = ""
    dropout_rate: float = 0.0

    @nn.compact
    def __call__(
        self, parts: Sequence[Array], embedding: Array, keys: PRNGKeyArray | None
    ) -> Array:
        x = jnp.concatenate(parts, -1)

        def project_embedding(name: str) -> Array:
            return nn.Dense(self.features, name=name)(embedding)[:, None, None].astype(x.dtype)

        def apply_resampling_conv(name: str, size: int, *inputs: Array) -> Array:
            if self.direction == "up" and self.arch.fir:
                return Conv(self.features, size, upsample=True, name=name)(*inputs)
            resampled = (resample(h, self.direction, self.arch.fir) for h in inputs)
            return Conv(self.features, size, name=name)(*resampled)

        h = Norm(self.arch, name="norm1")(*parts)
        h = apply_resampling_conv("conv1", 3, nn.silu(h) if self.arch.pre_activation else h)
        if self.arch.conditioning == "film":
            h = Norm(self.arch, name="norm2")(h) * (1 + project_embedding("gain"))
            h = nn.silu(h + project_embedding("shift"))
        else:
            h = nn.silu(Norm(self.arch, name="norm2")(h + project_embedding("shift")))
        if keys is not None:
            h = dropout(h, self.dropout_rate, keys)
        h = Conv(self.features, zero_init=True, name="conv2")(h)
        if self.direction or x.shape[-1] != self.features:
            x = apply_resampling_conv("shortcut", 1, *parts)
        return (x + h) * self.arch.skip_scale


class Attention(nn.Module):
    """Self-attention over all pixels, with one head unless `arch.attn_head_dim` is set."""

    arch: Architecture

    @nn.compact
    def __call__(self, x: Array) -> Array:
        batch, channels = x.shape[0], x.shape[-1]
        h = Norm(self.arch, name="norm")(x).reshape(batch, -1, channels)
        head_dim = math.gcd(channels, self.arch.attn_head_dim)  # gcd(C, 0) is C.
        heads_shape = (*h.shape[:2], -1, head_dim)
        q, k, v = (
            Conv(channels, 1, name=name)(h).reshape(heads_shape).swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        logits = (q @ k.swapaxes(2, 3)).astype(jnp.float32) / head_dim**0.5
        h = (jax.nn.softmax(logits).astype(x.dtype) @ v).swapaxes(1, 2).reshape(h.shape)
        h = Conv(channels, 1, zero_init=True, name="out")(h).reshape(x.shape)
        return (x + h) * self.arch.skip_scale
