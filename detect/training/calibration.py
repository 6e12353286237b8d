"""Calibrating a checkpoint on the videos that its members were trained without."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd
import torch

from detect.checkpoint import Checkpoint
from detect.evaluation.marks import clip_actions
from detect.inference.predictor import Predictor
from detect.labels.exclusivity import learn_exclusivity
from detect.labels.records import Annotations
from detect.labels.splits import sort_by_hash
from detect.training.thresholds import (
    Outcomes,
    match_outcomes,
    select_class_thresholds,
    select_threshold,
)
from extract.features.sources import FeatureSource, read_durations

_MAX_CALIBRATION_VIDEOS = 50
_MAX_EXCLUDED_FRACTION = 0.125  # of the videos, for one member
_MAX_EXCLUDED_CLASS_FRACTION = 0.6  # of a class's actions, for one member


def assign_calibration_videos(annotations: Annotations, member_count: int) -> list[list[str]]:
    """Return the videos that each member omits. No two members omit the same video."""
    excluded_ids: list[list[str]] = [[] for _ in range(member_count)]
    if member_count == 1:
        return excluded_ids
    actions = clip_actions(annotations)
    class_counts = Counter(actions["label"])
    counts_by_video = {
        video_id: Counter(labels) for video_id, labels in actions.groupby("video")["label"]
    }
    max_count = max(round(_MAX_EXCLUDED_FRACTION * len(annotations.subsets)), 1)
    excluded_counts = [Counter[str]() for _ in range(member_count)]
    for video_id in sort_by_hash(annotations.subsets)[:_MAX_CALIBRATION_VIDEOS]:
        video_counts = counts_by_video.get(video_id, Counter())
        for index in sorted(range(member_count), key=lambda index: len(excluded_ids[index])):
            counts = excluded_counts[index] + video_counts
            keeps_classes = all(
                count <= _MAX_EXCLUDED_CLASS_FRACTION * class_counts[label]
                for label, count in counts.items()
            )
            if keeps_classes and len(excluded_ids[index]) < max_count:
                excluded_ids[index].append(video_id)
                excluded_counts[index] = counts
                break
    if not any(excluded_counts):  # videos without actions cannot calibrate by themselves
        return [[] for _ in range(member_count)]
    return excluded_ids


def calibrate_checkpoint(
    checkpoint: Checkpoint,
    source: FeatureSource,
    annotations: Annotations,
    excluded_ids: Sequence[Sequence[str]],
    device: torch.device,
) -> Checkpoint:
    """If the omitted videos give no detection, the first member's training videos are used."""
    outcomes = None
    if any(excluded_ids):
        outcomes = _compute_outcomes(checkpoint, source, annotations, excluded_ids, device)
    if outcomes is None or not len(outcomes.scores):
        action_ids = sorted(clip_actions(annotations)["video"].unique())
        sample = annotations.select_videos(action_ids).subsample_videos(_MAX_CALIBRATION_VIDEOS)
        outcomes = _compute_outcomes(
            checkpoint, source, annotations, [list(sample.subsets)], device
        )
    metadata = checkpoint.metadata
    values: dict[str, object] = {"threshold": select_threshold(outcomes)}
    # The verb and noun tasks rank all pairs together, so their scores must stay comparable.
    if "action" in metadata.labels.spaces and not metadata.settings.model.one_class:
        durations_seconds = read_durations(source, annotations.subsets)
        class_names = metadata.labels.spaces["action"]
        values["class_thresholds"] = select_class_thresholds(outcomes, class_names)
        values["exclusivity"] = learn_exclusivity(annotations, durations_seconds)
    return Checkpoint(checkpoint.members, metadata.model_copy(update=values))


def _compute_outcomes(
    checkpoint: Checkpoint,
    source: FeatureSource,
    annotations: Annotations,
    ids_by_member: Sequence[Sequence[str]],
    device: torch.device,
) -> Outcomes:
    metadata = checkpoint.metadata
    truth = annotations.select_videos(video_id for ids in ids_by_member for video_id in ids)
    tables = [
        _detect_actions(Checkpoint((member,), metadata), source, truth.select_videos(ids), device)
        for member, ids in zip(checkpoint.members, ids_by_member, strict=False)
        if ids
    ]
    return match_outcomes(pd.concat(tables, ignore_index=True), truth)


def _detect_actions(
    checkpoint: Checkpoint, source: FeatureSource, truth: Annotations, device: torch.device
) -> pd.DataFrame:
    class_scores = None
    if checkpoint.metadata.settings.model.one_class:
        labels_by_video = truth.segments.groupby("video")["label"].unique()
        class_scores = {
            video_id: dict.fromkeys(labels, 1.0) for video_id, labels in labels_by_video.items()
        }
    video_ids = truth.subsets if class_scores is None else class_scores
    predictor = Predictor([checkpoint], device)
    return predictor.detect_actions(source, video_ids=video_ids, class_scores=class_scores).segments
