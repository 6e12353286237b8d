"""OADT's neck: a pyramid of transformer layers with local attention."""

from torch import Tensor, nn

from detect.models.attention import compute_global_attention, compute_local_attention
from detect.models.layers import (
    ConvStack,
    ResidualScale,
    TemporalConv,
    build_feed_forward,
    downsample_by_max,
)
from detect.models.settings import ModelSettings

_STEM_LAYER_COUNT = 2  # at the full row rate


class Neck(nn.Module):
    def __init__(self, dimension: int, width: int, levels: int, settings: ModelSettings) -> None:
        super().__init__()
        self.embedding = ConvStack(dimension, width, kernel_size=settings.embedding_kernel)
        self.stem = nn.ModuleList(
            _TransformerLayer(width, settings, stride=1) for _ in range(_STEM_LAYER_COUNT)
        )
        self.pyramid = nn.ModuleList(
            _TransformerLayer(width, settings, stride=2) for _ in range(levels - 1)
        )

    def forward(self, inputs: Tensor, mask: Tensor) -> list[Tensor]:
        hidden = self.embedding(inputs, mask)
        for layer in self.stem:
            hidden = layer(hidden, mask)
        outputs = [hidden]
        for level, layer in enumerate(self.pyramid):
            outputs.append(layer(outputs[-1], mask[:, :: 2**level]))
        return outputs


class _Projection(nn.Module):
    """Computes queries, keys or values. The depthwise convolution applies the layer's stride."""

    def __init__(self, width: int, *, stride: int) -> None:
        super().__init__()
        self.conv = TemporalConv(width, width, stride=stride, groups=width)
        self.norm = nn.LayerNorm(width)
        self.linear = nn.Linear(width, width)

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        return self.linear(self.norm(self.conv(inputs, mask)))


class _TransformerLayer(nn.Module):
    def __init__(self, width: int, settings: ModelSettings, *, stride: int) -> None:
        super().__init__()
        self._stride = stride
        self._head_count = settings.heads
        self._window_rows = settings.attention_window
        self.norm = nn.LayerNorm(width)
        self.projections = nn.ModuleList(_Projection(width, stride=stride) for _ in range(3))
        self.output = nn.Sequential(nn.Linear(width, width), ResidualScale(width, settings))
        self.mlp = build_feed_forward(width, settings)

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        attended = self._compute_attention(self.norm(inputs), mask)
        shortcut = downsample_by_max(inputs, mask) if self._stride == 2 else inputs
        hidden = shortcut + self.output(attended)
        return hidden + self.mlp(hidden)

    def _compute_attention(self, inputs: Tensor, mask: Tensor) -> Tensor:
        query, key, value = (projection(inputs, mask) for projection in self.projections)
        mask = mask[:, :: self._stride]
        if self._window_rows == "full":
            return compute_global_attention(query, key, value, mask, head_count=self._head_count)
        radius_rows = self._window_rows // 2
        return compute_local_attention(
            query, key, value, mask, head_count=self._head_count, radius_rows=radius_rows
        )
