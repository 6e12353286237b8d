"""Layers for [batch, rows, channels] sequences. A [batch, rows, 1] mask is false for padding.

Padding never affects a valid row, so a video gives the same output alone or in a batch.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from detect.models.settings import ModelSettings

MASK_FILL_VALUE = -1e4  # finite, because -inf gives NaN where every input is masked


class TemporalConv(nn.Conv1d):
    def __init__(
        self,
        input_channels: int,
        output_channels: int,
        *,
        kernel_size: int = 3,
        stride: int = 1,
        groups: int = 1,
        bias: bool = False,
    ) -> None:
        super().__init__(
            input_channels,
            output_channels,
            kernel_size,
            stride,
            padding=kernel_size // 2,
            groups=groups,
            bias=bias,
        )

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        if self.kernel_size == (1,) and self.groups == 1:
            return functional.linear(inputs, self.weight.squeeze(2), self.bias)
        outputs = functional.conv2d(
            _view_as_image(inputs * mask),
            self.weight.unsqueeze(2),
            self.bias,
            stride=(1, self.stride[0]),
            padding=(0, self.kernel_size[0] // 2),
            groups=self.groups,
        )
        return _view_as_sequence(outputs)


class ConvStack(nn.Module):
    """Two blocks of convolution, layer norm and ReLU. `kernel_size` applies to the first."""

    def __init__(self, input_channels: int, width: int, *, kernel_size: int = 3) -> None:
        super().__init__()
        first_conv = TemporalConv(input_channels, width, kernel_size=kernel_size)
        self.convs = nn.ModuleList([first_conv, TemporalConv(width, width)])
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in self.convs)

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        hidden = inputs
        for conv, norm in zip(self.convs, self.norms, strict=True):
            hidden = norm(conv(hidden, mask)).relu()
        return hidden


class ResidualScale(nn.Module):
    """A learned per-channel scale, with drop-path."""

    def __init__(self, width: int, settings: ModelSettings) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((width,), settings.residual_scale))
        self._drop_probability = settings.drop_path

    def forward(self, inputs: Tensor) -> Tensor:
        sample_gains = inputs.new_ones(len(inputs), 1, 1)
        sample_gains = functional.dropout(sample_gains, self._drop_probability, self.training)
        return inputs * (self.scale * sample_gains)


def build_feed_forward(width: int, settings: ModelSettings) -> nn.Module:
    """Return the MLP branch of a transformer layer."""
    return nn.Sequential(
        nn.LayerNorm(width),
        nn.Linear(width, 4 * width),
        nn.GELU(),
        nn.Linear(4 * width, width),
        ResidualScale(width, settings),
    )


def downsample_by_max(inputs: Tensor, mask: Tensor) -> Tensor:
    """Max-pool the valid rows, with kernel size 3 and stride 2."""
    image = _view_as_image(inputs.masked_fill(~mask, MASK_FILL_VALUE))
    pooled = functional.max_pool2d(image, kernel_size=(1, 3), stride=(1, 2), padding=(0, 1))
    return _view_as_sequence(pooled) * mask[:, ::2]


def downsample_by_mean(inputs: Tensor, mask: Tensor) -> Tensor:
    """Average-pool the valid rows, with kernel size 3 and stride 2."""

    def pool_rows(sequence: Tensor) -> Tensor:
        return functional.avg_pool1d(sequence.mT, kernel_size=3, stride=2, padding=1).mT

    valid_fractions = pool_rows(mask.to(inputs))
    return pool_rows(inputs * mask) / valid_fractions.clamp(min=1e-3)


def _view_as_image(sequence: Tensor) -> Tensor:
    """Return a channels-last image of height 1, which 2D operators process without a copy."""
    return sequence.transpose(1, 2).unsqueeze(2)


def _view_as_sequence(image: Tensor) -> Tensor:
    return image.squeeze(2).transpose(1, 2)
