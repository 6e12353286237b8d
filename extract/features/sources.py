"""The interface through which detection reads features, and its in-memory implementations."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np

from extract.common.errors import InputError
from extract.features.recipe import FeatureRecipe
from extract.features.storage import FeatureMetadata, VideoFeatures


class FeatureSource(Protocol):
    """Feature rows by video id. The methods may be called in any order and from any thread."""

    @property
    def ids(self) -> tuple[str, ...]: ...

    @property
    def recipes(self) -> tuple[FeatureRecipe, ...]:
        """The recipes of the concatenated features, in column order."""

    def get_metadata(self, video_id: str) -> FeatureMetadata:
        """Raise InputError if the video's features are missing or corrupt."""

    def read_rows(self, video_id: str, start: int, stop: int) -> np.ndarray:
        """Return float32 [rows, dimension]. `stop` is clipped to the row count."""


@dataclass(frozen=True)
class InMemorySource:
    videos: Mapping[str, VideoFeatures]
    recipes: tuple[FeatureRecipe, ...]

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(self.videos)

    def get_metadata(self, video_id: str) -> FeatureMetadata:
        video = self._get_video(video_id)
        return FeatureMetadata(
            row_count=len(video.features),
            duration_seconds=video.duration_seconds,
            timeline=video.timeline,
            is_finetuned_on=video.is_seen,
            gaps=video.gaps,
        )

    def read_rows(self, video_id: str, start: int, stop: int) -> np.ndarray:
        rows = self._get_video(video_id).features[start:stop]
        return np.ascontiguousarray(rows, np.float32)

    def _get_video(self, video_id: str) -> VideoFeatures:
        if video_id not in self.videos:
            raise InputError(f"there is no feature array for the video id {video_id!r}")
        return self.videos[video_id]


class MemoizedSource:
    """Reads each video's metadata once, because a cache verifies the whole file to return it."""

    def __init__(self, source: FeatureSource) -> None:
        self.ids = source.ids
        self.recipes = source.recipes
        self.get_metadata = cache(source.get_metadata)
        self.read_rows = source.read_rows


def read_durations(source: FeatureSource, video_ids: Iterable[str]) -> dict[str, float]:
    """Return seconds by video id. Videos with unusable features are omitted."""
    durations_seconds = {}
    for video_id in video_ids:
        with suppress(InputError):  # reading the rows reports it
            durations_seconds[video_id] = source.get_metadata(video_id).duration_seconds
    return durations_seconds
