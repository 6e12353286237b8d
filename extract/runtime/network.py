"""A network with its input shape, and graph optimizations that preserve its output."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from extract.runtime.folding import fold_batch_norm
from extract.runtime.pooling import MapShape
from extract.runtime.stems import widen_stems

_CHANNELS_LAST_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}  # by ndim


class ConcatenatedMaps(nn.Module):
    """Flattens a network's list of [batch, cells, channels] maps into a runner's one output."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.cat([feature_map.flatten(1) for feature_map in self.network(pixels)], dim=1)


@dataclass(frozen=True)
class Network:
    module: nn.Module  # uint8 [batch, *input_shape] -> [batch, dimension]
    input_shape: tuple[int, ...]  # frames, height, width, channels
    key: str  # equal for networks that compute the same function, whatever their input shape

    @cached_property
    def map_shapes(self) -> tuple[MapShape, ...]:
        """The layout of a clip's output. It is empty if the network pools its own features."""
        if not isinstance(self.module, ConcatenatedMaps):
            return ()
        device = next(self.module.parameters()).device
        with torch.no_grad():
            feature_maps = self.module.network(self.create_example().to(device))
        return tuple(tuple(feature_map.shape[1:]) for feature_map in feature_maps)

    def create_example(self) -> Tensor:
        """Return a batch of one clip that repeats a frame of smooth random colours."""
        frame_count, height, width, channel_count = self.input_shape
        generator = torch.Generator().manual_seed(0)
        noise = torch.randn(1, channel_count, 8, 8, generator=generator)
        levels = 120 + 40 * functional.interpolate(noise, (height, width), mode="bicubic")
        frame = levels.clamp(0, 255).byte().permute(0, 2, 3, 1)
        return frame.repeat(frame_count, 1, 1, 1)[None]

    def simplify_graph(self, device: torch.device) -> Self:
        """Return an optimized copy, or `self` if batch norm cannot be folded."""
        module = fold_batch_norm(self.module.to(device), self.create_example().to(device))
        if module is None:
            return self
        if device.type == "cpu":
            widen_stems(module)
        return replace(self, module=module)


def convert_to_channels_last(module: nn.Module) -> nn.Module:
    """Convert convolution weights, in place, to the memory format of decoded frames."""
    for parameter in module.parameters():
        if memory_format := _CHANNELS_LAST_FORMATS.get(parameter.ndim):
            parameter.data = parameter.data.contiguous(memory_format=memory_format)
    return module
