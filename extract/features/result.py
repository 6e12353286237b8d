"""The result of an extraction or an import."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from extract.common.errors import InputError
from extract.features.cache import Cache, FeatureSet

logger = logging.getLogger(__name__)


@dataclass
class ExtractionResult:
    caches: tuple[Cache, ...]  # one for each backbone, with its `folder` and `recipe`
    durations: dict[str, float] = field(default_factory=dict)  # in seconds, by video id
    failures: dict[str, str] = field(default_factory=dict)  # error messages, by video id
    reused: int = 0  # the count of videos that were already cached
    pending: int = 0  # the count of videos submitted to workers that were not awaited

    @classmethod
    def merge_results(cls, results: Sequence[ExtractionResult]) -> ExtractionResult:
        """Merge the results of several passes over the same videos."""
        merged = cls(
            caches=(),
            reused=min(result.reused for result in results),
            pending=max(result.pending for result in results),
        )
        for result in results:
            merged.caches += result.caches
            merged.durations |= result.durations
            merged.failures |= result.failures
        return merged

    @property
    def features(self) -> FeatureSet:
        """A `FeatureSet` of the videos that are up to date in every cache."""
        video_ids = sorted(self.durations.keys() - self.failures.keys())
        return FeatureSet(self.caches, tuple(video_ids))

    def record_failure(self, video_id: str, source: Path | str, error: InputError) -> None:
        self.failures[video_id] = str(error)
        logger.error("Cannot use %s: %s.", source, error)
