"""Wraps the U-Net as a denoiser: preconditioning, and padding for images of any size."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ..correlated_noise import CorrelatedNoise
from ..sde_lib import SDE, VESDE, Image, Scalar
from .architecture import Architecture
from .ncsnpp import FEATURES, NCSNpp
from .resampling import binomial_blur, compute_regional_mean

type Params = Any
type Images = Float[Array, "batch rows columns *channels"]
"""Single-channel images have no channel axis."""

_MAX_STEP_INDEX = 999  # The positional embedding takes t scaled to DDPM's step index.
_NOISE_DOMINATED_SIGMA = 5.0  # Above this σ, noise dominates the blurred image.
_REGION_SIZE = 48
_CLIP_MARGIN = 8.0  # In units of σ: noise alone does not exceed the value range by this much.
_REFERENCE_SDE = VESDE()


@jax.tree_util.register_static
@dataclass(frozen=True)
class Network:
    """The denoiser D(x, σ) = baseline(x, σ) + scale(σ) · U-Net(x, σ), without its weights.

    It is hashable, so jitted functions treat it as a static argument.

    Attributes:
        arch: The architecture.
        dtype: The dtype of the activations.
        dropout_rate: The dropout rate, used only when dropout keys are given.
        remat: Whether the backward pass recomputes each residual block's activations.
        sde: The SDE of training.
        value_range: The U-Net's input is clipped to this range, widened by 8 σ. The excess is
            added to the output, which is the denoiser of a prior that is flat outside the range.
    """

    arch: Architecture
    dtype: str = "float32"
    dropout_rate: float = 0.0
    remat: bool = False
    sde: SDE = _REFERENCE_SDE
    value_range: tuple[float, float] = (-math.inf, math.inf)

    @jax.jit
    def init(self, seed: int) -> Params:
        """Returns randomly initialised weights."""
        inputs, _ = self._precondition(
            jnp.zeros((1, 1, 1, self.arch.num_channels)), jnp.ones(1), None
        )
        return NCSNpp(self.arch).init(jax.random.key(seed), *inputs)["params"]

    def compute_output_scale(self, sigma: Array) -> Array:
        """Returns the scale of the U-Net's output: about the baseline's RMS error."""
        if self.arch.preconditioning == "score":
            return sigma
        return sigma * self.arch.sigma_data / _hypot(sigma, self.arch.sigma_data)

    def denoise_batch(
        self,
        params: Params,
        x: Images,
        sigma: Array,
        noise_models: CorrelatedNoise | None = None,
        dropout_keys: PRNGKeyArray | None = None,
    ) -> Images:
        """Returns D(x, σ) for each image, in the shape of `x`.

        Args:
            params: The U-Net's weights.
            x: Noisy images in model units, of shape (batch, rows, columns, *channels).
            sigma: Their noise levels, of shape (batch,).
            noise_models: One `CorrelatedNoise` per image, stacked along axis 0. None is white.
            dropout_keys: One key per image. None disables dropout.
        """
        return self.denoise_with_features(params, x, sigma, noise_models, dropout_keys)[0]

    def denoise_with_features(
        self,
        params: Params,
        x: Images,
        sigma: Array,
        noise_models: CorrelatedNoise | None = None,
        dropout_keys: PRNGKeyArray | None = None,
    ) -> tuple[Images, list[Array]]:
        """Returns `denoise_batch`'s result, and the U-Net's last features at each level.

        The features are finest first, and cover `x` after `pad_to_stride`.
        """
        low, high = self.value_range
        margin = _CLIP_MARGIN * jnp.expand_dims(sigma, range(1, x.ndim))
        clipped = jnp.clip(x, low - margin, high + margin)
        inputs, (baseline, scale) = self._precondition(clipped, sigma, noise_models)
        unet = NCSNpp(self.arch, self.dropout_rate, self.remat)
        output, state = unet.apply({"params": params}, *inputs, dropout_keys, mutable=FEATURES)
        denoised = (baseline + scale * output)[:, : x.shape[1], : x.shape[2]].reshape(x.shape)
        denoised += x - clipped
        if noise_models is not None and self.arch.filtered_output:
            attenuate = jax.vmap(CorrelatedNoise.attenuate_correction)
            denoised = x + attenuate(noise_models, denoised - x)
        return denoised, list(reversed(state[FEATURES][FEATURES]))

    def denoise(
        self, params: Params, x: Image, sigma: Scalar, noise_model: CorrelatedNoise | None = None
    ) -> Image:
        """Returns D(x, σ), the estimate of E[x₀ | x]. With `params` bound, this is a `Denoiser`.

        Args:
            params: The U-Net's weights.
            x: A noisy image in model units, of shape (rows, columns, *channels).
            sigma: Its scalar noise level.
            noise_model: The spectrum and level map of correlated noise. None is white noise.
        """
        batch = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], (x, sigma, noise_model))
        return self.restore_regional_means(x, self.denoise_batch(params, *batch)[0], noise_model)

    def restore_regional_means(
        self, x: Image, denoised: Image, noise_model: CorrelatedNoise | None
    ) -> Image:
        """Under correlated noise, copies the means of large regions from the input `x`.

        That noise is weak at low frequencies, where a patch-trained network is biased.
        """
        if noise_model is None or not self.arch.filtered_output:
            return denoised
        return denoised + compute_regional_mean(x - denoised, _REGION_SIZE)

    def _precondition(
        self, x: Images, sigma: Array, noise_models: CorrelatedNoise | None
    ) -> tuple[tuple, tuple]:
        """Returns the U-Net's arguments, and (baseline, scale) for D = baseline + scale · output.

        `score` is the reference parametrisation: the score is output / σ. For an SDE with a drift,
        the U-Net's input is the SDE's state α x.

        `edm` (after Karras et al. 2022, https://arxiv.org/abs/2206.00364) scales the high-pass and
        low-pass bands separately. Air and tissue differ by 1000 HU, so with a single scale the
        soft-tissue texture would be too weak to learn from. At the initial levels of unconditional
        sampling the baseline shrinks to 0.5, because the U-Net's small output could not cancel the
        noise in the low-pass band.
        """
        if noise_models is None and self.arch.textured_noise:
            noise_models = jax.vmap(lambda image: CorrelatedNoise.white(image.shape))(x)
        x, local_sigma = self.pad_to_stride(x), sigma[:, None, None, None]
        is_positional = self.arch.embedding_type == "positional"
        label = _MAX_STEP_INDEX * self.sde.time(sigma) if is_positional else sigma
        if self.arch.preconditioning == "score":
            is_variance_exploding = isinstance(self.sde, VESDE)
            state = (
                2 * x - 1 if is_variance_exploding else jnp.exp(self.sde.log_scale(local_sigma)) * x
            )
            return (state.astype(self.dtype), label, None), (x, local_sigma)

        channels, amplitude = [], None
        if noise_models is not None:
            level, amplitude = self.pad_to_stride(noise_models.level), noise_models.amplitude
            channels, local_sigma = [jnp.log(level)], local_sigma * level
        coarse = binomial_blur(binomial_blur(x))
        texture_std = self.arch.sigma_grain or self.arch.sigma_data
        detail, detail_std = x - coarse, _hypot(local_sigma, texture_std)
        channels.append((coarse - 0.5) / _hypot(local_sigma / 4, 1.0))
        if self.arch.gated_filters:
            soft_tissue = jnp.tanh((coarse - 0.5) / _hypot(local_sigma / 4, 1 / 3))
            channels += [soft_tissue, (x - binomial_blur(x)) / _hypot(local_sigma, texture_std / 3)]
        channels.append(detail / detail_std)
        baseline = coarse + (texture_std / detail_std) ** 2 * detail
        shrinkage = jnp.maximum(1 - (_NOISE_DOMINATED_SIGMA / sigma) ** 2, 0)[:, None, None, None]
        baseline -= shrinkage * (baseline - 0.5)
        image = jnp.concatenate(channels, -1).astype(self.dtype)
        return (image, label, amplitude), (baseline, self.compute_output_scale(local_sigma))

    def pad_to_stride(self, x: Images) -> Array:
        """Returns `x` as NHWC, reflected at the bottom and right to a multiple of the stride."""
        pad_widths = [(0, 0), *((0, -side % self.arch.stride) for side in x.shape[1:3]), (0, 0)]
        return jnp.pad(x.reshape(*x.shape[:3], -1), pad_widths, "reflect")


def _hypot(a: Array, b: float) -> Array:
    return jnp.sqrt(a * a + b * b)
