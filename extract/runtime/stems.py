"""A faster form of a first convolution with few output channels, such as SlowFast's fast stem.

SIMD kernels read input channels in pairs and compute 16 output channels at once, so 3 inputs and
8 outputs leave many lanes unused. In channels-last memory, two adjacent pixels can be read and
written as one pixel with twice the channels, without a copy.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

_SIMD_LANE_COUNT = 16


def widen_stems(module: nn.Module) -> None:
    for parent in list(module.modules()):
        for name, layer in parent.named_children():
            if type(layer) is nn.Conv3d and _is_narrow_stem(layer):
                setattr(parent, name, _WidenedConv(layer))


def _is_narrow_stem(conv: nn.Conv3d) -> bool:
    is_dense = conv.groups == 1 and set(conv.dilation) == {1} and conv.padding_mode == "zeros"
    is_strided_rgb = conv.in_channels == 3 and conv.stride[2] == 2
    return is_dense and is_strided_rgb and 2 * conv.out_channels <= _SIMD_LANE_COUNT


class _WidenedConv(nn.Module):
    """Computes pairs of output pixels from pairs of input pixels, along the width."""

    @torch.no_grad()
    def __init__(self, conv: nn.Conv3d) -> None:
        super().__init__()
        self.original = conv
        padding = int(conv.padding[2])
        kernel_width = conv.kernel_size[2]
        alignment = padding % 2  # a leading zero tap that makes the padding a multiple of 2
        self._left_padding_pairs = (padding + alignment) // 2
        # The second output pixel's kernel is shifted by the stride, 2.
        self._kernel_pairs = (alignment + kernel_width + 3) // 2
        shifted_weights = [
            functional.pad(conv.weight, (shift, 2 * self._kernel_pairs - kernel_width - shift))
            for shift in (alignment, alignment + 2)
        ]
        weight = _reshape_width(torch.cat(shifted_weights), self._kernel_pairs)
        self.weight = nn.Parameter(weight.contiguous())
        self.bias = None if conv.bias is None else nn.Parameter(conv.bias.repeat(2))

    def forward(self, inputs: Tensor) -> Tensor:
        conv = self.original
        input_width = inputs.shape[4]
        output_width = (input_width + 2 * int(conv.padding[2]) - conv.kernel_size[2]) // 2 + 1
        if input_width % 2 or output_width % 2:
            return conv(inputs)
        input_pairs = input_width // 2
        padded_pairs = output_width - 2 + self._kernel_pairs
        right_padding_pairs = padded_pairs - self._left_padding_pairs - input_pairs
        paired_inputs = functional.pad(
            _reshape_width(inputs, input_pairs), (self._left_padding_pairs, right_padding_pairs)
        )
        padding = (int(conv.padding[0]), int(conv.padding[1]), 0)
        outputs = functional.conv3d(paired_inputs, self.weight, self.bias, conv.stride, padding)
        return _reshape_width(outputs, output_width)


def _reshape_width(tensor: Tensor, width: int) -> Tensor:
    """Regroup each row of [batch, channels, frames, height, width] into `width` pixels."""
    batch_size, _, frame_count, height, _ = tensor.shape
    channels_last = tensor.movedim(1, 4)
    return channels_last.reshape(batch_size, frame_count, height, width, -1).movedim(4, 1)
