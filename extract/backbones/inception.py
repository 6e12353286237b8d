"""The Inception-I3D network. Submodule names are the state-dict keys of pytorch-i3d."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

DIMENSION = 1024

type Size3d = tuple[int, int, int]  # frames, height, width


class _BranchChannels(NamedTuple):
    """The output channel count of each convolution in an Inception block."""

    b0: int
    b1a: int
    b1b: int
    b2a: int
    b2b: int
    b3b: int


class _PoolShape(NamedTuple):
    kernel: Size3d
    stride: Size3d


_CHANNELS_BY_BLOCK = {
    "3b": _BranchChannels(64, 96, 128, 16, 32, 32),
    "3c": _BranchChannels(128, 128, 192, 32, 96, 64),
    "4b": _BranchChannels(192, 96, 208, 16, 48, 64),
    "4c": _BranchChannels(160, 112, 224, 24, 64, 64),
    "4d": _BranchChannels(128, 128, 256, 24, 64, 64),
    "4e": _BranchChannels(112, 144, 288, 32, 64, 64),
    "4f": _BranchChannels(256, 160, 320, 32, 128, 128),
    "5b": _BranchChannels(256, 160, 320, 32, 128, 128),
    "5c": _BranchChannels(384, 192, 384, 48, 128, 128),
}
_SPATIAL_POOL = _PoolShape(kernel=(1, 3, 3), stride=(1, 2, 2))
_POOLS_BEFORE_BLOCK = {
    "3b": _SPATIAL_POOL,
    "4b": _PoolShape(kernel=(3, 3, 3), stride=(2, 2, 2)),
    "5b": _PoolShape(kernel=(2, 2, 2), stride=(2, 2, 2)),
}


def _apply_same_padding(inputs: Tensor, kernel: Size3d, stride: Size3d) -> Tensor:
    """Apply TensorFlow's SAME padding, which puts the extra zero of an odd total at the end."""
    padding: list[int] = []
    for size, kernel_size, axis_stride in zip(inputs.shape[2:], kernel, stride, strict=True):
        last_step_size = size % axis_stride or axis_stride
        total = max(kernel_size - last_step_size, 0)
        padding = [total // 2, total - total // 2, *padding]  # `pad` takes the last axis first
    return functional.pad(inputs, padding)


class _ConvBlock(nn.Module):
    def __init__(
        self, input_channels: int, output_channels: int, *, kernel: int = 1, stride: int = 1
    ) -> None:
        super().__init__()
        self.kernel = (kernel, kernel, kernel)
        self.stride = (stride, stride, stride)
        padding = kernel // 2 if stride == 1 else 0  # with a stride, it depends on the input size
        self.conv3d = nn.Conv3d(
            input_channels, output_channels, kernel, stride, padding, bias=False
        )
        self.bn = nn.BatchNorm3d(output_channels, eps=1e-3)

    def forward(self, inputs: Tensor) -> Tensor:
        if self.stride[0] > 1:
            inputs = _apply_same_padding(inputs, self.kernel, self.stride)
        return self.bn(self.conv3d(inputs)).relu()


class _MaxPool(nn.Module):
    def __init__(self, shape: _PoolShape) -> None:
        super().__init__()
        self.kernel = shape.kernel
        self.stride = shape.stride

    def forward(self, inputs: Tensor) -> Tensor:
        padded = _apply_same_padding(inputs, self.kernel, self.stride)
        return functional.max_pool3d(padded, self.kernel, self.stride)


class _InceptionBlock(nn.Module):
    def __init__(self, input_channels: int, channels: _BranchChannels) -> None:
        super().__init__()
        # Fine-tuning freezes layers in this order.
        self.b0 = _ConvBlock(input_channels, channels.b0)
        self.b3b = _ConvBlock(input_channels, channels.b3b)
        self.b1a = _ConvBlock(input_channels, channels.b1a)
        self.b1b = _ConvBlock(channels.b1a, channels.b1b, kernel=3)
        self.b2a = _ConvBlock(input_channels, channels.b2a)
        self.b2b = _ConvBlock(channels.b2a, channels.b2b, kernel=3)
        self.output_channels = channels.b0 + channels.b1b + channels.b2b + channels.b3b

    def forward(self, inputs: Tensor) -> Tensor:
        # `inputs` is non-negative, so max_pool3d's padding is equivalent to upstream's zeros.
        pooled = functional.max_pool3d(inputs, kernel_size=3, stride=1, padding=1)
        branches = [
            self.b0(inputs),
            self.b1b(self.b1a(inputs)),
            self.b2b(self.b2a(inputs)),
            self.b3b(pooled),
        ]
        return torch.cat(branches, dim=1)


class Inception(nn.Module):
    def __init__(self, input_channels: int) -> None:
        super().__init__()
        self.Conv3d_1a_7x7 = _ConvBlock(input_channels, 64, kernel=7, stride=2)
        self.pool = _MaxPool(_SPATIAL_POOL)
        self.Conv3d_2b_1x1 = _ConvBlock(64, 64)
        self.Conv3d_2c_3x3 = _ConvBlock(64, 192, kernel=3)
        channel_count = 192
        for name, channels in _CHANNELS_BY_BLOCK.items():
            if name in _POOLS_BEFORE_BLOCK:
                self.add_module(f"pool_{name}", _MaxPool(_POOLS_BEFORE_BLOCK[name]))
            block = _InceptionBlock(channel_count, channels)
            self.add_module(f"Mixed_{name}", block)
            channel_count = block.output_channels

    def forward(self, clips: Tensor) -> Tensor:
        return _average_time_steps(self._run_layers(clips).mean((3, 4)))

    def compute_map(self, clips: Tensor) -> Tensor:
        """Return the last layer's output as [batch, channels, height, width]."""
        return _average_time_steps(self._run_layers(clips))

    def _run_layers(self, clips: Tensor) -> Tensor:
        feature_maps = clips
        for layer in self.children():
            feature_maps = layer(feature_maps)
        return feature_maps.float()


def _average_time_steps(values: Tensor) -> Tensor:
    """The mean of upstream's 2x7x7 average pool: the first and last time steps have half weight."""
    pooled = (values[:, :, 1:] + values[:, :, :-1]) / 2
    return pooled.mean(2)
