"""The feature maps that foreground pooling takes. Recipes do not hash these rules: keep them."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional

# Takes a backbone's network and its input. Each map is [batch, cells, channels].
type MapFunction = Callable[[Any, Tensor], list[Tensor]]

CONVNET_STAGE_COUNT = 3  # an image model's last stages
_DEPTH_FRACTIONS = (1 / 2, 3 / 4, 1)


def select_block_depths(block_count: int) -> list[int]:
    """Return the numbers of blocks after which an image transformer's tokens are taken."""
    return sorted({math.ceil(fraction * block_count) for fraction in _DEPTH_FRACTIONS})


def flatten_cells(feature_map: Tensor) -> Tensor:
    """[batch, channels, height, width] -> [batch, cells, channels]."""
    return feature_map.flatten(2).transpose(1, 2)


def normalize_tokens(tokens: Tensor) -> Tensor:
    """Without this, a few tokens of high norm would take all the weight."""
    return functional.layer_norm(tokens, tokens.shape[-1:])


def average_video_tokens(patch_tokens: Tensor, cell_count: int) -> Tensor:
    """[batch, time steps * cells, channels] -> [batch, cells, channels]."""
    return normalize_tokens(patch_tokens).unflatten(1, (-1, cell_count)).mean(1)
