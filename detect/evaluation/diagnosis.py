"""Error analysis of detections, following DETAD (Alwassel et al., ECCV 2018)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from detect.evaluation.average_precision import (
    Matching,
    encode_groups,
    integrate_precision,
    rank_detections,
)
from detect.evaluation.points import find_point_pairs, find_point_rows
from detect.evaluation.scoring import build_matching, get_task_columns, select_scored_segments
from detect.evaluation.settings import COUNT_TIOU, EvaluationSettings
from detect.labels.intervals import get_spans, iterate_overlapping_pairs
from detect.labels.records import Annotations

OUTCOMES = ("correct", "duplicate", "wrong label", "poor boundaries", "confusion", "background")
RECALLS = np.linspace(0, 1, 101)

_MIN_FOREGROUND_TIOU = 0.1
_DURATION_BIN_COUNT = 5


@dataclass(frozen=True)
class Diagnosis:
    tiou: float  # for the counts and the curves; AP is averaged over all thresholds
    classes: pd.DataFrame  # by name: actions, AP, and curve, the precision at each of RECALLS
    durations: pd.DataFrame  # by duration bin: shortest, longest, actions, AP
    # By outcome: count, of the confident detections; cost, the mAP gain from removing all of them.
    errors: pd.DataFrame
    confusion: pd.DataFrame  # label, detected ("" if missed), count


@dataclass(frozen=True)
class _Matching(Matching):
    tious: Sequence[float]
    reference_index: int  # in `tious`, of the one nearest to COUNT_TIOU
    is_confident: np.ndarray  # [detections]

    @property
    def is_counted(self) -> np.ndarray:
        """Whether each detection is a true or a false positive at the reference tIoU."""
        return self.is_true_positive[self.reference_index] | ~self.is_optional


class _Overlaps(NamedTuple):
    """The overlaps within each video, regardless of class."""

    max_tious: np.ndarray  # [detections]
    nearest_actions: np.ndarray  # [detections]: the index of the action with that tIoU
    # [actions]: the first detection that overlaps by the reference tIoU, or the detection count.
    first_detections: np.ndarray


def diagnose_errors(
    detections: pd.DataFrame, truth: Annotations, settings: EvaluationSettings, threshold: float
) -> Diagnosis:
    scored, actions = select_scored_segments(detections, truth, settings)
    ranked = rank_detections(scored)
    class_columns = get_task_columns(truth)["action"]
    tious = settings.tious
    tolerance_seconds = settings.point_tolerance_seconds
    matching = _Matching(
        **vars(build_matching(ranked, actions, class_columns, tious, tolerance_seconds)),
        tious=tious,
        reference_index=int(np.abs(np.subtract(tious, COUNT_TIOU)).argmin()),
        is_confident=ranked["score"].to_numpy(float) >= threshold,
    )
    overlaps = _find_overlaps(matching, truth.point_classes, tolerance_seconds)
    average_precisions = matching.compute_average_precisions()
    return Diagnosis(
        tiou=tious[matching.reference_index],
        classes=_build_class_table(matching, average_precisions),
        durations=_build_duration_table(matching),
        errors=_build_error_table(matching, overlaps, average_precisions.mean()),
        confusion=_build_confusion_table(matching, overlaps),
    )


def _find_overlaps(
    matching: _Matching, point_classes: frozenset[str], point_tolerance_seconds: float
) -> _Overlaps:
    detection_count = len(matching.ranked)
    class_ids = matching.class_ids
    videos = encode_groups(matching.ranked, matching.actions, ["video"])
    max_tious = np.zeros(detection_count)
    nearest_actions = np.zeros(detection_count, int)
    first_detections = np.full(len(matching.actions), detection_count)
    interval_blocks = iterate_overlapping_pairs(
        get_spans(matching.ranked), videos.detections, get_spans(matching.actions), videos.truth
    )
    # Only a detection of a point class is compared with the point events.
    point_groups = np.where(matching.ranked["label"].isin(point_classes), videos.detections, -1)
    point_pairs = find_point_pairs(
        matching.ranked, point_groups, matching.actions, videos.truth, point_tolerance_seconds
    )
    for detection_indices, action_indices, tious in chain(interval_blocks, [point_pairs]):
        # If one segment has two labels, the tie goes to the detection's class.
        is_same_class = class_ids.detections[detection_indices] == class_ids.truth[action_indices]
        adjusted_tious = np.where(is_same_class, tious + 1e-9, tious)
        np.maximum.at(max_tious, detection_indices, adjusted_tious)
        is_nearest = adjusted_tious == max_tious[detection_indices]
        nearest_actions[detection_indices[is_nearest]] = action_indices[is_nearest]
        is_close = tious >= matching.tious[matching.reference_index]
        np.minimum.at(first_detections, action_indices[is_close], detection_indices[is_close])
    return _Overlaps(max_tious, nearest_actions, first_detections)


def _classify_outcomes(matching: _Matching, overlaps: _Overlaps) -> np.ndarray:
    """Return [tious, detections] indices into OUTCOMES."""
    class_ids = matching.class_ids
    is_same_class = class_ids.detections == class_ids.truth[overlaps.nearest_actions]
    is_close = overlaps.max_tious >= np.array(matching.tious)[:, None]
    is_foreground = overlaps.max_tious >= _MIN_FOREGROUND_TIOU
    conditions = {  # the first that holds applies
        "correct": matching.is_true_positive,
        "duplicate": is_close & is_same_class,
        "wrong label": is_close,
        "poor boundaries": is_foreground & is_same_class,
        "confusion": is_foreground,
    }
    return np.select(
        np.broadcast_arrays(*conditions.values()),
        [OUTCOMES.index(outcome) for outcome in conditions],
        default=OUTCOMES.index("background"),
    )


def _build_error_table(
    matching: _Matching, overlaps: _Overlaps, baseline_map: float
) -> pd.DataFrame:
    outcomes = _classify_outcomes(matching, overlaps)
    confident_outcomes = outcomes[
        matching.reference_index, matching.is_confident & matching.is_counted
    ]
    costs = [0.0]  # correct detections are not errors
    for outcome_index in range(1, len(OUTCOMES)):
        precisions = matching.compute_average_precisions(is_ignored=outcomes == outcome_index)
        costs.append(precisions.mean() - baseline_map)
    counts = np.bincount(confident_outcomes, minlength=len(OUTCOMES))
    return pd.DataFrame({"count": counts, "cost": costs}, index=OUTCOMES)


def _build_confusion_table(matching: _Matching, overlaps: _Overlaps) -> pd.DataFrame:
    truth_labels = matching.actions["label"].to_numpy()
    ranked_labels = matching.ranked["label"].to_numpy(object)
    confident_labels = np.where(matching.is_confident, ranked_labels, "")
    # The appended label is for the actions that no detection overlaps.
    detected_labels = np.append(confident_labels, "")[overlaps.first_detections]
    # A matched action counts as correct, even if a detection of another class ranks higher.
    confident_matches = matching.matches[matching.reference_index, matching.is_confident]
    matched_actions = confident_matches[confident_matches >= 0]
    detected_labels[matched_actions] = truth_labels[matched_actions]
    label_pairs = pd.DataFrame({"label": truth_labels, "detected": detected_labels})
    return label_pairs.value_counts().reset_index()


def _build_class_table(matching: _Matching, average_precisions: np.ndarray) -> pd.DataFrame:
    _, first_rows = np.unique(matching.class_ids.truth, return_index=True)
    columns = {
        "actions": matching.truth_counts,
        "AP": average_precisions.mean(axis=1),
        "curve": _compute_precision_curves(matching),
    }
    return pd.DataFrame(columns, index=matching.actions["label"].to_numpy()[first_rows])


def _compute_precision_curves(matching: _Matching) -> list[np.ndarray]:
    """Return each class's interpolated precision at RECALLS, or 0 beyond its maximum recall."""
    class_ids = matching.class_ids.detections[matching.is_counted]
    is_hit = matching.is_true_positive[matching.reference_index, matching.is_counted]
    ranks_in_class = pd.Series(class_ids).groupby(class_ids).cumcount().to_numpy() + 1
    hit_ranks = ranks_in_class[is_hit]
    hit_class_ids = class_ids[is_hit]
    curves = []
    for class_id, truth_count in enumerate(matching.truth_counts):
        ranks = hit_ranks[hit_class_ids == class_id]
        precisions = np.append(np.arange(1, len(ranks) + 1) / ranks, 0)
        interpolated = np.maximum.accumulate(precisions[::-1])[::-1]
        required_hit_counts = np.ceil(RECALLS * truth_count - 1e-9).astype(int)
        curves.append(interpolated[required_hit_counts.clip(1, len(precisions)) - 1])
    return curves


def _build_duration_table(matching: _Matching) -> pd.DataFrame:
    durations_seconds = (matching.actions["end"] - matching.actions["start"]).to_numpy()
    quantiles = np.linspace(0, 1, _DURATION_BIN_COUNT + 1)[1:-1]
    is_point = find_point_rows(matching.actions)
    bin_indices = np.full(len(is_point), -1)  # point events have their own bin
    if not is_point.all():
        bin_edges = np.unique(np.quantile(durations_seconds[~is_point], quantiles))
        bin_indices[~is_point] = np.searchsorted(bin_edges, durations_seconds[~is_point])
    rows = []
    for bin_index in np.unique(bin_indices):
        is_in_bin = bin_indices == bin_index
        row = {
            "shortest": durations_seconds[is_in_bin].min(),
            "longest": durations_seconds[is_in_bin].max(),
            "actions": is_in_bin.sum(),
            "AP": _compute_normalized_map(matching, is_in_bin),
        }
        rows.append(row)
    return pd.DataFrame(rows)


def _compute_normalized_map(matching: _Matching, is_selected: np.ndarray) -> float:
    """Return the mAP on the selected actions, ignoring the detections that match other actions.

    True positives are weighted up to the full class size, so selections of any size are comparable.
    """
    class_count = len(matching.truth_counts)
    selected_counts = np.bincount(matching.class_ids.truth[is_selected], minlength=class_count)
    nonzero_counts = np.maximum(selected_counts, 1)
    matches_selected = is_selected[matching.matches]
    average_precisions = integrate_precision(
        matching.is_true_positive & matches_selected,
        matching.class_ids.detections,
        nonzero_counts,
        is_ignored=matching.is_optional | (matching.is_true_positive & ~matches_selected),
        class_weights=matching.truth_counts / nonzero_counts,
    )
    return average_precisions[selected_counts > 0].mean()
