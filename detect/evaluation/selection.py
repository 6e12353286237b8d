"""Selecting the labelled videos on which detections are scored."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from detect.labels.name_matching import VideoPaths, match_names, match_videos
from detect.labels.records import Annotations, Detections, has_pairs
from detect.labels.subsets import get_held_out_subsets, select_subsets
from detect.labels.validation import check_times, remove_model_labels
from extract.common.console import format_count, format_name_list
from extract.common.errors import CommandError
from extract.features.training_videos import hash_name_suffixes

logger = logging.getLogger(__name__)


class _Selection(NamedTuple):
    truth: Annotations
    subset_names: Sequence[str]  # empty if the videos were not selected by subset


def select_ground_truth(
    annotations: Annotations,
    detections: Detections,
    subset: Sequence[str] = (),
    *,
    excluded: Sequence[str] = (),
    paths: VideoPaths | None = None,
) -> Annotations:
    """Select `subset`, or else the held-out subset, or else all videos that were not trained on.

    `excluded` names videos to omit.
    """
    if not detections.is_full_ranking:
        raise CommandError(
            "These detections are only the confident ones, and mAP needs the full ranking. "
            "Score the detections.json that `run` or `detect` wrote."
        )
    annotations = match_videos(annotations, [*detections.videos, *detections.failures], paths)
    annotations = remove_model_labels(
        annotations, advice="Scoring needs labels that a person made or corrected."
    )
    if excluded:
        annotations = _remove_named_videos(annotations, excluded)
    trained_ids = find_trained_videos(detections, annotations)
    truth, subset_names = _select_videos(annotations, detections, trained_ids, subset)
    if subset:
        _warn_of_trained_videos(truth, trained_ids)
    else:
        truth = _remove_trained_videos(truth, trained_ids)
    if not (subset_names or trained_ids or detections.training_name_hashes):
        logger.warning(
            "The detections do not record their training videos, so the score may include them."
        )
    truth = _remove_unprocessed_videos(truth, detections)
    if truth.segments.empty:
        raise CommandError(f"The subset {format_name_list(subset_names)} has no labelled actions.")
    _check_video_coverage(truth, detections)
    subset_text = f" in {format_name_list(subset_names)}" if subset_names else ""
    logger.info("Scoring %s%s.", format_count(len(truth.subsets), "video"), subset_text)
    check_times(truth, detections.durations)
    _check_detected_classes(detections.segments, annotations)
    _warn_of_undetected_classes(detections.segments, truth)
    return truth


def find_trained_videos(detections: Detections, annotations: Annotations) -> set[str]:
    """A labelled video that was not processed has no fingerprint, so it is matched by name."""
    name_hashes = set(detections.training_name_hashes)
    trained_ids = set(detections.trained_on)
    for video_id in annotations.subsets.keys() - set(detections.videos):
        if name_hashes.intersection(hash_name_suffixes(video_id)):
            trained_ids.add(video_id)
    return trained_ids


def _remove_named_videos(annotations: Annotations, names: Sequence[str]) -> Annotations:
    excluded_ids = annotations.subsets.keys() & match_names(names, annotations.subsets).values()
    logger.info("Excluding %s.", format_count(len(excluded_ids), "video"))
    return annotations.exclude_videos(excluded_ids)


def _select_videos(
    annotations: Annotations, detections: Detections, trained_ids: set[str], subset: Sequence[str]
) -> _Selection:
    names = subset or _get_default_subsets(annotations, set(detections.videos) - trained_ids)
    truth = select_subsets(annotations, names) if names else annotations
    scored_ids = [
        video_id for video_id in detections.scored_videos if video_id in annotations.subsets
    ]
    if subset or not scored_ids or detections.human_labels is None:
        return _Selection(truth, names)
    # Of the videos that `run` had labels for, select exactly those that it scored.
    newly_labelled_ids = truth.exclude_videos(detections.human_labels.subsets).subsets
    return _Selection(annotations.select_videos([*scored_ids, *newly_labelled_ids]), ())


def _get_default_subsets(annotations: Annotations, untrained_ids: set[str]) -> list[str]:
    """Prefer the subsets that contain `untrained_ids`, because THUMOS14 trains on "validation"."""
    subsets = annotations.subsets
    untrained_names = {subsets[video_id] for video_id in untrained_ids & subsets.keys()}
    candidates = annotations.select_videos(
        video_id for video_id, name in subsets.items() if name in untrained_names
    )
    return sorted(get_held_out_subsets(candidates) or get_held_out_subsets(annotations))


def _warn_of_trained_videos(truth: Annotations, trained_ids: set[str]) -> None:
    if trained_count := len(trained_ids.intersection(truth.subsets)):
        logger.warning(
            "This is not a held-out score: the detector was trained on %s of these videos.",
            trained_count,
        )


def _remove_trained_videos(truth: Annotations, trained_ids: set[str]) -> Annotations:
    removed_ids = sorted(trained_ids.intersection(truth.subsets))
    if not removed_ids:
        return truth
    truth = truth.exclude_videos(removed_ids)
    if truth.segments.empty:
        raise CommandError(
            f"The detector was trained on these videos: {format_name_list(removed_ids, 3)}. "
            "To score them, use --subset all."
        )
    logger.info(
        "Excluding %s that the detector was trained on: %s.",
        format_count(len(removed_ids), "video"),
        format_name_list(removed_ids),
    )
    return truth


def _remove_unprocessed_videos(truth: Annotations, detections: Detections) -> Annotations:
    """Exclude the videos that `run` and `train` exclude, so that all commands report one score."""
    if detections.training_name_hashes:  # actionspan's results list every processed video
        processed_ids = {*detections.videos, *detections.durations}
        removed_ids = [video_id for video_id in truth.subsets if video_id not in processed_ids]
    else:
        removed_ids = [video_id for video_id in truth.subsets if video_id in detections.failures]
    if not removed_ids:
        return truth
    description = format_name_list(
        f"{video_id} ({detections.failures.get(video_id, 'not among the videos')})"
        for video_id in removed_ids
    )
    truth = truth.exclude_videos(removed_ids)
    if truth.segments.empty:
        raise CommandError(f"None of the videos to score was processed: {description}.")
    logger.warning(
        "The score excludes %s: %s.", format_count(len(removed_ids), "video"), description
    )
    return truth


def _check_video_coverage(truth: Annotations, detections: Detections) -> None:
    processed_ids = set(detections.videos)
    missing_ids = [video_id for video_id in truth.subsets if video_id not in processed_ids]
    if processed_ids and len(missing_ids) == len(truth.subsets):
        raise CommandError(
            f"None of the videos to score ({format_name_list(missing_ids, 3)}) is among those of "
            f"the detections ({format_name_list(detections.videos, 3)}). "
            "Select others with --subset."
        )
    if missing_ids:
        logger.warning(
            "Counting every action as missed in %s with no detections: %s.",
            format_count(len(missing_ids), "video"),
            format_name_list(missing_ids, 3),
        )


def _check_detected_classes(detections: pd.DataFrame, annotations: Annotations) -> None:
    if detections.empty or has_pairs(annotations.segments):
        return
    unlabelled_classes = _subtract_classes(detections, annotations.segments)
    if len(unlabelled_classes) == detections["label"].nunique():
        labelled_classes = sorted(annotations.segments["label"].unique())
        raise CommandError(
            f"The detections' classes ({format_name_list(unlabelled_classes, 3)}) are not those "
            f"of the labels ({format_name_list(labelled_classes, 3)})."
        )
    if unlabelled_classes:
        logger.warning(
            "These detected classes are not in the labels, so their detections count as false, "
            "and have no part in mAP: %s.",
            format_name_list(unlabelled_classes),
        )


def _warn_of_undetected_classes(detections: pd.DataFrame, truth: Annotations) -> None:
    if has_pairs(truth.segments):
        return
    if undetected_classes := _subtract_classes(truth.segments, detections):
        logger.warning(
            "These classes are never detected, and score 0: %s.",
            format_name_list(undetected_classes),
        )


def _subtract_classes(segments: pd.DataFrame, other_segments: pd.DataFrame) -> list[str]:
    """Return the sorted labels of `segments` that are not in `other_segments`, ignoring case."""
    other_labels = {label.casefold() for label in other_segments["label"].unique()}
    labels = segments["label"].unique()
    return sorted(label for label in labels if label.casefold() not in other_labels)
