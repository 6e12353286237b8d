"""The default neck: a convolutional pyramid with too few parameters to overfit a small dataset."""

from torch import Tensor, nn

from detect.models.layers import TemporalConv, downsample_by_max
from detect.models.settings import ModelSettings


class Neck(nn.Module):
    def __init__(self, dimension: int, width: int, levels: int, settings: ModelSettings) -> None:
        super().__init__()
        self.embedding = TemporalConv(dimension, width, kernel_size=settings.embedding_kernel)
        self.convs = nn.ModuleList(TemporalConv(width, width, bias=True) for _ in range(levels))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(levels + 1))

    def forward(self, inputs: Tensor, mask: Tensor) -> list[Tensor]:
        embedding_norm, *level_norms = self.norms
        hidden = embedding_norm(self.embedding(inputs, mask)).relu()
        # Bottom-up only: a top-down pathway did not improve both FIR and HAPT.
        pyramid: list[Tensor] = []
        for norm, conv in zip(level_norms, self.convs, strict=True):
            if pyramid:
                hidden = downsample_by_max(hidden, mask)
                mask = mask[:, ::2]
            hidden = hidden + conv(norm(hidden), mask).relu()
            pyramid.append(hidden)
        return pyramid
