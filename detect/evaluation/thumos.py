"""THUMOS14's official scoring, which differs from ActivityNet's in matching and interpolation."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from detect.evaluation.average_precision import encode_groups, match_detections, match_greedily
from detect.evaluation.points import find_point_rows
from detect.labels.intervals import IntervalPairs, get_spans, iterate_overlapping_pairs


def ignore_ambiguous(detections: pd.DataFrame, ambiguous: pd.DataFrame) -> pd.DataFrame:
    """Set `is_optional` for the detections that overlap an `ambiguous` segment."""
    is_optional = detections["is_optional"].to_numpy(bool, copy=True)
    for pairs in _iterate_overlaps(detections, ambiguous, ["video"], min_tiou=0):
        is_optional[pairs.indices] = True
    return detections.assign(is_optional=is_optional)


def compute_average_precisions(
    detections: pd.DataFrame,
    truth: pd.DataFrame,
    tious: Sequence[float],
    point_tolerance_seconds: float,
) -> pd.DataFrame:
    """Return a row for each class in `truth`, and a column for each tIoU.

    A false positive with `is_optional` is ignored.
    """
    ranked = detections.sort_values(["score", "video"], ascending=[False, True], kind="stable")
    labels = ranked["label"].to_numpy()
    is_optional = ranked["is_optional"].to_numpy(bool)
    is_true_positive = _find_true_positives(ranked, truth, tious)
    points = truth[find_point_rows(truth)]
    if not points.empty:  # the official script has no rule for them
        point_matches = match_detections(
            ranked, points, ["label"], tious, point_tolerance_seconds=point_tolerance_seconds
        )
        is_true_positive |= point_matches >= 0
    precisions_by_class = {}
    for label, truth_count in truth["label"].value_counts(sort=False).items():
        is_in_class = labels == label
        precisions_by_class[label] = [
            _compute_average_precision(is_hit, is_optional[is_in_class], truth_count)
            for is_hit in is_true_positive[:, is_in_class]
        ]
    return pd.DataFrame.from_dict(precisions_by_class, orient="index")


def _compute_average_precision(
    is_true_positive: np.ndarray, is_optional: np.ndarray, truth_count: int
) -> float:
    """The non-interpolated AP of one class's ranked detections."""
    is_counted = is_true_positive | ~is_optional
    hit_ranks = np.flatnonzero(is_true_positive[is_counted]) + 1
    precisions = np.arange(1, len(hit_ranks) + 1) / hit_ranks
    return precisions.sum() / truth_count


def _find_true_positives(
    ranked: pd.DataFrame, truth: pd.DataFrame, tious: Sequence[float]
) -> np.ndarray:
    """Return a boolean [tious, detections].

    In file order, each action is matched to the unmatched detection with the highest tIoU.
    """
    blocks = _iterate_overlaps(ranked, truth, ["video", "label"], min_tiou=min(tious))
    pairs = IntervalPairs.concatenate(list(blocks))
    pairs = pairs.select_pairs(np.lexsort((pairs.indices, -pairs.tious, pairs.other_indices)))
    is_true_positive = np.zeros((len(tious), len(ranked)), bool)
    for is_hit, tiou in zip(is_true_positive, tious, strict=True):
        eligible = pairs.select_pairs(pairs.tious > tiou)
        truth_by_detection = match_greedily(eligible.other_indices, eligible.indices)
        is_hit[list(truth_by_detection)] = True
    return is_true_positive


def _iterate_overlaps(
    ranked: pd.DataFrame, truth: pd.DataFrame, columns: list[str], *, min_tiou: float
) -> Iterator[IntervalPairs]:
    """Yield blocks of (detection, action) pairs with equal `columns` and tIoU over `min_tiou`."""
    spans = get_spans(ranked)
    truth_spans = get_spans(truth)
    groups = encode_groups(ranked, truth, columns)
    for pairs in iterate_overlapping_pairs(spans, groups.detections, truth_spans, groups.truth):
        tious = _compute_official_tiou(spans[pairs.indices], truth_spans[pairs.other_indices])
        yield pairs._replace(tious=tious).select_pairs(tious > min_tiou)


def _compute_official_tiou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """tIoU with the rounding errors of THUMOS14's script, which matter exactly at a threshold."""
    intersection = np.minimum(first[:, 1], second[:, 1]) - np.maximum(first[:, 0], second[:, 0])
    hull = np.maximum(first[:, 1], second[:, 1]) - np.minimum(first[:, 0], second[:, 0])
    return np.divide(intersection, hull, out=np.zeros_like(intersection), where=intersection > 0)
