"""Maps the tensors of diffusers' `UNet2DModel` to the parameters of `models.ncsnpp`."""

import re
from collections.abc import Mapping

import numpy as np
from flax.traverse_util import unflatten_dict

from ..errors import UserError
from ..models.architecture import Architecture
from ..models.network import Params

_FREQUENCY_NAMES = ("time_proj.weight", "time_proj.W")  # Older files store both, with one value.
_TOP_LEVEL_LAYERS = {
    "time_embedding.linear_1": "embedding/hidden",
    "time_embedding.linear_2": "embedding/out",
    "conv_in": "stem",
    "conv_norm_out": "up0_image_norm",
    "conv_out": "up0_image",
}
_SUBLAYERS = {
    **{name: name for name in ("norm1", "norm2", "conv1", "conv2", "conv")},
    "time_emb_proj": "shift",
    "conv_shortcut": "shortcut",
    "group_norm": "norm",
    **{"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "out"},
    # Older files have these names in their attention layers.
    **{"query": "query", "key": "key", "value": "value", "proj_attn": "out"},
}
_DENSE_LAYER_PATTERN = re.compile(r"embedding/\w+|\w+/shift")
_OUTPUT_LAYER_PATTERN = re.compile(r"up\d+_image")


def convert_weights(
    tensors: Mapping[str, np.ndarray],
    arch: Architecture,
    predicts_noise: bool = False,
    is_cosine_first: bool = False,
) -> Params:
    """Returns float32 parameters with which `NCSNpp(arch)` computes σ times the score.

    Args:
        tensors: The model's state dict.
        arch: The architecture that matches the model's config.
        predicts_noise: Whether the model's output is the noise, which is -σ times the score.
        is_cosine_first: Whether the model's time features have the cosines before the sines.

    Raises:
        UserError: `arch` has no layer for one of the tensors.
    """
    layer_names, params = _list_layer_names(arch), {}
    for name, stored in tensors.items():
        tensor, (source_layer, _, tensor_type) = (
            np.asarray(stored, np.float32),
            name.rpartition("."),
        )
        if name in _FREQUENCY_NAMES:
            params["embedding/frequencies"] = tensor
            continue
        layer = layer_names.get(source_layer)
        if layer is None or tensor_type not in ("weight", "bias"):
            raise UserError(
                f"The tensor {name} belongs to no layer that config.json describes. Give the "
                "config.json that was saved with these weights."
            )
        if predicts_noise and _OUTPUT_LAYER_PATTERN.fullmatch(layer):
            tensor = -tensor
        if tensor_type == "bias" or tensor.ndim < 2:
            params[f"{layer}/{'bias' if tensor_type == 'bias' else 'scale'}"] = tensor
            continue
        if is_cosine_first and layer == "embedding/hidden":
            tensor = np.roll(tensor, tensor.shape[1] // 2, axis=1)
        if tensor.ndim == 2 and not _DENSE_LAYER_PATTERN.fullmatch(layer):
            tensor = tensor[:, :, None, None]  # Attention's projections are 1×1 convolutions here.
        params[f"{layer}/kernel"] = convert_kernel(tensor)
    return unflatten_dict(params, sep="/")


def convert_kernel(weight: np.ndarray) -> np.ndarray:
    """Reorders PyTorch's axes (output, input, *spatial) to Flax's (*spatial, input, output)."""
    return np.ascontiguousarray(np.moveaxis(weight, (0, 1), (-1, -2)))


def _list_layer_names(arch: Architecture) -> dict[str, str]:
    """Returns the name here of each layer that diffusers can have, by its name there."""
    layers, level_count = dict(_TOP_LEVEL_LAYERS), len(arch.ch_mult)
    blocks = {f"mid_block.resnets.{index}": f"middle{index}" for index in range(2)}
    blocks["mid_block.attentions.0"] = "middle_attention"
    for level in range(level_count):
        # diffusers counts its decoder's levels from the coarsest.
        for side, index in (("down", level), ("up", level_count - 1 - level)):
            source, target = f"{side}_blocks.{index}", f"{side}{level}"
            for block in range(arch.num_res_blocks + 1):
                blocks[f"{source}.resnets.{block}"] = f"{target}_block{block}"
                blocks[f"{source}.attentions.{block}"] = f"{target}_attention{block}"
            if side == "up":
                last_attention = arch.num_res_blocks if arch.attn_every_block else 0
                blocks[f"{source}.attentions.{last_attention}"] = f"{target}_attention"
            for resampler in (f"resnet_{side}", f"{side}samplers.0"):
                blocks[f"{source}.{resampler}"] = f"{target}_resample"
            layers[f"{source}.skip_conv"] = f"{target}_image"
            layers[f"{source}.skip_norm"] = f"{target}_image_norm"
    return layers | {
        f"{source}.{source_sublayer}": f"{target}/{target_sublayer}"
        for source, target in blocks.items()
        for source_sublayer, target_sublayer in _SUBLAYERS.items()
    }
