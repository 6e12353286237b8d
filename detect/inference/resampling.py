"""Resampling feature rows in time."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from extract.features.sources import FeatureSource, MemoizedSource
from extract.features.storage import FeatureMetadata
from extract.features.timeline import Timeline

_MAX_BLOCK_ROWS = 8192  # read at once for pooling


def interpolate_rows(
    read_rows: Callable[[int, int], np.ndarray], positions: np.ndarray
) -> torch.Tensor:
    """Interpolate `read_rows(start, stop)` linearly at ascending, fractional row `positions`."""
    start_row = int(positions[0])
    rows = torch.from_numpy(read_rows(start_row, int(positions[-1]) + 2))
    offsets = torch.from_numpy(positions - start_row)
    lower_rows = rows.index_select(0, offsets.long().clamp(max=len(rows) - 1))
    upper_rows = rows.index_select(0, (offsets + 1).long().clamp(max=len(rows) - 1))
    return lower_rows.lerp_(upper_rows, offsets.frac().float()[:, None])


def resize_source(source: FeatureSource, row_count: int | None) -> FeatureSource:
    """Resample every video to `row_count` rows, as is usual for ActivityNet. None disables it."""
    return source if row_count is None else _ResizedSource(source, row_count)


class _ResizedSource:
    def __init__(self, source: FeatureSource, row_count: int) -> None:
        self.ids = source.ids
        self.recipes = source.recipes
        self._source = MemoizedSource(source)
        self._row_count = row_count

    def get_metadata(self, video_id: str) -> FeatureMetadata:
        metadata = self._source.get_metadata(video_id)
        fps = self._row_count / metadata.duration_seconds
        timeline = Timeline.model_construct(window=1, stride=1, fps=fps)
        return replace(metadata, row_count=self._row_count, timeline=timeline)

    def read_rows(self, video_id: str, start: int, stop: int) -> np.ndarray:
        row_indices = np.arange(start, min(stop, self._row_count))
        seconds = self.get_metadata(video_id).timeline.to_seconds(row_indices)
        stored_metadata = self._source.get_metadata(video_id)
        positions = stored_metadata.timeline.to_rows(seconds).clip(0, stored_metadata.row_count - 1)
        return interpolate_rows(partial(self._source.read_rows, video_id), positions).numpy()


def pool_source(source: FeatureSource, time_scale: int) -> FeatureSource:
    """Average each `time_scale` consecutive rows. A video's last group may be smaller."""
    return source if time_scale == 1 else _PooledSource(source, time_scale)


class _PooledSource:
    def __init__(self, source: FeatureSource, time_scale: int) -> None:
        self.ids = source.ids
        self.recipes = source.recipes
        self._source = source
        self._time_scale = time_scale

    def get_metadata(self, video_id: str) -> FeatureMetadata:
        return pool_metadata(self._source.get_metadata(video_id), self._time_scale)

    def read_rows(self, video_id: str, start: int, stop: int) -> np.ndarray:
        time_scale = self._time_scale
        block_rows = time_scale * max(_MAX_BLOCK_ROWS // time_scale, 1)
        blocks = []
        for block_start in range(start * time_scale, stop * time_scale, block_rows):
            block_stop = min(block_start + block_rows, stop * time_scale)
            rows = self._source.read_rows(video_id, block_start, block_stop)
            group_starts = np.arange(0, len(rows), time_scale)
            group_sizes = np.diff(group_starts, append=len(rows)).astype(np.float32)
            blocks.append(np.add.reduceat(rows, group_starts) / group_sizes[:, None])
        return np.concatenate(blocks)


def pool_metadata(metadata: FeatureMetadata, time_scale: int) -> FeatureMetadata:
    timeline = metadata.timeline
    pooled_timeline = Timeline.model_construct(
        window=timeline.window + (time_scale - 1) * timeline.stride,
        stride=time_scale * timeline.stride,
        fps=timeline.fps,
    )
    row_count = math.ceil(metadata.row_count / time_scale)
    return replace(metadata, row_count=row_count, timeline=pooled_timeline)
