"""TimeSformer's forward pass on transformers' modules, with fused attention.

Tokens are [batch, frames, 1 + patches, dimension]. Each frame has a copy of the class token, so
that temporal and spatial attention use one layout.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def compute_class_token(model: Any, pixels: Tensor) -> Tensor:
    """[batch, frames, channels, height, width] -> [batch, dimension]"""
    tokens = _run_layers(model, pixels, class_token_only=True)
    return model.layernorm(tokens[:, 0, 0])


def compute_patch_tokens(model: Any, pixels: Tensor) -> Tensor:
    """Return the last layer's output as [batch, frames * patches, dimension]."""
    return _run_layers(model, pixels, class_token_only=False)[:, :, 1:].flatten(1, 2)


def _run_layers(model: Any, pixels: Tensor, *, class_token_only: bool) -> Tensor:
    tokens = _embed_frames(model, pixels)
    token_indices = torch.arange(tokens.shape[2], device=tokens.device)
    patch_mask = (token_indices > 0)[:, None].to(tokens.dtype)
    for layer in model.encoder.layer:
        tokens = tokens + patch_mask * _compute_temporal_residual(layer, tokens)
        qkv = _project_qkv(layer.attention, layer.layernorm_before(tokens))
        query, key, value = qkv.transpose(3, 4)
        if class_token_only and layer is model.encoder.layer[-1]:
            tokens = tokens[:, :, :1]
            query = query[:, :, :, :1]
            patch_mask = patch_mask[:1]
        attended = _compute_attention(query, key, value).transpose(2, 3).flatten(3)
        residual = layer.attention.output(attended)
        class_residual = residual[:, :, :1].mean(1, keepdim=True)  # over the frames
        tokens = tokens + patch_mask * residual + (1 - patch_mask) * class_residual
        tokens = tokens + layer.output(layer.intermediate(layer.layernorm_after(tokens)))
    return tokens


def _embed_frames(model: Any, pixels: Tensor) -> Tensor:
    frame_count = pixels.shape[1]
    embeddings = model.embeddings(pixels)
    patches = embeddings[:, 1:].unflatten(1, (-1, frame_count)).transpose(1, 2)
    class_tokens = embeddings[:, None, :1].expand(-1, frame_count, -1, -1)
    return torch.cat([class_tokens, patches], dim=2)


def _compute_temporal_residual(layer: Any, tokens: Tensor) -> Tensor:
    qkv = _project_qkv(layer.temporal_attention, layer.temporal_layernorm(tokens))
    query, key, value = qkv.movedim(2, 4)
    attended = _compute_attention(query, key, value).movedim(3, 1).flatten(3)
    # The two consecutive linear layers are folded into one.
    first_linear = layer.temporal_attention.output.dense
    second_linear = layer.temporal_dense
    weight = second_linear.weight @ first_linear.weight
    bias = second_linear(first_linear.bias)
    return functional.linear(attended, weight, bias)


def _project_qkv(attention: Any, tokens: Tensor) -> Tensor:
    """Return queries, keys and values as [3, batch, frames, tokens, heads, head dimension]."""
    self_attention = attention.attention
    qkv = self_attention.qkv(tokens)
    return qkv.unflatten(3, (3, self_attention.num_heads, -1)).movedim(3, 0)


def _compute_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """The inputs have two batch axes, which are flattened because fused kernels take one."""
    attended = functional.scaled_dot_product_attention(
        query.flatten(0, 1), key.flatten(0, 1), value.flatten(0, 1)
    )
    return attended.unflatten(0, query.shape[:2])
