"""Converting one video's labels to rows, and cutting the video down to its labelled time."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from detect.labels.coverage import EDGE_TOLERANCE_SECONDS, clip_to_marks, get_labelled_spans
from detect.labels.intervals import get_spans
from detect.labels.records import Labels, compute_column_offsets
from extract.features.storage import FeatureMetadata

# Unlabelled rows beside an interval are inputs without targets. Without them, the detector would
# locate actions by their distance from the interval's edge.
_CONTEXT_ROWS = 32


@dataclass(frozen=True)
class Example:
    """The labels of consecutive feature rows. Times are in rows from the first one."""

    row_count: int
    spans: np.ndarray  # [actions, 2]
    classes: np.ndarray  # [actions, label spaces]: columns of the detector's logits
    is_labelled: np.ndarray | None = None  # [rows, columns]; None if all are labelled


@dataclass(frozen=True)
class Excerpt:
    """A labelled interval of a video, in rows that each average `time_scale` feature rows."""

    video_id: str
    time_scale: int
    start_row: int
    example: Example


def build_examples(
    segments: pd.DataFrame, marks: pd.DataFrame, metadata: FeatureMetadata, labels: Labels
) -> list[tuple[int, Example]]:
    """Return the first row and the example of each labelled interval of a video."""
    segments = segments[segments["start"] < metadata.duration_seconds]
    segments = segments.sort_values(["start", "end", "label"])
    if marks.empty:
        return [(0, _build_example(segments, range(metadata.row_count), metadata, labels))]
    segments = clip_to_marks(segments, marks)
    video_row_seconds = metadata.timeline.to_seconds(np.arange(metadata.row_count))
    is_video_row_labelled = _find_labelled_rows(video_row_seconds, marks, labels)
    examples = []
    for start_seconds, end_seconds in get_labelled_spans(marks):
        interval_segments = segments[segments["start"].between(start_seconds, end_seconds)]
        rows = _select_rows(interval_segments, start_seconds, end_seconds, metadata)
        if not rows:
            continue
        row_seconds = video_row_seconds[rows.start : rows.stop]
        is_in_interval = (row_seconds >= start_seconds) & (row_seconds <= end_seconds)
        is_labelled = is_video_row_labelled[rows.start : rows.stop] & is_in_interval[:, None]
        # Where only its own class's mark cuts an action, the rows continue, so its end is unknown.
        interval_end_seconds = min(end_seconds, metadata.duration_seconds)
        has_unknown_end = _find_inner_cuts(
            interval_segments, marks, max(start_seconds, 0), interval_end_seconds
        )
        _mask_segments(is_labelled, row_seconds, interval_segments[has_unknown_end], labels)
        example = _build_example(
            interval_segments[~has_unknown_end], rows, metadata, labels, is_labelled
        )
        examples.append((rows.start, example))
    return examples


def _build_example(
    segments: pd.DataFrame,
    rows: range,
    metadata: FeatureMetadata,
    labels: Labels,
    is_labelled: np.ndarray | None = None,
) -> Example:
    spans_seconds = get_spans(segments).clip(0, metadata.duration_seconds)
    spans = metadata.timeline.to_rows(spans_seconds.round(6)) - rows.start
    return Example(len(rows), spans, _encode_columns(segments, labels), is_labelled)


def _encode_columns(segments: pd.DataFrame, labels: Labels) -> np.ndarray:
    return labels.encode_classes(segments) + compute_column_offsets(labels.class_counts)


def _select_rows(
    segments: pd.DataFrame, start_seconds: float, end_seconds: float, metadata: FeatureMetadata
) -> range:
    """Return the interval's rows, with context on each side where its edge cuts no action.

    A cut action thus runs to the end of its example, and has no boundary in the features.
    """
    start_row = math.ceil(metadata.timeline.to_rows(start_seconds))
    stop_row = math.floor(metadata.timeline.to_rows(end_seconds)) + 1
    if max(start_row, 0) >= min(stop_row, metadata.row_count):
        return range(0)
    cut_segments = segments[segments["is_cut"]]
    if not (cut_segments["start"] <= start_seconds + EDGE_TOLERANCE_SECONDS).any():
        start_row -= _CONTEXT_ROWS
    if not (cut_segments["end"] >= end_seconds - EDGE_TOLERANCE_SECONDS).any():
        stop_row += _CONTEXT_ROWS
    return range(max(start_row, 0), min(stop_row, metadata.row_count))


def _find_labelled_rows(row_seconds: np.ndarray, marks: pd.DataFrame, labels: Labels) -> np.ndarray:
    """Return [rows, columns]."""
    columns = []
    for names in labels.spaces.values():
        for name in names:
            edges = get_labelled_spans(marks, name).ravel()
            columns.append(np.searchsorted(edges, row_seconds, side="right") % 2 == 1)
    return np.stack(columns, axis=1)


def _find_inner_cuts(
    segments: pd.DataFrame, marks: pd.DataFrame, start_seconds: float, end_seconds: float
) -> np.ndarray:
    """Return whether each segment is cut strictly between `start_seconds` and `end_seconds`."""
    has_inner_cut = np.zeros(len(segments), bool)
    spans = get_spans(segments)
    for index in np.flatnonzero(segments["is_cut"]):
        edges = get_labelled_spans(marks, segments["label"].iloc[index]).ravel()
        is_inner = edges > start_seconds + EDGE_TOLERANCE_SECONDS
        is_inner &= edges < end_seconds - EDGE_TOLERANCE_SECONDS
        distances = np.abs(spans[index, :, None] - edges[is_inner])
        has_inner_cut[index] = (distances <= EDGE_TOLERANCE_SECONDS).any()
    return has_inner_cut


def _mask_segments(
    is_labelled: np.ndarray, row_seconds: np.ndarray, segments: pd.DataFrame, labels: Labels
) -> None:
    row_ranges = np.searchsorted(row_seconds, get_spans(segments))
    for (start, stop), columns in zip(row_ranges, _encode_columns(segments, labels), strict=True):
        is_labelled[start:stop, columns] = False
