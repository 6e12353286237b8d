"""Selecting a video's confident detections, and folding that selection into the scores.

Only scores on the wrong side of the checkpoint's one threshold change: each moves just across it.
So that threshold serves every reader of the results, and no candidate leaves the ranking.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detect.inference.candidates import Candidates
from detect.labels.exclusivity import Exclusivity, FillingGroup
from detect.labels.intervals import compute_lengths, find_overlap_ranges, merge_spans

_MIN_FREE_FRACTION = 0.4  # of a candidate, which better detections must leave uncovered
_FILLING_THRESHOLD_RATIO = 0.6  # time that must be filled takes less certain detections too
_MOVED_SCORE_MARGIN = 0.05


class ConfidenceSelector:
    def __init__(
        self, threshold: float, class_thresholds: Sequence[float], exclusivity: Exclusivity | None
    ) -> None:
        class_count = len(class_thresholds)
        self._threshold = threshold
        self._class_thresholds = np.array(class_thresholds)
        self._is_exclusive = np.zeros((class_count, class_count), bool)
        self._filling_groups = exclusivity.filling_groups if exclusivity else ()
        for column, others in enumerate(exclusivity.exclusive_classes if exclusivity else ()):
            self._is_exclusive[column, list(others)] = True
        for group in self._filling_groups:
            self._class_thresholds[list(group.classes)] *= _FILLING_THRESHOLD_RATIO

    def select_confident(self, ranked: Candidates, duration_seconds: float) -> Candidates:
        """Return all of `ranked`, with new scores. The confident ones may have new spans."""
        relative_scores = ranked.scores / self._class_thresholds[ranked.classes[:, 0]]
        indices = np.flatnonzero(relative_scores >= 1)
        indices = indices[np.argsort(-relative_scores[indices], kind="stable")]
        free_spans = self._find_free_spans(ranked[indices])
        is_accepted = ~np.isnan(free_spans[:, 0])
        indices = indices[is_accepted]
        free_spans = free_spans[is_accepted]
        for group in self._filling_groups:
            self._fill_gaps(free_spans, ranked[indices], group, duration_seconds)
            is_retained = _merge_repeats(free_spans, ranked[indices], group)
            indices = indices[is_retained]
            free_spans = free_spans[is_retained]
        return self._rank_selection(ranked, indices, free_spans.round(3))

    def _rank_selection(
        self, ranked: Candidates, indices: np.ndarray, spans: np.ndarray
    ) -> Candidates:
        """Move the candidates at `indices` above the threshold, and all others below it."""
        scores = 1 - _compress_scores(
            1 - ranked.scores[indices], max_score=0.999 * (1 - self._threshold)
        )
        confident = Candidates(spans, ranked.classes[indices], scores)
        others = ranked[np.delete(np.arange(len(ranked.scores)), indices)]
        scores = _compress_scores(others.scores, max_score=0.999 * self._threshold)
        return Candidates.concatenate([confident, replace(others, scores=scores)]).sort_by_score()

    def _find_free_spans(self, ranked: Candidates) -> np.ndarray:
        """In rank order, trim each span to its longest free part, or reject it with NaN."""
        columns = ranked.classes[:, 0]
        groups = np.zeros(len(columns))
        ranges = find_overlap_ranges(ranked.spans, groups, ranked.spans, groups)
        free_spans = np.full_like(ranked.spans, np.nan)
        for index, span in enumerate(ranked.spans):
            neighbours = ranges.sort_order[ranges.starts[index] : ranges.stops[index]]
            neighbours = neighbours[self._is_exclusive[columns[index], columns[neighbours]]]
            neighbours = neighbours[~np.isnan(free_spans[neighbours, 0])]
            free_span = _find_longest_gap(span, free_spans[neighbours])
            if compute_lengths(free_span) >= _MIN_FREE_FRACTION * compute_lengths(span):
                free_spans[index] = free_span
                _divide_overlaps(free_spans, index, span, neighbours)
        return free_spans

    def _fill_gaps(
        self, spans: np.ndarray, selected: Candidates, group: FillingGroup, duration_seconds: float
    ) -> None:
        """Extend the group's `spans` until they meet, or reach another class that they exclude."""
        columns = selected.classes[:, 0]
        is_member = np.isin(columns, group.classes)
        excludes_member = self._is_exclusive[list(group.classes)].any(axis=0)
        indices = np.flatnonzero(is_member)
        if not len(indices):
            return
        indices = indices[np.argsort(spans[indices, 0])]
        gaps = np.r_[0, spans[indices].ravel(), duration_seconds].reshape(-1, 2)
        occupied_spans = spans[excludes_member[columns] & ~is_member]
        ranges = find_overlap_ranges(
            gaps, np.zeros(len(gaps)), occupied_spans, np.zeros(len(occupied_spans))
        )
        is_free = ranges.starts == ranges.stops
        is_free[[0, -1]] &= group.fills_edges
        lengths = compute_lengths(spans[indices])
        inner_boundaries = _average_boundaries(
            gaps[1:-1, 0], gaps[1:-1, 1], lengths[:-1], lengths[1:]
        )
        boundaries = np.r_[0, inner_boundaries, duration_seconds]
        spans[indices, 0] = np.where(is_free[:-1], boundaries[:-1], spans[indices, 0])
        spans[indices, 1] = np.where(is_free[1:], boundaries[1:], spans[indices, 1])


def _divide_overlaps(
    spans: np.ndarray, index: int, original: np.ndarray, neighbour_indices: np.ndarray
) -> None:
    """Return to the trimmed `spans[index]` a part of each end that one neighbour overlaps."""
    for side, other_side in ((0, 1), (1, 0)):
        low, high = sorted((original[side], spans[index, side]))
        overlapping_indices = neighbour_indices[
            (spans[neighbour_indices, 0] < high) & (spans[neighbour_indices, 1] > low)
        ]
        if low == high or len(overlapping_indices) != 1:
            continue
        neighbour_span = spans[overlapping_indices[0]]
        # `original` has no estimate of a boundary with a neighbour that it contains.
        if original[0] < neighbour_span[0] and neighbour_span[1] < original[1]:
            continue
        boundary = _average_boundaries(
            original[side],
            neighbour_span[other_side],
            compute_lengths(original),
            compute_lengths(neighbour_span),
        )
        if abs(boundary - neighbour_span[other_side]) < (1 - _MIN_FREE_FRACTION) * compute_lengths(
            neighbour_span
        ):
            spans[index, side] = boundary
            neighbour_span[other_side] = boundary


def _average_boundaries(
    first: np.ndarray, second: np.ndarray, first_lengths: np.ndarray, second_lengths: np.ndarray
) -> np.ndarray:
    """Combine two detections' estimates of one boundary. The shorter one's is more precise."""
    return (first * second_lengths + second * first_lengths) / (first_lengths + second_lengths)


def _merge_repeats(spans: np.ndarray, selected: Candidates, group: FillingGroup) -> np.ndarray:
    """Extend the best of adjacent `spans` of one class over the rest, and return what stays."""
    columns = selected.classes[:, 0]
    is_retained = np.ones(len(spans), bool)
    indices = np.flatnonzero(np.isin(columns, group.classes))
    indices = indices[np.argsort(spans[indices, 0])]
    is_repeat = (np.diff(columns[indices]) == 0) & (spans[indices[1:], 0] == spans[indices[:-1], 1])
    is_repeat &= ~np.isin(columns[indices[1:]], group.repeating_classes)
    for run in np.split(indices, np.flatnonzero(~is_repeat) + 1):
        if len(run) > 1:
            best_index = run[selected.scores[run].argmax()]
            spans[best_index] = (spans[run[0], 0], spans[run[-1], 1])
            is_retained[run] = run == best_index
    return is_retained


def _compress_scores(scores: np.ndarray, *, max_score: float) -> np.ndarray:
    """Move the scores that are near or above `max_score` just below it, in the same order."""
    min_moved_score = (1 - _MOVED_SCORE_MARGIN) * max_score
    return np.where(
        scores > min_moved_score,
        np.interp(scores, [min_moved_score, 1], [min_moved_score, max_score]),
        scores,
    )


def _find_longest_gap(span: np.ndarray, occupied_spans: np.ndarray) -> np.ndarray:
    """Return the longest part of `span` outside [count, 2] `occupied_spans`."""
    occupied_spans = merge_spans(occupied_spans)
    gaps = np.r_[span[0], occupied_spans.ravel(), span[1]].clip(*span).reshape(-1, 2)
    return gaps[compute_lengths(gaps).argmax()]
