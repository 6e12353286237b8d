"""Rescoring detections by how often their classes are adjacent in the training labels.

Times are in feature rows. A class column is an index into the detector's logits.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from detect.checkpoint import TransitionCounts
from detect.labels.intervals import compute_lengths, iterate_overlapping_pairs
from detect.labels.records import compute_column_offsets

_PSEUDOCOUNT = 0.3  # added to each observed count and to each expected count
_NEIGHBOUR_SCORE_EXPONENT = 3  # so that a neighbour's weight falls quickly with its score
_MIN_NEIGHBOUR_SCORE = 0.1
_NEUTRAL_WEIGHT = 0.02  # of a lift of 1; equal to the weight of a neighbour with score 0.27
_MAX_GAP_TOLERANCES = 2


class LabelledSpans(Protocol):
    @property
    def spans(self) -> np.ndarray:
        """[actions, 2]."""

    @property
    def classes(self) -> np.ndarray:
        """[actions, label spaces] class columns."""


class _AdjacentPairs(NamedTuple):
    previous_indices: np.ndarray
    next_indices: np.ndarray
    weights: np.ndarray  # 1 if the next span starts exactly where the previous one ends


def count_transitions(videos: Iterable[LabelledSpans]) -> TransitionCounts:
    counts: dict[tuple[int, int], float] = defaultdict(float)
    for video in videos:
        for pairs in _iterate_adjacent_pairs(video.spans, video.spans):
            for previous_columns, next_columns, weight in zip(
                video.classes[pairs.previous_indices].tolist(),
                video.classes[pairs.next_indices].tolist(),
                pairs.weights.tolist(),
                strict=True,
            ):
                for transition in zip(previous_columns, next_columns, strict=True):
                    counts[transition] += weight
    return tuple((*transition, round(count, 3)) for transition, count in sorted(counts.items()))


class TransitionPrior:
    """The lift of each transition: its observed count over that expected under independence."""

    def __init__(self, transition_counts: TransitionCounts, class_counts: list[int]) -> None:
        column_count = sum(class_counts)
        counts = np.zeros((column_count, column_count), np.float32)
        for previous_column, next_column, count in transition_counts:
            counts[previous_column, next_column] = count
        total_count = max(float(counts.sum()), 1e-9)
        expected_counts = np.outer(counts.sum(1), counts.sum(0)) * len(class_counts) / total_count
        self._lifts = (counts + _PSEUDOCOUNT) / (expected_counts + _PSEUDOCOUNT)
        self._column_offsets = compute_column_offsets(class_counts)

    def rescore_segments(
        self, spans: np.ndarray, classes: np.ndarray, scores: np.ndarray, *, weight: float
    ) -> np.ndarray:
        """Multiply each segment's odds by its mean lift from its predecessors and its successors.

        `classes` is [segments, label spaces] indices within each label space.
        """
        columns = classes + self._column_offsets
        predecessor_lifts = _compute_mean_lifts(spans, columns, scores, self._lifts)
        # Reversing time turns successors into predecessors.
        successor_lifts = _compute_mean_lifts(-spans[:, ::-1], columns, scores, self._lifts.T)
        lifted_scores = scores * predecessor_lifts**weight * successor_lifts**weight
        return lifted_scores / (lifted_scores + (1 - scores).clip(min=0))


def _compute_mean_lifts(
    spans: np.ndarray, columns: np.ndarray, scores: np.ndarray, lifts: np.ndarray
) -> np.ndarray:
    """Return the weighted mean lift of the transitions into each segment."""
    segment_count = len(scores)
    neighbour_indices = np.flatnonzero(scores >= _MIN_NEIGHBOUR_SCORE)
    lift_sums = np.full(segment_count, _NEUTRAL_WEIGHT)
    weight_sums = np.full(segment_count, _NEUTRAL_WEIGHT)
    for pairs in _iterate_adjacent_pairs(spans[neighbour_indices], spans):
        previous_indices = neighbour_indices[pairs.previous_indices]
        weights = pairs.weights * scores[previous_indices] ** _NEIGHBOUR_SCORE_EXPONENT
        pair_lifts = lifts[columns[previous_indices], columns[pairs.next_indices]].mean(axis=1)
        lift_sums += np.bincount(pairs.next_indices, weights * pair_lifts, segment_count)
        weight_sums += np.bincount(pairs.next_indices, weights, segment_count)
    return lift_sums / weight_sums


def _iterate_adjacent_pairs(
    previous_spans: np.ndarray, next_spans: np.ndarray
) -> Iterator[_AdjacentPairs]:
    """Yield blocks of the pairs in which the next span starts near the end of the previous span."""
    previous_tolerances = _compute_tolerance_rows(previous_spans)
    next_tolerances = _compute_tolerance_rows(next_spans)
    end_offsets = np.outer(previous_tolerances, [-_MAX_GAP_TOLERANCES, _MAX_GAP_TOLERANCES])
    end_windows = previous_spans[:, 1:] + end_offsets
    start_points = next_spans[:, [0, 0]]
    for previous_indices, next_indices, _ in iterate_overlapping_pairs(
        end_windows, np.zeros(len(previous_spans)), start_points, np.zeros(len(next_spans))
    ):
        next_starts = next_spans[next_indices, 0]
        tolerances = np.minimum(
            previous_tolerances[previous_indices], next_tolerances[next_indices]
        )
        gaps = (next_starts - previous_spans[previous_indices, 1]) / tolerances
        is_adjacent = np.abs(gaps) < _MAX_GAP_TOLERANCES
        is_adjacent &= next_starts > previous_spans[previous_indices, 0]
        weights = np.exp(-(gaps[is_adjacent] ** 2))
        yield _AdjacentPairs(previous_indices[is_adjacent], next_indices[is_adjacent], weights)


def _compute_tolerance_rows(spans: np.ndarray) -> np.ndarray:
    return compute_lengths(spans) / 4 + 1
