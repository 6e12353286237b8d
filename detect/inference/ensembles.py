"""Checking the checkpoints of an ensemble, and searching for their weights."""

import logging
from collections.abc import Sequence

from detect.checkpoint import Checkpoint
from detect.evaluation.scoring import compute_average_map
from detect.evaluation.settings import EvaluationSettings
from detect.inference.predictor import ChunkCache, Predictor
from detect.labels.records import Annotations, ClassScores
from extract.common.console import format_count, format_name_list
from extract.common.errors import CommandError
from extract.features.sources import FeatureSource, MemoizedSource

logger = logging.getLogger(__name__)

_MAX_SEARCH_VIDEOS = 150  # their predictions stay in memory during the search
_TRIAL_WEIGHTS = (0.5, 2, 0.25, 0)
# A trial weight that is a key here is tried only if the current weight is at most its value.
_MAX_CURRENT_WEIGHTS = {0.25: 0.5, 0: 0.25}


def require_same_labels(checkpoints: Sequence[Checkpoint]) -> None:
    first, *others = (checkpoint.metadata for checkpoint in checkpoints)
    expected_names = set(first.labels.spaces.get("action", ()))
    for metadata in others:
        actual_names = set(metadata.labels.spaces.get("action", ()))
        if actual_names == expected_names and metadata.class_counts == first.class_counts:
            continue
        if actual_names and expected_names and actual_names != expected_names:
            detail = f"only some have {format_name_list(sorted(actual_names ^ expected_names), 3)}"
        else:
            detail = f"their class counts are {first.class_counts} and {metadata.class_counts}"
        raise CommandError(f"These detectors do not have the same classes: {detail}.")


def select_ensemble_weights(
    predictor: Predictor,
    sources: Sequence[FeatureSource],
    truth: Annotations,
    settings: EvaluationSettings,
    class_scores: ClassScores | None = None,
) -> list[float]:
    """Maximize the action mAP on `truth` by one pass of coordinate ascent from equal weights."""
    truth = truth.subsample_videos(_MAX_SEARCH_VIDEOS)
    sources = [MemoizedSource(source) for source in sources]
    chunk_cache: ChunkCache = {}

    def compute_map(weights: list[float]) -> float:
        weighted_predictor = Predictor(
            predictor.checkpoints, predictor.device, weights=weights, chunk_cache=chunk_cache
        )
        detections = weighted_predictor.detect_actions(
            *sources, video_ids=truth.subsets, class_scores=class_scores
        )
        return compute_average_map(detections.segments, truth, settings)

    best_weights = [1.0] * len(predictor.checkpoints)
    equal_weights_map = compute_map(best_weights)
    best_map = equal_weights_map
    for index in range(len(best_weights)):
        for weight in _TRIAL_WEIGHTS:
            max_current_weight = _MAX_CURRENT_WEIGHTS.get(weight, max(_TRIAL_WEIGHTS))
            trial_weights = best_weights.copy()
            trial_weights[index] = weight
            if best_weights[index] > max_current_weight or not any(trial_weights):
                continue
            trial_map = compute_map(trial_weights)
            if trial_map > best_map:
                best_map = trial_map
                best_weights = trial_weights
    logger.info(
        "On %s, --ensemble-weights %s gives %.1f action mAP, and equal weights give %.1f.",
        format_count(len(truth.subsets), "video"),
        ",".join(f"{weight:g}" for weight in best_weights),
        100 * best_map,
        100 * equal_weights_map,
    )
    return best_weights
