"""Selecting the scores from which detections count as confident."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from detect.evaluation.average_precision import match_detections, rank_detections
from detect.evaluation.scoring import get_task_columns, select_scored_segments
from detect.evaluation.settings import COUNT_TIOU, EvaluationSettings
from detect.labels.records import Annotations

_MIN_RELATIVE_F1 = 0.95
_LOGIT_OFFSETS = np.linspace(-4, 4, 161)  # from the pooled threshold, at which a class's is sought
_LOGIT_NOISE = 0.15  # of a score between one member and the average of all
_OFFSET_PENALTY = 1.5  # in true detections, for an offset of 1
_SCORE_RANGE = (1e-3, 1 - 1e-3)


class Outcomes(NamedTuple):
    """The detections in rank order, with whether each matches a labelled action."""

    scores: np.ndarray
    labels: np.ndarray
    is_true: np.ndarray
    action_count: int

    def compute_f1_scores(self) -> np.ndarray:
        """Return the F1 of the detections up to each rank."""
        detection_counts = np.arange(1, len(self.scores) + 1)
        return 2 * np.cumsum(self.is_true) / (detection_counts + self.action_count)


def match_outcomes(detections: pd.DataFrame, truth: Annotations) -> Outcomes:
    detections, actions = select_scored_segments(detections, truth, EvaluationSettings())
    ranked = rank_detections(detections)
    (matches,) = match_detections(ranked, actions, get_task_columns(truth)["action"], [COUNT_TIOU])
    is_true = matches >= 0
    is_counted = is_true | ~ranked["is_optional"].to_numpy(bool)
    ranked = ranked[is_counted]
    return Outcomes(
        ranked["score"].to_numpy(float),
        ranked["label"].to_numpy(),
        is_true[is_counted],
        len(actions),
    )


def select_threshold(outcomes: Outcomes) -> float:
    """Return the mean of the thresholds that have 95% of the maximum F1.

    On a few videos, the F1 peak has too much variance.
    """
    if not outcomes.is_true.any():
        return float(outcomes.scores.max(initial=0))
    # The detections up to a rank are confident from the next score up to that rank's own.
    lower_scores = np.append(outcomes.scores[1:], 0)
    f1_scores = outcomes.compute_f1_scores()
    is_good = f1_scores >= _MIN_RELATIVE_F1 * f1_scores.max()
    widths = (outcomes.scores - lower_scores)[is_good] + 1e-12
    return float(np.average((outcomes.scores + lower_scores)[is_good] / 2, weights=widths))


def select_class_thresholds(outcomes: Outcomes, class_names: tuple[str, ...]) -> tuple[float, ...]:
    """Move each class's threshold from the pooled one as far as its own detections justify."""
    candidate_logits = _to_logits(np.array(select_threshold(outcomes))) + _LOGIT_OFFSETS
    # A detection raises the F1 if its probability of being true is above half that F1.
    gains = outcomes.is_true - outcomes.compute_f1_scores().max(initial=0) / 2
    logits = _to_logits(outcomes.scores)
    thresholds = []
    for name in class_names:
        is_in_class = outcomes.labels == name
        margins = logits[is_in_class] - candidate_logits[:, None]
        total_gains = _to_probabilities(margins / _LOGIT_NOISE) @ gains[is_in_class]
        best_index = np.argmax(total_gains - _OFFSET_PENALTY * np.abs(_LOGIT_OFFSETS))
        thresholds.append(round(float(_to_probabilities(candidate_logits[best_index])), 6))
    return tuple(thresholds)


def _to_logits(scores: np.ndarray) -> np.ndarray:
    scores = scores.clip(*_SCORE_RANGE)
    return np.log(scores / (1 - scores))


def _to_probabilities(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2
