"""One axis on which the scored videos follow each other, so that time is measured in one pass.

Positions are whole microseconds, which makes their sums exact.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from detect.labels.coverage import get_labelled_spans
from detect.labels.intervals import get_spans

TICKS_PER_SECOND = 1e6


class ClassSpans(NamedTuple):
    spans: np.ndarray  # [count, 2] positions on the axis
    class_ids: np.ndarray

    @classmethod
    def from_spans(cls, spans: np.ndarray) -> ClassSpans:
        """Give all spans the class 0."""
        return cls(spans, np.zeros(len(spans), int))

    def append_spans(self, other: ClassSpans) -> ClassSpans:
        return ClassSpans(
            np.concatenate([self.spans, other.spans]),
            np.concatenate([self.class_ids, other.class_ids]),
        )


class TimeAxis:
    def __init__(self, durations_seconds: Mapping[str, float], marks: pd.DataFrame) -> None:
        self._video_ids = pd.Index(sorted(durations_seconds))
        seconds = np.array([durations_seconds[video_id] for video_id in self._video_ids])
        self.video_edges = np.append(0, np.round(seconds * TICKS_PER_SECOND).cumsum())
        self._marks_by_video = dict(list(marks.groupby("video")))

    def locate_segments(self, segments: pd.DataFrame) -> np.ndarray:
        """Return [count, 2] positions, clipped to each segment's video."""
        video_indices = self._video_ids.get_indexer(segments["video"])
        return self._locate_spans(get_spans(segments), video_indices)

    def locate_labelled_time(self, label: str | None = None) -> np.ndarray:
        """Return the sorted, disjoint spans that are labelled for `label`, or for any class."""
        spans_by_video = [
            get_labelled_spans(self._marks_by_video[video_id], label)
            if video_id in self._marks_by_video
            else np.array([[0, np.inf]])
            for video_id in self._video_ids
        ]
        span_counts = [len(spans) for spans in spans_by_video]
        video_indices = np.repeat(np.arange(len(span_counts)), span_counts)
        return self._locate_spans(np.concatenate(spans_by_video), video_indices)

    def _locate_spans(self, spans_seconds: np.ndarray, video_indices: np.ndarray) -> np.ndarray:
        video_starts = self.video_edges[video_indices, None]
        video_ends = self.video_edges[video_indices + 1, None]
        positions = video_starts + np.round(spans_seconds * TICKS_PER_SECOND)
        return positions.clip(video_starts, video_ends)


def measure_coverage(segments: ClassSpans, class_count: int, edges: np.ndarray) -> np.ndarray:
    """Return [blocks, classes]: the length that each class covers between consecutive `edges`.

    Overlaps within a class count once. The last edge must be the end of the axis.
    """
    class_offsets = np.arange(class_count) * edges[-1]
    offsets = class_offsets[segments.class_ids]
    # The union of the spans does not depend on which start belongs to which end.
    starts = np.sort(segments.spans[:, 0] + offsets)
    ends = np.sort(segments.spans[:, 1] + offsets)
    starts[1:] = np.maximum(starts[1:], ends[:-1])
    cumulative_lengths = np.append(0, np.cumsum(ends - starts))
    positions = class_offsets[:, None] + edges
    indices = np.searchsorted(ends, positions)
    partial_lengths = np.maximum(positions - np.append(starts, np.inf)[indices], 0)
    return np.diff(cumulative_lengths[indices] + partial_lengths).T


def remove_overlaps(segments: ClassSpans) -> ClassSpans:
    """Return disjoint spans, in which each position has the class of the first span covering it."""
    if not len(segments.spans):
        return segments
    positions, indices = np.unique(segments.spans, return_inverse=True)
    starts, stops = indices.reshape(-1, 2).T
    # A sparse table in reverse: two ranges of 2**level pieces cover each span, and every level
    # passes its minimum span index down to both halves.
    levels = np.frexp(stops - starts)[1] - 1
    first_indices = np.full(len(positions) - 1, len(starts))
    for level in range(levels.max(), -1, -1):
        size = 2**level
        first_indices[size:] = np.minimum(first_indices[size:], first_indices[:-size])
        span_indices = np.flatnonzero(levels == level)
        np.minimum.at(first_indices, starts[span_indices], span_indices)
        np.minimum.at(first_indices, stops[span_indices] - size, span_indices)
    is_covered = first_indices < len(starts)
    pieces = np.stack([positions[:-1], positions[1:]], axis=1)
    return ClassSpans(pieces[is_covered], segments.class_ids[first_indices[is_covered]])
