"""MViT's attention with a fused kernel, and pooling that keeps the tokens' memory layout."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.video.mvit import MultiscaleAttention, Pool

type Grid = tuple[int, ...]  # frames, height, width


class _GridTokens(NamedTuple):
    """A tuple, as torchvision's blocks unpack it."""

    tokens: Tensor  # [batch, 1 + patches, channels], with the heads concatenated
    grid: Grid


def fuse_attention(network: nn.Module) -> nn.Module:
    """Replace the `forward` of torchvision's attention and pooling modules, in place."""
    for module in network.modules():
        if isinstance(module, Pool):
            module.__class__ = _ChannelsLastPool
        elif isinstance(module, MultiscaleAttention):
            module.__class__ = _FusedAttention
    return network


class _ChannelsLastPool(Pool):
    def forward(self, tokens: Tensor, grid: Grid) -> _GridTokens:
        pool = self.pool
        volume = tokens[:, 1:].contiguous().unflatten(1, grid).movedim(4, 1)
        if isinstance(pool, nn.Conv3d):
            head_count = tokens.shape[2] // pool.groups
            filters = pool.weight.repeat(head_count, 1, 1, 1, 1)  # all heads use the same filters
            volume = functional.conv3d(
                volume, filters, stride=pool.stride, padding=pool.padding, groups=len(filters)
            )
        else:
            volume = pool(volume)
        tokens = torch.cat([tokens[:, :1], volume.movedim(1, 4).flatten(1, 3)], dim=1)
        if self.norm_act is not None:
            tokens = self.norm_act(tokens.unflatten(2, (-1, pool.groups))).flatten(2)
        return _GridTokens(tokens, tuple(volume.shape[2:]))


class _FusedAttention(MultiscaleAttention):
    def forward(self, tokens: Tensor, grid: Grid) -> _GridTokens:
        query, key, value = self.qkv(tokens).chunk(3, dim=2)
        pooled_query = _apply_pool(self.pool_q, query, grid)
        pooled_key = _apply_pool(self.pool_k, key, grid)
        pooled_value = _apply_pool(self.pool_v, value, grid)
        query = self._split_heads(pooled_query.tokens)
        key = self._split_heads(pooled_key.tokens)
        value = self._split_heads(pooled_value.tokens)
        bias = None
        if self.rel_pos_t is not None:
            bias = self._compute_position_bias(query, pooled_query.grid, pooled_key.grid)
        output = functional.scaled_dot_product_attention(query, key, value, bias)
        output = output.transpose(1, 2).flatten(2)
        if self.residual_pool:  # the class token has no residual connection
            output = output + functional.pad(pooled_query.tokens[:, 1:], (0, 0, 1, 0))
        return _GridTokens(self.project(output), pooled_query.grid)

    def _split_heads(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(2, (self.num_heads, -1)).transpose(1, 2)

    def _compute_position_bias(self, query: Tensor, query_grid: Grid, key_grid: Grid) -> Tensor:
        """Sum one term per axis, by one product with the keys' one-hot coordinates."""
        patches = query[:, :, 1:].unflatten(2, query_grid)
        key_indices = torch.arange(math.prod(key_grid), device=query.device)
        axis_terms = []
        one_hot_coordinates = []
        for axis, table in enumerate((self.rel_pos_t, self.rel_pos_h, self.rel_pos_w)):
            key_count = key_grid[axis]
            embeddings = _gather_embeddings(table, query_grid[axis], key_count)
            equation = f"bnthwc,{'thw'[axis]}kc->bnthwk"
            axis_terms.append(torch.einsum(equation, patches, embeddings))
            key_coordinates = key_indices // math.prod(key_grid[axis + 1 :]) % key_count
            axis_coordinates = torch.arange(key_count, device=query.device)
            one_hot_coordinates.append(key_coordinates == axis_coordinates[:, None])
        # The padding gives the class token zero bias, as a query and as a key.
        terms = functional.pad(torch.cat(axis_terms, dim=5).flatten(2, 4), (0, 0, 1, 0))
        coordinates = functional.pad(torch.cat(one_hot_coordinates).to(terms.dtype), (1, 0))
        return terms @ coordinates


def _apply_pool(pool: nn.Module | None, tokens: Tensor, grid: Grid) -> _GridTokens:
    return _GridTokens(tokens, grid) if pool is None else pool(tokens, grid)


def _gather_embeddings(table: Tensor, query_count: int, key_count: int) -> Tensor:
    """Return one axis's relative position embeddings as [queries, keys, head dimension]."""
    axis_size = max(query_count, key_count)
    offset_count = 2 * axis_size - 1
    if len(table) != offset_count:
        table = functional.interpolate(table.T[None], offset_count, mode="linear")[0].T
    query_positions = torch.arange(0, axis_size, axis_size // query_count, device=table.device)
    key_positions = torch.arange(0, axis_size, axis_size // key_count, device=table.device)
    return table[query_positions[:, None] + key_positions.flip(0)]
