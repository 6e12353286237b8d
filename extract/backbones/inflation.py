"""Initial weights for video networks, inflated from ImageNet models."""

import math
import zlib

import numpy as np
import torch
from torch import Tensor, nn

from extract.backbones.state_dicts import KeyRules, Tensors, rename_keys

# From timm's ResNet keys to those of SlowFast's slow pathway.
_RESNET_KEY_RULES: KeyRules = {
    r"^conv1\.": "blocks.0.multipathway_blocks.0.conv.",
    r"^bn1\.": "blocks.0.multipathway_blocks.0.norm.",
    r"^layer(\d)\.": r"blocks.\1.multipathway_blocks.0.res_blocks.",
    r"\.downsample\.0\.": ".branch1_conv.",
    r"\.downsample\.1\.": ".branch1_norm.",
    r"\.conv(\d)\.": lambda match: f".branch2.conv_{'abc'[int(match[1]) - 1]}.",
    r"\.bn(\d)\.": lambda match: f".branch2.norm_{'abc'[int(match[1]) - 1]}.",
}
# Maps each of TimeSformer's temporal layers to the spatial layer that initialises it.
_TEMPORAL_LAYER_SOURCES = {
    "temporal_attention.attention.qkv": "attention.attention.qkv",
    "temporal_attention.output.dense": "attention.output.dense",
    "temporal_layernorm": "layernorm_before",
}


def inflate_resnet(resnet: nn.Module, slowfast: nn.Module) -> Tensors:
    """Copy the ResNet into the slow pathway, and initialise the fast pathway and fusion layers.

    Each 2D filter becomes the middle time step of a 3D filter, and the fused channels get zero
    weight, so the slow pathway initially computes exactly the ResNet on each of its frames.
    """
    resnet_tensors = rename_keys(resnet.state_dict(), _RESNET_KEY_RULES)
    tensors = {}
    for key, target in slowfast.state_dict().items():
        if ".multipathway_blocks.0." not in key:
            tensors[key] = _initialize_tensor(key, target)
        elif target.ndim == 5:
            tensors[key] = _inflate_filters(resnet_tensors[key], target)
        else:
            tensors[key] = resnet_tensors[key]
    return tensors


def inflate_vit(vit_tensors: Tensors, *, layer_count: int, frame_count: int) -> Tensors:
    """Convert ViT's tensors to TimeSformer's, as its authors initialise training.

    Temporal attention is a copy of spatial attention, and its output projection is zero.
    """
    tensors = dict(vit_tensors)
    dimension = tensors["embeddings.cls_token"].shape[-1]
    tensors["embeddings.time_embeddings"] = torch.zeros(1, frame_count, dimension)
    for layer_index in range(layer_count):
        for parameter_name in ("weight", "bias"):
            _inflate_vit_layer(tensors, layer_index, parameter_name)
    return tensors


def _inflate_vit_layer(tensors: Tensors, layer_index: int, parameter_name: str) -> None:
    def format_key(module_name: str) -> str:
        return f"encoder.layer.{layer_index}.{module_name}.{parameter_name}"

    projections = [
        tensors.pop(format_key(f"attention.attention.{projection_name}"))
        for projection_name in ("query", "key", "value")
    ]
    tensors[format_key("attention.attention.qkv")] = torch.cat(projections)
    for temporal_name, spatial_name in _TEMPORAL_LAYER_SOURCES.items():
        tensors[format_key(temporal_name)] = tensors[format_key(spatial_name)]
    output_projection = tensors[format_key("attention.output.dense")]
    tensors[format_key("temporal_dense")] = torch.zeros_like(output_projection)


def _inflate_filters(image_filters: Tensor, target: Tensor) -> Tensor:
    filters = torch.zeros_like(target)
    input_channel_count = image_filters.shape[1]
    middle_time_index = target.shape[2] // 2
    filters[:, :input_channel_count, middle_time_index] = image_filters
    return filters


def _initialize_tensor(key: str, target: Tensor) -> Tensor:
    if target.ndim == 5:
        # NumPy's legacy generator is frozen, so every machine and release gets the same weights.
        generator = np.random.RandomState(zlib.crc32(key.encode()))
        values = generator.uniform(-1, 1, target.shape)
        fan_in = target[0].numel()
        return torch.from_numpy(values * math.sqrt(6 / fan_in)).float()
    # Scales below 1 keep the untrained fast features smaller than the slow features.
    if key.endswith("norm_c.weight"):
        return torch.full_like(target, 0.125)
    if key.endswith("branch1_norm.weight"):
        return torch.full_like(target, 0.5)
    if key.endswith(("weight", "running_var")):
        return torch.ones_like(target)
    return torch.zeros_like(target)
