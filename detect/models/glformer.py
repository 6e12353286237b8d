"""GLFormer's neck: stages that fuse local convolution, window attention and global attention."""

from functools import reduce

import torch
from torch import Tensor, nn

from detect.models.attention import compute_global_attention, compute_window_attention
from detect.models.layers import (
    ConvStack,
    ResidualScale,
    TemporalConv,
    build_feed_forward,
    downsample_by_max,
    downsample_by_mean,
)
from detect.models.settings import ModelSettings

_POOLING_FUNCTIONS = {"max": downsample_by_max, "average": downsample_by_mean}


class Neck(nn.Module):
    def __init__(self, dimension: int, width: int, levels: int, settings: ModelSettings) -> None:
        super().__init__()
        self.embedding = ConvStack(dimension, width, kernel_size=settings.embedding_kernel)
        self.stages = nn.ModuleList(_Stage(width, settings) for _ in range(levels))
        self._pooling_function = _POOLING_FUNCTIONS.get(settings.downsampling)
        conv_count = 0 if self._pooling_function else levels - 1
        self.strided = nn.ModuleList(_build_downsampling_conv(width) for _ in range(conv_count))

    def forward(self, inputs: Tensor, mask: Tensor) -> list[Tensor]:
        first_stage, *later_stages = self.stages
        pyramid = [first_stage(self.embedding(inputs, mask), mask)]
        for index, stage in enumerate(later_stages):
            downsample = self._pooling_function or self.strided[index]
            pyramid.append(downsample(stage(pyramid[-1], mask), mask))
            mask = mask[:, ::2]
        return pyramid


def _build_downsampling_conv(width: int) -> TemporalConv:
    """Initialize near average pooling, as the shared heads need similar channels at all levels."""
    conv = TemporalConv(width, width, stride=2)
    averaging_kernel = torch.eye(width)[:, :, None] * torch.tensor([0.25, 0.5, 0.25])
    conv.weight.data = averaging_kernel + 0.1 * conv.weight.data
    return conv


class _Stage(nn.Module):
    def __init__(self, width: int, settings: ModelSettings) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.window = _WindowAttention(width, settings)
        self.wide = nn.ModuleList(
            _GlobalAttention(width, settings) for _ in range(settings.global_layers)
        )
        self.local = _LocalConvolution(width, settings) if settings.local_kernels else None
        self.mlp = build_feed_forward(width, settings)

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        normalized = self.norm(inputs)
        attended = inputs + self.window(normalized, mask)
        branches = [attended]
        if self.wide:
            for layer in self.wide:
                attended = attended + layer(attended, mask)
            branches.append(attended)
        if self.local is not None:
            branches.append(inputs + self.local(normalized, mask))
        fused = reduce(torch.maximum, branches)
        return fused + self.mlp(fused)


class _WindowAttention(nn.Module):
    def __init__(self, width: int, settings: ModelSettings) -> None:
        super().__init__()
        self._head_count = settings.heads
        self._window_rows = settings.attention_window
        self.projections = nn.ModuleList(_build_projection(width, settings) for _ in range(3))
        self.output = nn.Sequential(nn.Linear(width, width), ResidualScale(width, settings))

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        query, key, value = (projection(inputs, mask) for projection in self.projections)
        if self._window_rows == "full":
            attended = compute_global_attention(
                query, key, value, mask, head_count=self._head_count
            )
        else:
            attended = compute_window_attention(
                query, key, value, mask, head_count=self._head_count, window_rows=self._window_rows
            )
        return self.output(attended)


def _build_projection(width: int, settings: ModelSettings) -> TemporalConv:
    if settings.projection == "linear":
        return TemporalConv(width, width, kernel_size=1)
    return TemporalConv(width, width, groups=width)


class _GlobalAttention(nn.Module):
    def __init__(self, width: int, settings: ModelSettings) -> None:
        super().__init__()
        self.projections = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.scale = ResidualScale(width, settings)

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        query, key, value = self.projections(inputs).chunk(3, dim=2)
        return self.scale(compute_global_attention(query, key, value, mask, head_count=1))


class _LocalConvolution(nn.Module):
    def __init__(self, width: int, settings: ModelSettings) -> None:
        super().__init__()
        groups = width if settings.local_convolution == "depthwise" else 1
        self.convs = nn.ModuleList(
            TemporalConv(width, width, kernel_size=kernel_size, groups=groups, bias=True)
            for kernel_size in settings.local_kernels
        )
        self.scale = ResidualScale(width, settings)

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        return self.scale(reduce(torch.maximum, (conv(inputs, mask) for conv in self.convs)))
