"""Swin's attention with a fused kernel.

In a shifted layer, torchvision rolls the feature map and masks the pairs that wrap around. This
implementation uses smaller windows at the borders instead, which needs no mask.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.video.swin_transformer import ShiftedWindowAttention3d


def fuse_attention(network: nn.Module) -> nn.Module:
    """Replace the `forward` of torchvision's attention modules, in place.

    One window must span all time steps, and the window size must divide the height and width.
    """
    for module in network.modules():
        if isinstance(module, ShiftedWindowAttention3d):
            module.__class__ = _FusedAttention
    return network


class _FusedAttention(ShiftedWindowAttention3d):
    def forward(self, tokens: Tensor) -> Tensor:
        """The input and output are [batch, frames, height, width, channels]."""
        qkv = self.qkv(tokens)
        tile_heights = self._compute_tile_sizes(tokens.shape[2], axis=1)
        tile_widths = self._compute_tile_sizes(tokens.shape[3], axis=2)
        output_rows = []
        for tile_row in qkv.split(tile_heights, dim=2):
            tiles = tile_row.split(tile_widths, dim=3)
            output_rows.append(torch.cat([self._compute_attention(tile) for tile in tiles], dim=3))
        return self.proj(torch.cat(output_rows, dim=2))

    def _compute_tile_sizes(self, size: int, *, axis: int) -> list[int]:
        """Split an axis into tiles, so that all the windows of a tile have one size."""
        window_size = self.window_size[axis]
        shift = self.shift_size[axis]
        if shift and size > window_size:
            return [shift, size - window_size, window_size - shift]
        return [size]

    def _compute_attention(self, tile: Tensor) -> Tensor:
        """Attend within each window of `tile`, whose channels are queries, keys and values."""
        batch_size, frame_count, height, width, _ = tile.shape
        window_height = min(height, self.window_size[1])
        window_width = min(width, self.window_size[2])
        row_count = height // window_height
        column_count = width // window_width
        window_count = batch_size * row_count * column_count
        token_count = frame_count * window_height * window_width
        windows = tile.reshape(batch_size, frame_count, row_count, window_height, column_count, -1)
        windows = windows.permute(0, 2, 4, 1, 3, 5)
        windows = windows.reshape(window_count, token_count, 3, self.num_heads, -1)
        query, key, value = windows.permute(2, 0, 3, 1, 4)
        bias = self._compute_position_bias(tile, window_height, window_width)
        output = functional.scaled_dot_product_attention(query, key, value, bias).transpose(1, 2)
        output = output.reshape(batch_size, row_count, column_count, frame_count, window_height, -1)
        return output.permute(0, 3, 1, 4, 2, 5).reshape(batch_size, frame_count, height, width, -1)

    def _compute_position_bias(self, tile: Tensor, window_height: int, window_width: int) -> Tensor:
        """Return [1, heads, tokens, tokens]. Spatial offsets are gathered, time offsets sliced."""
        frame_count = tile.shape[1]
        max_frame_count, _, max_width = self.window_size
        table = self.relative_position_bias_table.to(tile.dtype)
        table = table.T.unflatten(1, (2 * max_frame_count - 1, -1))
        # [heads, time offset, spatial offset], for the time offsets that occur in `tile`.
        table = table[:, max_frame_count - frame_count : max_frame_count + frame_count - 1]
        row_indices = torch.arange(window_height, device=table.device)
        column_indices = torch.arange(window_width, device=table.device)
        positions = (row_indices[:, None] * (2 * max_width - 1) + column_indices).flatten()
        spatial_offsets = positions[:, None] - positions + table.shape[2] // 2
        # [heads, query position, time offset * key position]. Each query frame reads one slice.
        biases = table.flip(1)[:, :, spatial_offsets].transpose(1, 2).flatten(2)
        # Depending on the input stops a converter from constant-folding 1.4 GB of biases.
        biases = biases + 0 * tile[0, 0, 0, 0, 0]
        token_count = frame_count * len(positions)
        slice_starts = reversed(range(0, token_count, len(positions)))
        frame_biases = [biases[:, :, start : start + token_count] for start in slice_starts]
        return torch.cat(frame_biases, dim=1)[None]
