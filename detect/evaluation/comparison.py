"""Detections and labels on one time axis, and the scores of one label space."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from detect.evaluation.average_precision import Matching
from detect.evaluation.bootstrap import Blocks, compute_interval, resample_map, select_blocks
from detect.evaluation.kappa import (
    Agreement,
    are_exclusive,
    divide_or_nan,
    measure_agreement,
    measure_joint_agreement,
)
from detect.evaluation.points import find_point_rows
from detect.evaluation.scores import ClassScore, Counts, Score
from detect.evaluation.time_axis import TICKS_PER_SECOND, ClassSpans, TimeAxis, measure_coverage
from detect.labels.coverage import ALL_CLASSES
from detect.labels.records import Annotations, Detections


@dataclass(frozen=True)
class Comparison:
    """What all label spaces have in common. The spans are positions on `axis`."""

    threshold: float
    axis: TimeAxis
    blocks: Blocks
    action_spans: np.ndarray
    confident_spans: np.ndarray  # of the first detections in rank order; a point's has no length
    action_blocks: np.ndarray
    detection_blocks: np.ndarray  # of all detections, or only the confident ones without intervals
    is_point: np.ndarray  # [actions]
    marked_labels: frozenset[str]  # the classes that a mark names


def build_comparison(
    ranked: pd.DataFrame, actions: pd.DataFrame, detections: Detections, truth: Annotations
) -> Comparison:
    axis = TimeAxis(_resolve_durations(ranked, truth, detections), truth.marks)
    blocks = select_blocks(axis, actions["video"].nunique())
    confident_count = int((ranked["score"] >= detections.threshold).sum())
    located = ranked if blocks.unit else ranked[:confident_count]
    detection_spans = axis.locate_segments(located)
    if point_classes := truth.point_classes:
        is_point_detection = located["label"].isin(point_classes).to_numpy()
        detection_spans[is_point_detection, 1] = detection_spans[is_point_detection, 0]
    action_spans = axis.locate_segments(actions)
    return Comparison(
        threshold=float(detections.threshold),
        axis=axis,
        blocks=blocks,
        action_spans=action_spans,
        confident_spans=detection_spans[:confident_count],
        action_blocks=blocks.assign_spans(action_spans),
        detection_blocks=blocks.assign_spans(detection_spans),
        is_point=find_point_rows(actions),
        marked_labels=frozenset(truth.marks["label"]) - {ALL_CLASSES},
    )


def _resolve_durations(
    ranked: pd.DataFrame, truth: Annotations, detections: Detections
) -> dict[str, float]:
    """A video without a stored duration ends with its last label, mark or detection."""
    durations_seconds = dict.fromkeys(truth.subsets, 0.0)
    if not durations_seconds.keys() <= detections.durations.keys():
        for table in (ranked, truth.segments, truth.marks[truth.marks["end"] < math.inf]):
            for video_id, end in table.groupby("video", sort=False)["end"].max().items():
                durations_seconds[video_id] = max(durations_seconds[video_id], end)
    return {
        video_id: detections.durations.get(video_id, seconds)
        for video_id, seconds in durations_seconds.items()
    }


class SpaceScorer:
    """Holds the counts and the lengths of time of one label space, as [blocks, classes]."""

    def __init__(
        self,
        comparison: Comparison,
        matching: Matching,
        confident_matches: np.ndarray,
        class_names: list[str],
    ) -> None:
        """`confident_matches` has the matched action, or -1, of each confident detection."""
        self._comparison = comparison
        self._matching = matching
        self._class_names = class_names
        confident_count = len(confident_matches)
        action_classes = matching.class_ids.truth
        confident_classes = matching.class_ids.detections[:confident_count]

        action_blocks = comparison.action_blocks
        confident_blocks = comparison.detection_blocks[:confident_count]
        matched = confident_matches[confident_matches >= 0]
        is_false = (confident_matches < 0) & ~matching.is_optional[:confident_count]
        self._action_counts = self._count_rows(action_blocks, action_classes)
        self._detected_counts = self._count_rows(action_blocks[matched], action_classes[matched])
        self._false_counts = self._count_rows(
            confident_blocks[is_false], confident_classes[is_false]
        )

        actions = ClassSpans(comparison.action_spans, action_classes)
        confident = ClassSpans(comparison.confident_spans, confident_classes)
        edges = comparison.blocks.edges
        self._agreement = measure_agreement(actions, confident, self._measure_scored_time(), edges)
        self._joint_agreement: Agreement | None = None
        if are_exclusive(actions):
            scored_spans = comparison.axis.locate_labelled_time()
            self._joint_agreement = measure_joint_agreement(
                actions, confident, scored_spans, len(class_names), edges
            )

    def build_score(self, map_by_tiou: pd.Series, notes: list[str]) -> Score:
        unit_weights = np.ones((1, self._comparison.blocks.count))
        counts = _build_counts(
            self._action_counts.sum(), self._detected_counts.sum(), self._false_counts.sum()
        )
        score = Score(
            mAP=map_by_tiou.to_dict(),
            average=float(map_by_tiou.mean()),
            **counts,
            threshold=self._comparison.threshold,
            kappa=_convert_nan(self._compute_kappa(unit_weights)[0]),
            is_exclusive=self._joint_agreement is not None,
            intervals={},
            classes=self._build_class_scores(unit_weights),
            notes=notes,
        )
        if self._comparison.blocks.unit:
            score["intervals"] = self._compute_intervals(score)
        return score

    def _count_rows(self, block_indices: np.ndarray, class_ids: np.ndarray) -> np.ndarray:
        shape = (self._comparison.blocks.count, len(self._class_names))
        cell_indices = np.ravel_multi_index((block_indices, class_ids), shape)
        return np.bincount(cell_indices, minlength=math.prod(shape)).reshape(shape)

    def _measure_scored_time(self) -> np.ndarray:
        comparison = self._comparison

        def measure_labelled_time(label: str) -> np.ndarray:
            spans = ClassSpans.from_spans(comparison.axis.locate_labelled_time(label))
            return measure_coverage(spans, 1, comparison.blocks.edges)

        total = measure_labelled_time(ALL_CLASSES).repeat(len(self._class_names), axis=1)
        for label, class_id in self._matching.get_class_ids(comparison.marked_labels):
            total[:, [class_id]] = np.maximum(total[:, [class_id]], measure_labelled_time(label))
        return total

    def _compute_kappa(self, weights: np.ndarray) -> np.ndarray:
        if self._comparison.is_point.all():
            return np.full(len(weights), np.nan)
        if self._joint_agreement:
            return self._joint_agreement.compute_joint_kappa(weights)
        return self._agreement.compute_mean_kappa(weights)

    def _compute_intervals(self, score: Score) -> dict[str, list[float]]:
        comparison = self._comparison
        action_blocks = comparison.action_blocks
        weights = comparison.blocks.draw_weights()
        f1_samples = divide_or_nan(
            2 * weights @ self._detected_counts.sum(axis=1),
            weights
            @ (self._action_counts + self._detected_counts + self._false_counts).sum(axis=1),
        )
        # Under the THUMOS14 protocol too, since only the spread of the samples is used.
        map_samples = resample_map(
            self._matching, comparison.detection_blocks, action_blocks, self._action_counts, weights
        )
        intervals = {
            "f1": compute_interval(score["f1"], f1_samples, action_blocks),
            "average": compute_interval(score["average"], map_samples, action_blocks),
        }
        if score["kappa"] is not None:
            intervals["kappa"] = compute_interval(
                score["kappa"],
                self._compute_kappa(weights),
                action_blocks[~comparison.is_point],
                min_value=-1,
            )
        return intervals

    def _build_class_scores(self, unit_weights: np.ndarray) -> dict[str, ClassScore]:
        """Include the classes that are labelled or confidently detected, in order of name."""
        action_counts = self._action_counts.sum(axis=0)
        detected_counts = self._detected_counts.sum(axis=0)
        false_counts = self._false_counts.sum(axis=0)
        labelled_seconds = self._agreement.labelled.sum(axis=0) / TICKS_PER_SECOND
        detected_seconds = self._agreement.detected.sum(axis=0) / TICKS_PER_SECOND
        (kappas,) = self._agreement.compute_class_kappas(unit_weights)
        has_no_time = labelled_seconds + detected_seconds == 0
        labelled_seconds[has_no_time] = np.nan
        detected_seconds[has_no_time] = np.nan
        scores = {}
        for index in np.flatnonzero(action_counts + false_counts):
            scores[self._class_names[index]] = ClassScore(
                **_build_counts(action_counts[index], detected_counts[index], false_counts[index]),
                kappa=_convert_nan(kappas[index]),
                labelled_seconds=_convert_nan(labelled_seconds[index]),
                detected_seconds=_convert_nan(detected_seconds[index]),
            )
        return dict(sorted(scores.items()))


def _build_counts(action_count: int, detected_count: int, false_count: int) -> Counts:
    confident_count = detected_count + false_count
    return Counts(
        detected=int(detected_count),
        missed=int(action_count - detected_count),
        false=int(false_count),
        precision=float(detected_count / confident_count) if confident_count else None,
        recall=float(detected_count / action_count) if action_count else None,
        f1=float(2 * detected_count / (action_count + confident_count)),
    )


def _convert_nan(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
