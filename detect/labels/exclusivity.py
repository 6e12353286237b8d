"""Learning from the labels which classes never overlap, and whether they fill the time."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from detect.labels.coverage import ALL_CLASSES, clip_to_marks, get_common_spans
from detect.labels.intervals import (
    compute_lengths,
    get_spans,
    intersect_spans,
    iterate_overlapping_pairs,
    merge_spans,
)
from detect.labels.records import Annotations
from extract.common.settings import Settings

# An overlap within both of these limits is attributed to an imprecise boundary.
MAX_BOUNDARY_OVERLAP_SECONDS = 1.0
_MAX_BOUNDARY_OVERLAP_FRACTION = 0.25  # of the shorter action
MAX_CLASS_OVERLAP_FRACTION = 0.02  # of a class's time, in all other overlaps
_MIN_CHANCE_OVERLAPS = 3  # that independent classes would have, if their absence is to be evidence
_MIN_INNER_COVERAGE = 0.95  # of the time from a video's first action to its last
_MIN_COVERAGE = 0.75  # of all labelled time
_MIN_EDGE_COVERAGE = 0.97  # from which the start and the end of a video are filled too
_MAX_REPEAT_GAP_SECONDS = 5
_MIN_REPEAT_FRACTION = 0.1  # of a class's actions


class FillingGroup(Settings):
    """Exclusive classes, one of which is under way at any time between the first and the last."""

    classes: tuple[int, ...]
    fills_edges: bool  # also before the first and after the last
    repeating_classes: tuple[int, ...]  # whose actions directly follow one another at times


class Exclusivity(Settings):
    """Classes are indices into the label space `action`."""

    exclusive_classes: tuple[tuple[int, ...], ...]  # for each class, those that it never overlaps
    filling_groups: tuple[FillingGroup, ...]


class Overlaps(NamedTuple):
    indices: np.ndarray
    other_indices: np.ndarray
    lengths: np.ndarray


def iterate_overlaps(
    spans: np.ndarray, groups: np.ndarray, *, max_boundary_overlap: float
) -> Iterator[Overlaps]:
    """Yield blocks of the overlaps within a group, both ways, except imprecise boundaries."""
    lengths = compute_lengths(spans)
    for indices, other_indices, _ in iterate_overlapping_pairs(spans, groups, spans, groups):
        overlaps = compute_lengths(spans[indices].clip(*np.hsplit(spans[other_indices], 2)))
        shorter_lengths = np.minimum(lengths[indices], lengths[other_indices])
        tolerances = np.minimum(
            _MAX_BOUNDARY_OVERLAP_FRACTION * shorter_lengths, max_boundary_overlap
        )
        is_counted = (overlaps > tolerances) & (indices != other_indices)
        yield Overlaps(indices[is_counted], other_indices[is_counted], overlaps[is_counted])


def learn_exclusivity(
    annotations: Annotations, durations_seconds: Mapping[str, float]
) -> Exclusivity:
    """Point events exclude nothing."""
    labels = annotations.labels
    (class_count,) = labels.class_counts
    segments = clip_to_marks(annotations.segments, annotations.marks)
    segments = segments.assign(
        column=labels.encode_classes(segments)[:, 0],
        end=segments["end"].clip(upper=segments["video"].map(durations_seconds)),
    )
    segments = segments[segments["end"] > segments["start"]]
    class_seconds = _sum_class_seconds(segments, class_count)
    shared_seconds = _compute_shared_seconds(segments, annotations)
    is_exclusive = _find_exclusive_pairs(segments, shared_seconds, durations_seconds)
    groups = [
        _build_filling_group(columns, segments, annotations, durations_seconds)
        for columns in _partition_classes(is_exclusive, class_seconds)
    ]
    return Exclusivity(
        exclusive_classes=tuple(tuple(np.flatnonzero(row).tolist()) for row in is_exclusive),
        filling_groups=tuple(filter(None, groups)),
    )


def _sum_class_seconds(segments: pd.DataFrame, class_count: int) -> np.ndarray:
    return np.bincount(segments["column"], compute_lengths(get_spans(segments)), class_count)


def _compute_shared_seconds(segments: pd.DataFrame, annotations: Annotations) -> np.ndarray:
    """Return [i, j]: the seconds of class j in the time that is labelled for class i too."""
    names = annotations.labels.spaces["action"]
    named_labels = set(annotations.marks["label"])
    mark_labels = [name if name in named_labels else ALL_CLASSES for name in names]
    seconds_by_label = {}
    for label in set(mark_labels):
        parts = clip_to_marks(segments.assign(label=label), annotations.marks)
        seconds_by_label[label] = _sum_class_seconds(parts, len(names))
    return np.stack([seconds_by_label[label] for label in mark_labels])


def _find_exclusive_pairs(
    segments: pd.DataFrame, shared_seconds: np.ndarray, durations_seconds: Mapping[str, float]
) -> np.ndarray:
    """Return a symmetric [classes, classes] mask."""
    class_count = len(shared_seconds)
    columns = segments["column"].to_numpy()
    spans = get_spans(segments)
    video_indices, video_ids = pd.factorize(segments["video"])
    overlap_seconds = np.zeros((class_count, class_count))
    for overlaps in iterate_overlaps(
        spans, video_indices, max_boundary_overlap=MAX_BOUNDARY_OVERLAP_SECONDS
    ):
        cells = (columns[overlaps.indices], columns[overlaps.other_indices])
        np.add.at(overlap_seconds, cells, overlaps.lengths)
    shorter_seconds = np.minimum(shared_seconds, shared_seconds.T)
    overlaps_pair = overlap_seconds > MAX_CLASS_OVERLAP_FRACTION * shorter_seconds

    # A class that overlaps some others may have missed a rare one by chance.
    counts, seconds = np.zeros((2, len(video_ids), class_count))
    np.add.at(counts, (video_indices, columns), 1)
    np.add.at(seconds, (video_indices, columns), compute_lengths(spans))
    video_seconds = np.array([durations_seconds[video_id] for video_id in video_ids])
    starts_inside = counts.T @ (seconds / video_seconds[:, None])
    has_evidence = starts_inside + starts_inside.T >= _MIN_CHANCE_OVERLAPS
    has_evidence |= np.eye(class_count, dtype=bool)
    overlaps_any = overlaps_pair.any(axis=1)
    has_evidence |= ~np.logical_or.outer(overlaps_any, overlaps_any)
    return ~overlaps_pair & has_evidence & (shorter_seconds > 0)


def _partition_classes(is_exclusive: np.ndarray, class_seconds: np.ndarray) -> list[list[int]]:
    """Group mutually exclusive classes, starting with those that take the most time."""
    groups: list[list[int]] = []
    for column in np.argsort(-class_seconds, kind="stable").tolist():
        if not is_exclusive[column, column]:
            continue
        group = next((group for group in groups if is_exclusive[column, group].all()), None)
        if group is None:
            groups.append([column])
        else:
            group.append(column)
    return groups


def _build_filling_group(
    columns: list[int],
    segments: pd.DataFrame,
    annotations: Annotations,
    durations_seconds: Mapping[str, float],
) -> FillingGroup | None:
    """Return None unless the classes fill the time that is labelled for all of them."""
    if len(columns) < 2:  # the gaps are all that separates the actions of a single class
        return None
    names = annotations.labels.spaces["action"]
    labels = {names[column] for column in columns}
    group_segments = segments[segments["column"].isin(columns)]
    spans_by_video = {
        video_id: merge_spans(get_spans(video_segments))
        for video_id, video_segments in group_segments.groupby("video")
    }
    marks_by_video = dict(list(annotations.marks.groupby("video")))
    covered_seconds = 0.0
    inner_seconds = 0.0
    labelled_seconds = 0.0
    for video_id in annotations.subsets:
        labelled_spans = get_common_spans(marks_by_video.get(video_id, segments[:0]), labels)
        labelled_seconds += compute_lengths(
            labelled_spans.clip(0, durations_seconds[video_id])
        ).sum()
        spans = intersect_spans([spans_by_video.get(video_id, np.empty((0, 2))), labelled_spans])
        if len(spans):
            covered_seconds += compute_lengths(spans).sum()
            inner_seconds += compute_lengths(labelled_spans.clip(spans.min(), spans.max())).sum()
    min_seconds = max(_MIN_INNER_COVERAGE * inner_seconds, _MIN_COVERAGE * labelled_seconds)
    if not covered_seconds or covered_seconds < min_seconds:
        return None
    fills_edges = bool(covered_seconds >= _MIN_EDGE_COVERAGE * labelled_seconds)
    return FillingGroup(
        classes=tuple(sorted(columns)),
        fills_edges=fills_edges,
        repeating_classes=_find_repeating_classes(group_segments),
    )


def _find_repeating_classes(segments: pd.DataFrame) -> tuple[int, ...]:
    segments = segments.sort_values(["video", "start"])
    previous = segments.groupby("video")[["column", "end"]].shift()
    is_repeat = segments["column"] == previous["column"]
    is_repeat &= segments["start"] - previous["end"] <= _MAX_REPEAT_GAP_SECONDS
    repeat_fractions = is_repeat.groupby(segments["column"].to_numpy()).mean()
    return tuple(repeat_fractions.index[repeat_fractions > _MIN_REPEAT_FRACTION].tolist())
