"""The PyTorch peer: diffusers' NCSN++, arranged as the published one-channel network."""

import copy
from collections.abc import Callable

import torch
from diffusers import UNet2DModel
from diffusers.models.resnet import FirDownsample2D, FirUpsample2D, ResnetBlock2D
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from ctsde.models.architecture import Architecture
from ctsde.models.network import Params
from ctsde.storage import diffusers_weights

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WIDTHS = (16, 32, 64, 128, 256, 512, 512, 512)
_FIR_TAPS = torch.tensor([1, 3, 3, 1], device=DEVICE) / 8


def build_model(widths: tuple[int, ...] = WIDTHS, attention_level: int = 5) -> UNet2DModel:
    prefixes = ["Attn" * (level == attention_level) for level in range(len(widths))]
    model = UNet2DModel(
        in_channels=1,
        out_channels=1,
        center_input_sample=True,
        time_embedding_type="fourier",
        block_out_channels=widths,
        layers_per_block=1,
        down_block_types=[f"{prefix}SkipDownBlock2D" for prefix in prefixes],
        up_block_types=[f"{prefix}SkipUpBlock2D" for prefix in reversed(prefixes)],
        norm_num_groups=None,
        norm_eps=1e-6,
        mid_block_scale_factor=2**0.5,
        attention_head_dim=None,
    )
    # diffusers fixes the skip pyramids at three channels, and some norms at 32 groups.
    for block in model.down_blocks[:-1]:
        block.skip_conv = torch.nn.Conv2d(1, block.skip_conv.out_channels, 1)
    for block in model.up_blocks[:-1]:
        block.skip_conv = torch.nn.Conv2d(block.skip_conv.in_channels, 1, 3, padding=1)
    for module in model.modules():
        if isinstance(module, torch.nn.GroupNorm):
            module.num_groups = min(module.num_channels // 4, 32)
    return model.eval()


def tune_model(model: UNet2DModel) -> UNet2DModel:
    """A copy in channels-last memory, whose FIR filters are each one depthwise convolution."""
    model = copy.deepcopy(model).to(memory_format=torch.channels_last)
    for module in model.modules():
        if isinstance(module, FirDownsample2D | FirUpsample2D):
            module.forward = _fir_up if isinstance(module, FirUpsample2D) else _fir_down
        elif isinstance(module, ResnetBlock2D) and module.up:
            module.upsample = _fir_up
        elif isinstance(module, ResnetBlock2D) and module.down:
            module.downsample = _fir_down
    return model


def compile_model(model: UNet2DModel) -> torch.nn.Module:
    """The tuned model through TorchInductor, with its weights frozen and packed."""
    return torch.compile(tune_model(model).to(DEVICE), options={"freezing": True}, dynamic=False)


def _autocast(is_tuned: bool) -> torch.autocast:
    """The tuned peer computes in bfloat16 on a GPU. On a CPU that is slower than float32."""
    return torch.autocast(DEVICE, torch.bfloat16, enabled=is_tuned and DEVICE == "cuda")


def build_call(model: torch.nn.Module, batch: int, is_tuned: bool = False) -> Callable[[], float]:
    """One call on 512² images, which waits for its result."""
    layout = torch.channels_last if is_tuned else torch.contiguous_format
    x = torch.randn(batch, 1, 512, 512, device=DEVICE).to(memory_format=layout)
    sigma, model = torch.full((batch,), 0.4, device=DEVICE), model.to(DEVICE)

    def call() -> float:
        with torch.no_grad(), _autocast(is_tuned):
            return model(x, sigma).sample[0, 0, 0, 0].item()

    return call


def build_training_step(
    model: UNet2DModel, batch: int, is_tuned: bool = False
) -> Callable[[], float]:
    """One step of the reference recipe: dropout, clipping, Adam and the moving average.

    `is_tuned` adds channels-last memory, autocast, `torch.compile` and fused Adam.
    """
    model = (tune_model(model) if is_tuned else copy.deepcopy(model)).to(DEVICE).train()
    for module in model.modules():
        if isinstance(module, ResnetBlock2D):
            module.dropout.p = 0.1
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=is_tuned or None)
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.999))
    forward = torch.compile(model, dynamic=False) if is_tuned else model
    clean = torch.rand(batch, 1, 512, 512, device=DEVICE)

    def step() -> float:
        sigma, noise = (
            0.01 * 100 ** torch.rand(batch, 1, 1, 1, device=DEVICE),
            torch.randn_like(clean),
        )
        with _autocast(is_tuned):
            score = forward(clean + sigma * noise, sigma.flatten()).sample
        loss = (sigma * score + noise).square().mean()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        average.update_parameters(model)
        return loss.item()

    return step


def _fir_kernel(x: torch.Tensor, gain: float) -> torch.Tensor:
    taps = _FIR_TAPS.to(x)
    return (gain * torch.outer(taps, taps)).repeat(x.shape[1], 1, 1, 1)


def _fir_down(x: torch.Tensor) -> torch.Tensor:
    return torch.conv2d(x, _fir_kernel(x, 1), stride=2, padding=1, groups=x.shape[1])


def _fir_up(x: torch.Tensor) -> torch.Tensor:
    return torch.conv_transpose2d(x, _fir_kernel(x, 4), stride=2, padding=1, groups=x.shape[1])


def convert_weights(model: UNet2DModel) -> Params:
    """Returns the weights of `build_model()`'s model as those of the reference network."""
    tensors = {name: tensor.cpu().numpy() for name, tensor in model.state_dict().items()}
    return diffusers_weights.convert_weights(tensors, Architecture())
