"""The time that was labelled for each class, according to the `[labelled]` marks.

A table of marks has video, start, end and label. The label is a class, or `ALL_CLASSES`. A video
without any mark is labelled throughout, for every class.
"""

from collections.abc import Set

import numpy as np
import pandas as pd

from detect.labels.intervals import (
    IntervalPairs,
    compute_lengths,
    get_spans,
    intersect_spans,
    iterate_overlapping_pairs,
    merge_spans,
)

ALL_CLASSES = ""
EDGE_TOLERANCE_SECONDS = 0.05  # a boundary is labelled to within a frame or two


def get_labelled_spans(video_marks: pd.DataFrame, label: str | None = None) -> np.ndarray:
    """Return one video's disjoint, sorted [count, 2] spans for `label`, or for any class."""
    if video_marks.empty:
        return np.array([[-np.inf, np.inf]])
    if label is not None:
        video_marks = video_marks[video_marks["label"].isin([ALL_CLASSES, label])]
    return merge_spans(get_spans(video_marks), max_gap=EDGE_TOLERANCE_SECONDS)


def get_common_spans(video_marks: pd.DataFrame, labels: Set[str]) -> np.ndarray:
    """Return one video's spans that are labelled for every one of `labels`."""
    named_labels = set(video_marks["label"])
    mark_labels = {label if label in named_labels else ALL_CLASSES for label in labels}
    return intersect_spans([get_labelled_spans(video_marks, label) for label in mark_labels])


def clip_to_marks(segments: pd.DataFrame, marks: pd.DataFrame) -> pd.DataFrame:
    """Return the parts of `segments` that lie in time labelled for their class, in order.

    Two columns are added. `is_cut` says that a part reaches the edge of its labelled interval, and
    `inside_fraction` is its length divided by that of its segment.
    """
    is_marked = segments["video"].isin(marks["video"]).to_numpy()
    spans = get_spans(segments)
    row_indices = [np.flatnonzero(~is_marked)]
    bounds = [np.tile([-np.inf, np.inf], (len(row_indices[0]), 1))]
    marked_indices = np.flatnonzero(is_marked)
    marks_by_video = dict(list(marks.groupby("video")))
    groups = segments.iloc[marked_indices].groupby(["video", "label"]).indices
    for (video_id, label), group_indices in groups.items():
        indices = marked_indices[group_indices]
        labelled_spans = get_labelled_spans(marks_by_video[video_id], label)
        pairs = _find_intersections(spans[indices], labelled_spans)
        row_indices.append(indices[pairs.indices])
        bounds.append(labelled_spans[pairs.other_indices])
    order = np.argsort(np.concatenate(row_indices), kind="stable")
    part_indices = np.concatenate(row_indices)[order]
    return _clip_segments(segments.iloc[part_indices], np.concatenate(bounds)[order])


def _find_intersections(spans: np.ndarray, labelled_spans: np.ndarray) -> IntervalPairs:
    """A point on an edge intersects the interval. A span that only touches the edge does not."""
    is_point = compute_lengths(spans) == 0
    padded_spans = spans + np.outer(is_point, [-1e-6, 1e-6])
    blocks = iterate_overlapping_pairs(
        padded_spans, np.zeros(len(spans)), labelled_spans, np.zeros(len(labelled_spans))
    )
    return IntervalPairs.concatenate(list(blocks))


def _clip_segments(segments: pd.DataFrame, bounds: np.ndarray) -> pd.DataFrame:
    spans = get_spans(segments)
    parts = spans.clip(bounds[:, :1], bounds[:, 1:])
    lengths = compute_lengths(spans)
    has_length = lengths > 0
    reaches_edge = (np.abs(parts - bounds) <= EDGE_TOLERANCE_SECONDS).any(axis=1)
    inside_fractions = np.divide(
        compute_lengths(parts), lengths, out=np.ones(len(parts)), where=has_length
    )
    return segments.assign(
        start=parts[:, 0],
        end=parts[:, 1],
        is_cut=reaches_edge & has_length,
        inside_fraction=inside_fractions,
    )
