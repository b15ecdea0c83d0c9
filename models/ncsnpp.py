"""The NCSN++ U-Net, with options for DDPM and for a patch-trained prior.

Song et al. 2021, https://arxiv.org/abs/2011.13456.
"""

from collections.abc import Callable
from functools import partial, reduce
from itertools import count
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from .architecture import Architecture
from .filters import GatedFilters
from .layers import Attention, Conv, NoiseEmbedding, Norm, ResamplingConv, ResBlock
from .resampling import depth_to_space, resample, space_to_depth

type Block = Callable[..., Array]
"""A residual block conditioned on σ: (name, width, *inputs, direction) -> output features."""

FEATURES = "features"
"""The Flax collection that receives each decoder level's output, coarsest first."""

_DETAIL_BAND_COUNT = 2  # The gated filters read the last input channels: the high-pass bands.


class NCSNpp(nn.Module):
    """The noise-conditional U-Net. `Network` adds the preconditioning that makes it a denoiser.

    Attributes:
        arch: The architecture.
        dropout_rate: The dropout rate in the residual blocks.
        remat: Whether the backward pass recomputes each residual block's activations.
    """

    arch: Architecture
    dropout_rate: float = 0.0
    remat: bool = False

    @nn.compact
    def __call__(
        self, image: Array, level: Array, amplitude: Array | None, keys: PRNGKeyArray | None = None
    ) -> Array:
        """Returns an array of shape (batch, rows, columns, arch.num_channels).

        Args:
            image: The NHWC input. Its rows and columns must be multiples of `arch.stride`.
            level: σ, or the diffusion step for a positional embedding, of shape (batch,).
            amplitude: The noise's amplitude spectrum, of shape (batch, knots), or None.
            keys: One dropout key per image. None disables dropout.
        """
        arch, block_indices = self.arch, count()
        widths = [arch.nf * multiplier for multiplier in arch.ch_mult]
        embedding = NoiseEmbedding(arch, name="embedding")(level, amplitude)

        def apply_block(name: str, features: int, *parts: Array, direction: str = "") -> Array:
            block_keys = None
            if keys is not None and self.dropout_rate > 0:
                block_keys = jax.vmap(jax.random.fold_in, (0, None))(keys, next(block_indices))
            block_class = nn.remat(ResBlock) if self.remat else ResBlock
            module = block_class(arch, features, direction, self.dropout_rate, name=name)
            return module(parts, embedding, block_keys)

        to_depth = partial(space_to_depth, factor=arch.space_to_depth)
        h = Conv(widths[0], name="stem")(to_depth(image))
        if arch.gated_filters:
            filters = GatedFilters(widths[0], self._output_channel_count, name="filters")
            responses, power = filters.analyze(
                to_depth(image[..., -_DETAIL_BAND_COUNT * arch.num_channels :])
            )
            h += power
        skips = self._encode(apply_block, h, to_depth(image), widths)
        h = skips[-1]
        if arch.attn_levels or arch.middle_block:
            h = Attention(arch, name="middle_attention")(apply_block("middle0", widths[-1], h))
            h = apply_block("middle1", widths[-1], h)
        h, pyramid = self._decode(apply_block, h, skips, widths)
        outputs = [pyramid] if arch.pyramids[1] == "output_skip" else []
        if arch.gated_filters:
            outputs.append(
                filters.synthesize(responses, self._normalize_and_activate("filters", h))
            )
        output = reduce(jnp.add, outputs) if outputs else self._project_to_output("up0_image", h)
        return depth_to_space(output, arch.space_to_depth)

    @property
    def _output_channel_count(self) -> int:
        """The number of output channels before `depth_to_space`."""
        return self.arch.num_channels * self.arch.space_to_depth**2

    def _encode(
        self, apply_block: Block, h: Array, pyramid: Array, widths: list[int]
    ) -> list[Array]:
        """Returns the skip connections: `h`, and the output of each encoder stage."""
        skips = [h]
        for level, width in enumerate(widths):
            for i in range(self.arch.num_res_blocks):
                h = apply_block(f"down{level}_block{i}", width, h)
                if level in self.arch.attn_levels:
                    h = Attention(self.arch, name=f"down{level}_attention{i}")(h)
                skips.append(h)
            if level + 1 < len(widths):
                h = self._resample(
                    apply_block, f"down{level}_resample", h, "down", widths[level + 1]
                )
                h, pyramid = self._merge_input_pyramid(f"down{level}_image", h, pyramid)
                skips.append(h)
        return skips

    def _decode(
        self, apply_block: Block, h: Array, skips: list[Array], widths: list[int]
    ) -> tuple[Array, Any]:
        """Returns the final features, and the output pyramid or None."""
        arch, pyramid = self.arch, None
        for level, width in reversed(list(enumerate(widths))):
            for i in range(arch.num_res_blocks + 1):
                h = apply_block(f"up{level}_block{i}", width, *self._merge_skip(h, skips.pop()))
                is_last = i == arch.num_res_blocks
                if level in arch.attn_levels and (is_last or arch.attn_every_block):
                    h = Attention(arch, name=f"up{level}_attention{'' if is_last else i}")(h)
            self.sow(FEATURES, FEATURES, h)
            h, pyramid = self._update_output_pyramid(f"up{level}", h, pyramid)
            if level > 0:
                h = self._resample(apply_block, f"up{level}_resample", h, "up", widths[level - 1])
        return h, pyramid

    def _resample(
        self, apply_block: Block, name: str, h: Array, direction: str, width: int
    ) -> Array:
        """Halves or doubles the resolution. Only `linear` connections use `width`."""
        arch = self.arch
        if arch.connections == "biggan":
            return apply_block(name, h.shape[-1], h, direction=direction)
        if arch.connections == "ddpm":
            if not arch.resamp_with_conv:
                return resample(h, direction, arch.fir)
            return ResamplingConv(
                h.shape[-1], direction, arch.fir, arch.downsample_padding, name=name
            )(h)
        if direction == "down":
            return Conv(width, 1, name=name)(space_to_depth(h, 2))
        return depth_to_space(Conv(4 * width, 1, name=name)(h), 2)

    def _merge_input_pyramid(self, name: str, h: Array, pyramid: Array) -> tuple[Array, Array]:
        """Returns `h` merged with the downsampled input pyramid, and that pyramid."""
        arch, width = self.arch, h.shape[-1]
        if arch.pyramids[0] == "residual":
            h = (h + ResamplingConv(width, "down", arch.fir, name=name)(pyramid)) * arch.skip_scale
            return h, h
        if arch.pyramids[0] == "input_skip":
            pyramid = resample(pyramid, "down", arch.fir)
            projected = Conv(width, 1, name=name)(pyramid)
            h = (
                h + projected
                if arch.progressive_combine == "sum"
                else jnp.concatenate([projected, h], -1)
            )
        return h, pyramid

    def _update_output_pyramid(
        self, level: str, h: Array, pyramid: Array | None
    ) -> tuple[Array, Array | None]:
        """Returns the features, and the output pyramid upsampled to their resolution."""
        arch, width, name = self.arch, h.shape[-1], f"{level}_pyramid"
        if arch.pyramids[1] == "output_skip":
            outputs = self._project_to_output(f"{level}_image", h)
            return h, outputs if pyramid is None else outputs + resample(pyramid, "up", arch.fir)
        if arch.pyramids[1] == "none":
            return h, None
        if pyramid is None:
            return h, Conv(width, name=name)(self._normalize_and_activate(name, h))
        h = (h + ResamplingConv(width, "up", arch.fir, name=name)(pyramid)) * arch.skip_scale
        return h, h

    def _merge_skip(self, h: Array, skip: Array) -> list[Array]:
        if self.arch.connections == "linear":
            return [(h + skip) * self.arch.skip_scale]
        return [h, skip]

    def _project_to_output(self, name: str, h: Array) -> Array:
        return Conv(self._output_channel_count, zero_init=True, name=name)(
            self._normalize_and_activate(name, h)
        )

    def _normalize_and_activate(self, name: str, h: Array) -> Array:
        h = Norm(self.arch, name=f"{name}_norm")(h)
        return h if self.arch.normalization == "none" else nn.silu(h)
