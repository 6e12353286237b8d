"""Noticing videos that were labelled only from one end, although they have no marks.

Two things must hold: the labels crowd one end, and a detector finds their like in the rest.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from detect.labels.coverage import ALL_CLASSES
from detect.labels.intervals import compute_lengths, get_spans, merge_spans
from detect.labels.records import Annotations

# Of the video. People label from the start, and a long lead-in often holds rehearsals.
_MIN_TAIL_FRACTION = 0.25
_MIN_HEAD_FRACTION = 0.6
_MIN_REST_GAP_RATIO = 2  # to the longest other interval without actions in the video
_MIN_MARK_SECONDS = 2  # so that a mark contains a feature row
_MIN_DETECTION_COUNT = 4
_MIN_DETECTION_RATIO = 0.4  # to the count that the rest would have at the labels' density


def propose_marks(annotations: Annotations, durations_seconds: Mapping[str, float]) -> pd.DataFrame:
    """Return a mark around the labels of each video in which they crowd one end."""
    excluded_ids = {*annotations.marks["video"], *annotations.model_labelled}
    rows = []
    if not (annotations.is_benchmark or annotations.is_complete):
        for video_id, segments in annotations.segments.groupby("video"):
            if video_id in excluded_ids or video_id not in durations_seconds:
                continue
            if span := _propose_span(get_spans(segments), durations_seconds[video_id]):
                rows.append((video_id, *span, ALL_CLASSES))
    return pd.DataFrame(rows, columns=["video", "start", "end", "label"])


def _propose_span(spans: np.ndarray, duration_seconds: float) -> tuple[float, float] | None:
    edges = np.r_[0, merge_spans(spans).ravel(), duration_seconds].clip(0, duration_seconds)
    gaps = compute_lengths(edges.reshape(-1, 2))
    is_rest_at_end = gaps[-1] >= gaps[0]
    rest_seconds = max(gaps[0], gaps[-1])
    other_gaps = gaps[:-1] if is_rest_at_end else gaps[1:]
    min_fraction = _MIN_TAIL_FRACTION if is_rest_at_end else _MIN_HEAD_FRACTION
    if rest_seconds < min_fraction * duration_seconds:
        return None
    if rest_seconds < _MIN_REST_GAP_RATIO * other_gaps.max():
        return None
    # The time next to the outermost action is probably background, which the detector must see.
    margin_seconds = float(np.median(other_gaps)) / 2
    margin_seconds = max(margin_seconds, _MIN_MARK_SECONDS - (duration_seconds - rest_seconds))
    if is_rest_at_end:
        return 0.0, float(edges[-2]) + margin_seconds
    return float(edges[1]) - margin_seconds, duration_seconds


def confirm_marks(
    proposed_marks: pd.DataFrame,
    annotations: Annotations,
    confident: pd.DataFrame,
    durations_seconds: Mapping[str, float],
) -> pd.DataFrame:
    """Select the marks outside which there are enough `confident` detections.

    If that holds for the videos together and most have a detection, all were labelled alike.
    A class counts only up to its expected count, because false detections tend to share a class.
    """
    marks = proposed_marks.set_index("video")
    midpoints = (confident["start"] + confident["end"]) / 2
    is_before = midpoints < confident["video"].map(marks["start"])
    is_after = midpoints > confident["video"].map(marks["end"])
    outside = confident[is_before | is_after]
    action_counts = _count_classes(annotations.segments, marks.index)
    detection_counts = _count_classes(outside, marks.index)
    marked_seconds = (marks["end"] - marks["start"]).clip(lower=1e-3)
    rest_seconds = marks.index.map(durations_seconds) - marked_seconds
    expected_counts = (action_counts.sum(axis=1) * rest_seconds / marked_seconds).to_numpy()
    class_fractions = action_counts.sum() / action_counts.sum(axis=None)
    expected = np.outer(expected_counts, class_fractions)
    actual = detection_counts.reindex(columns=action_counts.columns, fill_value=0).to_numpy()
    if actual.any(axis=1).mean() > 0.5 and _has_enough(actual.sum(axis=0), expected.sum(axis=0)):
        return proposed_marks
    return proposed_marks[_has_enough(actual, expected)]


def _count_classes(segments: pd.DataFrame, video_ids: pd.Index) -> pd.DataFrame:
    """Return a row for each video and a column for each class."""
    counts = segments.groupby(["video", "label"]).size().unstack(fill_value=0)
    return counts.reindex(video_ids, fill_value=0)


def _has_enough(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Both are [..., classes] counts."""
    counts = np.minimum(actual, np.ceil(expected)).sum(axis=-1)
    min_counts = _MIN_DETECTION_RATIO * expected.sum(axis=-1)
    return counts >= np.maximum(min_counts, _MIN_DETECTION_COUNT)
