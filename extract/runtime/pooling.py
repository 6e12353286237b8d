"""Foreground pooling: a spatial mean that weights the cells where a clip differs from its video.

Recipes do not hash the constants of this module: keep them.
"""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

type MapShape = tuple[int, int]  # cells, channels

_BACKGROUND_SECONDS = 300.0  # the time constant with which the background follows the lighting
# Relative to a cell's mean squared norm. Smaller distances are rounding errors, which may depend
# on the batch, so they give uniform weights.
_MIN_RELATIVE_DISTANCE = 1e-4


def count_map_values(map_shapes: Sequence[MapShape]) -> int:
    return sum(map(math.prod, map_shapes))


class ForegroundPooler:
    """Pools the clips of one video, in order. Each map's background is its running mean."""

    def __init__(self, map_shapes: Sequence[MapShape]) -> None:
        self._map_shapes = map_shapes
        self._background: np.ndarray | None = None
        self._recent_clip_seconds = deque[float]()

    def pool_maps(self, output: np.ndarray, clip_seconds: float) -> np.ndarray:
        """Reduce a clip's flattened, concatenated maps to one value per channel of each map."""
        if self._background is None:
            self._background = output.copy()
        with np.errstate(invalid="ignore", over="ignore"):  # callers reject non-finite rows
            difference = output - self._background
            map_pairs = zip(self._split_maps(output), self._split_maps(difference), strict=True)
            features = [_pool_map(*map_pair) for map_pair in map_pairs]
            difference *= 1 / self._count_recent_clips(clip_seconds)
            self._background += difference
        return np.concatenate(features)

    def _count_recent_clips(self, clip_seconds: float) -> int:
        """Record a clip, and count those within `_BACKGROUND_SECONDS` of it."""
        self._recent_clip_seconds.append(clip_seconds)
        while self._recent_clip_seconds[0] <= clip_seconds - _BACKGROUND_SECONDS:
            self._recent_clip_seconds.popleft()
        return len(self._recent_clip_seconds)

    def _split_maps(self, values: np.ndarray) -> list[np.ndarray]:
        feature_maps = []
        start = 0
        for shape in self._map_shapes:
            stop = start + math.prod(shape)
            feature_maps.append(values[start:stop].reshape(shape))
            start = stop
        return feature_maps


def _pool_map(feature_map: np.ndarray, difference: np.ndarray) -> np.ndarray:
    """Both are [cells, channels]. A matrix product would start BLAS threads beside the network."""
    min_distance = _MIN_RELATIVE_DISTANCE * _compute_squared_norms(feature_map).mean()
    weights = _compute_squared_norms(difference) ** 2
    weights += min_distance**2 + np.finfo(np.float64).tiny
    weights /= weights.sum()
    return np.einsum("p,pc->c", weights.astype(np.float32), feature_map)


def _compute_squared_norms(cells: np.ndarray) -> np.ndarray:
    """Return float64, in which their squares cannot overflow."""
    return np.vecdot(cells, cells).astype(np.float64)
