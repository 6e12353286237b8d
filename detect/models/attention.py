"""Attention over [batch, rows, channels] that ignores the rows where `mask` is false."""

import torch
from torch import Tensor
from torch.nn import functional

from detect.models.layers import MASK_FILL_VALUE

_BLOCK_ROWS = 32


def compute_global_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, *, head_count: int
) -> Tensor:
    def split_heads(tensor: Tensor) -> Tensor:
        return tensor.unflatten(2, (head_count, -1)).transpose(1, 2)

    outputs = functional.scaled_dot_product_attention(
        split_heads(query), split_heads(key), split_heads(value), mask.mT[:, None]
    )
    return outputs.transpose(1, 2).flatten(2)


def compute_local_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, *, head_count: int, radius_rows: int
) -> Tensor:
    """Each row attends to the rows at most `radius_rows` away."""
    block_rows = min(query.shape[1], _BLOCK_ROWS)
    key_positions = torch.arange(-radius_rows, block_rows + radius_rows, device=query.device)
    query_positions = key_positions[radius_rows : radius_rows + block_rows, None]
    block_mask = (key_positions - query_positions).abs() <= radius_rows
    return _compute_block_attention(query, key, value, mask, head_count, block_mask)


def compute_window_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, *, head_count: int, window_rows: int
) -> Tensor:
    """The rows of each window attend to that window and to both adjacent windows."""
    block_mask = mask.new_ones(window_rows, 3 * window_rows)
    return _compute_block_attention(query, key, value, mask, head_count, block_mask)


def _compute_block_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, head_count: int, block_mask: Tensor
) -> Tensor:
    """Attend block by block, so that the cost is linear in the number of rows.

    `block_mask` is [block rows, block rows + 2 * context rows]: the keys of each query in a block.
    """
    batch_size, row_count, width = query.shape
    block_rows, key_rows = block_mask.shape
    context_rows = (key_rows - block_rows) // 2
    padding_rows = -row_count % block_rows

    def split_blocks(tensor: Tensor, margin_rows: int, group_count: int) -> Tensor:
        """Return [batch * blocks, groups, block_rows + 2 * margin_rows, channels per group]."""
        padded = functional.pad(tensor, (0, 0, margin_rows, margin_rows + padding_rows))
        blocks = padded.unfold(1, block_rows + 2 * margin_rows, block_rows)
        return blocks.flatten(0, 1).unflatten(1, (group_count, -1)).transpose(2, 3)

    is_allowed = block_mask & split_blocks(mask, context_rows, 1).transpose(2, 3)
    query_blocks = split_blocks(query, 0, head_count)
    key_blocks = split_blocks(key, context_rows, head_count)
    scores = query_blocks @ key_blocks.transpose(2, 3) / (width // head_count) ** 0.5
    weights = scores.masked_fill(~is_allowed, MASK_FILL_VALUE).softmax(-1)
    outputs = weights @ split_blocks(value, context_rows, head_count)
    return outputs.transpose(1, 2).reshape(batch_size, -1, width)[:, :row_count]
