"""The serialisable options of the NCSN++ family, which each checkpoint stores."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    """The defaults define the reference network. `configs/default.py` documents each field."""

    nf: int = 16
    ch_mult: tuple[int, ...] = (1, 2, 4, 8, 16, 32, 32, 32)
    num_res_blocks: int = 1
    attn_levels: tuple[int, ...] = (5,)
    normalization: str = "group"
    connections: str = "biggan"
    progressive: bool = True
    space_to_depth: int = 1
    conditioning: str = "bias"
    embedding_width: int = 64
    fourier_scale: float = 16.0
    preconditioning: str = "score"
    sigma_data: float = 0.15
    sigma_grain: float = 0.0
    textured_noise: bool = False
    filtered_output: bool = False
    gated_filters: bool = False
    pre_activation: bool = True
    mirrored_mean: bool = False
    num_channels: int = 1
    fir: bool = True
    resamp_with_conv: bool = True
    skip_rescale: bool = True
    progressive_input: str = "input_skip"
    progressive_output: str = "output_skip"
    progressive_combine: str = "sum"
    attn_every_block: bool = False
    embedding_type: str = "fourier"
    freq_shift: int = 1
    norm_num_groups: int = 0
    norm_eps: float = 1e-6
    attn_head_dim: int = 0
    middle_block: bool = False
    downsample_padding: int = 0

    @property
    def skip_scale(self) -> float:
        return 0.5**0.5 if self.skip_rescale else 1.0

    @property
    def pyramids(self) -> tuple[str, str]:
        """The types of the input pyramid and of the output pyramid."""
        return (
            (self.progressive_input, self.progressive_output) if self.progressive else ("none",) * 2
        )

    @property
    def is_local(self) -> bool:
        """Whether a pixel's output is the same in a large enough patch as in the whole image."""
        return not (self.normalization == "group" or self.attn_levels or self.middle_block)

    @property
    def stride(self) -> int:
        """The total downsampling factor, which must divide both sides of the U-Net's input."""
        return self.space_to_depth * 2 ** (len(self.ch_mult) - 1)
