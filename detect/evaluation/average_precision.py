"""The matching and the average precision of the ActivityNet and EPIC-KITCHENS evaluators.

Tables of detections and of ground truth have video, start, end, and the class columns.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from detect.evaluation.points import find_point_pairs
from detect.evaluation.settings import DEFAULT_POINT_TOLERANCE_SECONDS
from detect.labels.intervals import IntervalPairs, get_spans, iterate_overlapping_pairs


class GroupIds(NamedTuple):
    """An integer for each row of both tables. The ground truth has the lowest ids."""

    detections: np.ndarray
    truth: np.ndarray


@dataclass(frozen=True)
class Matching:
    ranked: pd.DataFrame  # with the column `is_optional` of `clip_detections`
    actions: pd.DataFrame
    class_ids: GroupIds
    matches: np.ndarray  # [tious, detections] indices into `actions`, or -1

    @property
    def is_optional(self) -> np.ndarray:
        return self.ranked["is_optional"].to_numpy(bool)

    @property
    def is_true_positive(self) -> np.ndarray:
        return self.matches >= 0

    @property
    def truth_counts(self) -> np.ndarray:
        return np.bincount(self.class_ids.truth)

    def compute_average_precisions(self, *, is_ignored: np.ndarray | bool = False) -> np.ndarray:
        """Return [classes in `actions`, tious]."""
        return integrate_precision(
            self.is_true_positive,
            self.class_ids.detections,
            self.truth_counts,
            is_ignored=self.is_optional | is_ignored,
        )

    def get_class_ids(self, labels: Collection[str]) -> set[tuple[str, int]]:
        """Return the (label, class id) pairs of the rows that have one of `labels`."""
        pairs: set[tuple[str, int]] = set()
        if not labels:
            return pairs
        for table, class_ids in zip((self.ranked, self.actions), self.class_ids, strict=True):
            is_selected = table["label"].isin(labels).to_numpy()
            pairs.update(zip(table["label"][is_selected], class_ids[is_selected], strict=True))
        return pairs


def rank_detections(detections: pd.DataFrame) -> pd.DataFrame:
    """Sort by descending score. Ties are in reverse order, as in the official scripts."""
    ascending_order = np.argsort(detections["score"].to_numpy(float), kind="stable")
    return detections.iloc[ascending_order[::-1]]


def encode_groups(detections: pd.DataFrame, truth: pd.DataFrame, columns: list[str]) -> GroupIds:
    """Give equal ids to the rows that have equal values in `columns`."""
    keys = pd.concat([truth[columns], detections[columns]], ignore_index=True)
    group_ids = keys.groupby(columns, sort=False).ngroup().to_numpy()
    return GroupIds(detections=group_ids[len(truth) :], truth=group_ids[: len(truth)])


def match_detections(
    ranked: pd.DataFrame,
    truth: pd.DataFrame,
    class_columns: list[str],
    tious: Sequence[float],
    *,
    point_tolerance_seconds: float = DEFAULT_POINT_TOLERANCE_SECONDS,
) -> np.ndarray:
    """Return [tious, detections] indices into `truth`, or -1 for a false positive.

    In rank order, each detection is matched to the unmatched action with the highest tIoU, or to
    the nearest unmatched point event within `point_tolerance_seconds`.
    """
    groups = encode_groups(ranked, truth, ["video", *class_columns])
    interval_pairs = _find_interval_pairs(ranked, truth, groups, min_tiou=min(tious))
    point_pairs = find_point_pairs(
        ranked, groups.detections, truth, groups.truth, point_tolerance_seconds
    )
    pairs = IntervalPairs.concatenate([interval_pairs, point_pairs])
    pairs = pairs.select_pairs(np.lexsort((-pairs.other_indices, -pairs.tious, pairs.indices)))
    matches = np.full((len(tious), len(ranked)), -1, np.int32)
    for tiou_matches, tiou in zip(matches, tious, strict=True):
        eligible = pairs.select_pairs(pairs.tious >= tiou)
        detections_by_truth = match_greedily(eligible.indices, eligible.other_indices)
        tiou_matches[list(detections_by_truth.values())] = list(detections_by_truth)
    return matches


def match_greedily(source_indices: np.ndarray, target_indices: np.ndarray) -> dict[int, int]:
    """Match each source to its first unmatched target, and return the sources by target.

    The pairs must be sorted by source, and then by preference.
    """
    sources_by_target: dict[int, int] = {}
    last_matched_source = -1
    for source, target in zip(source_indices.tolist(), target_indices.tolist(), strict=True):
        if source != last_matched_source and target not in sources_by_target:
            sources_by_target[target] = source
            last_matched_source = source
    return sources_by_target


def integrate_precision(
    is_true_positive: np.ndarray,
    class_ids: np.ndarray,
    truth_counts: np.ndarray,
    *,
    is_ignored: np.ndarray | None = None,
    class_weights: np.ndarray | None = None,
) -> np.ndarray:
    """Return the interpolated AP as [classes, tious], from [tious, detections] in rank order.

    An `is_ignored` detection is not a false positive. In the precision, each true positive counts
    `class_weights[class_id]` times.
    """
    class_count = len(truth_counts)
    class_order = np.argsort(class_ids, kind="stable")
    sorted_class_ids = class_ids[class_order]
    class_starts = np.searchsorted(sorted_class_ids, np.arange(class_count))
    is_false_positive = ~is_true_positive
    if is_ignored is not None:
        is_false_positive &= ~is_ignored
    average_precisions = np.zeros((class_count, len(is_true_positive)))
    for tiou_index in range(len(is_true_positive)):
        # Precision is evaluated only at the true positives (hits), where recall changes.
        hit_indices = np.flatnonzero(is_true_positive[tiou_index][class_order])
        hit_class_ids = sorted_class_ids[hit_indices]
        first_hits = np.searchsorted(hit_class_ids, hit_class_ids)
        true_counts = np.arange(1, len(hit_indices) + 1) - first_hits
        if class_weights is not None:
            true_counts = true_counts * class_weights[hit_class_ids]
        false_totals = np.append(0, is_false_positive[tiou_index][class_order].cumsum())
        totals_before_class = false_totals[class_starts[hit_class_ids]]
        precisions = true_counts / (true_counts + false_totals[hit_indices] - totals_before_class)
        # Interpolation takes the maximum precision at an equal or higher recall.
        reversed_class_ids = hit_class_ids[::-1]
        interpolated = pd.Series(precisions[::-1]).groupby(reversed_class_ids).cummax()
        precision_sums = np.bincount(reversed_class_ids, interpolated, class_count)
        average_precisions[:, tiou_index] = precision_sums / truth_counts
    return average_precisions


def _find_interval_pairs(
    ranked: pd.DataFrame, truth: pd.DataFrame, groups: GroupIds, *, min_tiou: float
) -> IntervalPairs:
    """Return the (detection, action) pairs of equal group that overlap by `min_tiou`."""
    matchable_indices = np.flatnonzero(groups.detections <= groups.truth.max(initial=-1))
    blocks = iterate_overlapping_pairs(
        get_spans(ranked)[matchable_indices],
        groups.detections[matchable_indices],
        get_spans(truth),
        groups.truth,
    )
    pairs = IntervalPairs.concatenate(
        [block.select_pairs(block.tious >= min_tiou) for block in blocks]
    )
    return pairs._replace(indices=matchable_indices[pairs.indices])
