"""Splitting the labelled videos into a training set and a held-out set."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from detect.labels.name_matching import VideoPaths, match_videos
from detect.labels.records import Annotations
from detect.labels.subsets import (
    ALL_SUBSETS,
    STANDARD_NAMES,
    TRAINING_NAMES,
    describe_subsets,
    get_held_out_subsets,
    select_subsets,
)
from detect.labels.validation import check_names, remove_model_labels, summarize_annotations
from extract.common.console import format_count, format_name_list
from extract.common.errors import CommandError
from extract.features.training_videos import is_fingerprint

logger = logging.getLogger(__name__)

_HELD_OUT_FRACTION = 0.2


@dataclass(frozen=True)
class Split:
    training: Annotations
    held_out: Annotations  # may be empty

    def select_videos(self, videos: Iterable[str]) -> Split:
        """Remove all other videos from both sets."""
        video_ids = set(videos)
        return Split(
            training=self.training.exclude_videos(self.training.subsets.keys() - video_ids),
            held_out=self.held_out.exclude_videos(self.held_out.subsets.keys() - video_ids),
        )

    def remove_copies(self, fingerprints: Mapping[str, str]) -> Split:
        """Remove each training video that has the fingerprint of a held-out video."""
        held_out_ids = {
            fingerprints[video_id]: video_id
            for video_id in self.held_out.subsets
            if is_fingerprint(fingerprints.get(video_id, ""))
        }
        originals_by_copy = {
            video_id: held_out_ids[fingerprints[video_id]]
            for video_id in self.training.subsets
            if fingerprints.get(video_id) in held_out_ids
        }
        if not originals_by_copy:
            return self
        description = format_name_list(
            f"{copy} (a copy of {original})" for copy, original in originals_by_copy.items()
        )
        training = self.training.exclude_videos(originals_by_copy)
        if training.segments.empty:
            raise CommandError(
                f"Every video to train on is also held out under another name: {description}."
            )
        logger.warning("Not training on copies of held-out videos: %s.", description)
        return Split(training, self.held_out)

    def warn_of_untrained_classes(self) -> None:
        training_classes = set(self.training.segments["label"].unique())
        held_out_classes = set(self.held_out.segments["label"].unique())
        if untrained_classes := sorted(held_out_classes - training_classes):
            logger.warning(
                "These classes occur only in held-out videos, so they are not learned and lower "
                "the score: %s.",
                format_name_list(untrained_classes),
            )


def split_videos(
    annotations: Annotations,
    ids: Sequence[str],
    subset: Sequence[str] = (),
    test_subset: Sequence[str] = (),
    *,
    skip_missing: bool = False,
    accept_model_labels: bool = False,
    paths: VideoPaths | None = None,
) -> Split:
    """Split the labelled videos among `ids`. Unlabelled videos are in neither set."""
    annotations = match_videos(annotations, ids, paths)
    if not accept_model_labels:
        annotations = remove_model_labels(
            annotations,
            advice="Correct them or, if you have checked them, train on them with "
            "--accept-model-labels.",
        )
    logger.info("%s", summarize_annotations(annotations))
    check_names(annotations, ids, skip_missing=skip_missing)
    model_ids = annotations.model_labelled
    unassigned_model_ids = sorted(
        video_id for video_id in model_ids if not annotations.subsets[video_id]
    )
    assignable = annotations.exclude_videos(unassigned_model_ids)
    if subset or test_subset or any(annotations.subsets.values()):
        split = _split_by_subset(assignable, subset, test_subset)
    else:
        available_ids = [video_id for video_id in ids if video_id in assignable.subsets]
        split = _split_by_hash(
            assignable.select_videos(available_ids), has_model_labels=bool(model_ids)
        )
    if model_ids:
        logger.info("Not scoring %s with model labels.", format_count(len(model_ids), "video"))
        split = Split(
            training=annotations.select_videos([*split.training.subsets, *unassigned_model_ids]),
            held_out=split.held_out.exclude_videos(model_ids),
        )
    _check_missing_videos(split.training, ids, purpose="train on")
    _check_missing_videos(split.held_out, ids, purpose="score")
    if unlabelled_ids := [video_id for video_id in ids if video_id not in annotations.subsets]:
        logger.info(
            "Not training on %s without labels: %s.",
            format_count(len(unlabelled_ids), "video"),
            format_name_list(unlabelled_ids, 3),
        )
    return split.select_videos(ids)


def _sample_held_out_videos(annotations: Annotations) -> list[str]:
    """Select up to a fifth of the videos with actions, such that the rest contain every class."""
    classes_by_video = annotations.segments.groupby("video")["label"].agg(set).to_dict()
    remaining_video_counts: Counter[str] = Counter()
    for classes in classes_by_video.values():
        remaining_video_counts.update(classes)
    max_count = max(round(_HELD_OUT_FRACTION * len(classes_by_video)), 1)
    held_out_ids: list[str] = []
    for video_id in sort_by_hash(classes_by_video):
        if len(held_out_ids) == max_count:
            break
        classes = classes_by_video[video_id]
        if all(remaining_video_counts[label] > 1 for label in classes):
            held_out_ids.append(video_id)
            remaining_video_counts.subtract(classes)
    return sorted(held_out_ids)


def sort_by_hash(names: Iterable[str]) -> list[str]:
    """Return a pseudorandom order in which adding a name does not reorder the others."""
    return sorted(names, key=lambda name: hashlib.sha256(name.encode(errors="replace")).digest())


def has_standard_subsets(annotations: Annotations) -> bool:
    return not STANDARD_NAMES.isdisjoint(annotations.subsets.values())


def _split_by_subset(
    annotations: Annotations, subset: Sequence[str], test_subset: Sequence[str]
) -> Split:
    requested_names = subset or TRAINING_NAMES.intersection(annotations.subsets.values())
    if not requested_names:
        raise CommandError(
            "Select the videos to train on with --subset, and those to score with --test-subset. "
            + describe_subsets(annotations)
        )
    training = select_subsets(annotations, requested_names)
    training_names = set(training.subsets.values())
    held_out_names = test_subset or get_held_out_subsets(annotations, training_names=training_names)
    held_out = select_subsets(annotations, held_out_names)
    if overlapping_names := training_names.intersection(held_out.subsets.values()):
        raise CommandError(
            f"The subset {format_name_list(sorted(overlapping_names)) or ALL_SUBSETS} cannot be "
            "both trained on and scored. Change --subset or --test-subset."
        )
    unused = annotations.exclude_videos([*training.subsets, *held_out.subsets])
    if not (subset or held_out.subsets or unused.segments.empty):
        raise CommandError(
            f"Select the videos to score with --test-subset. {describe_subsets(annotations)}"
        )
    if annotations.is_typed and not subset:
        _reject_subset_typos(unused.subsets)
    if unused_ids := sorted(unused.segments["video"].unique()):
        logger.info(
            "Neither training on nor scoring %s: %s.",
            format_count(len(unused_ids), "video"),
            format_name_list(unused_ids, 3),
        )
    return Split(training, held_out)


def _reject_subset_typos(subsets_by_video: Mapping[str, str]) -> None:
    """Raise CommandError for a subset name that is blank, or resembles a standard name."""
    for video_id, name in sorted(subsets_by_video.items()):
        if name in STANDARD_NAMES:
            continue
        if not name or get_close_matches(name, STANDARD_NAMES, n=1, cutoff=0.75):
            raise CommandError(
                f"The subset of {video_id} is {name!r}, so it would be neither trained on nor "
                "scored. Correct the labels, or select subsets with --subset."
            )


def _split_by_hash(annotations: Annotations, *, has_model_labels: bool) -> Split:
    action_video_ids = annotations.segments["video"].unique()
    if len(action_video_ids) < 2:
        if has_model_labels:  # the caller adds those videos to the training set
            return Split(annotations, annotations.select_videos(()))
        raise CommandError(
            "One video with actions cannot be both trained on and scored. "
            "Label another, or train without a score: --subset all."
        )
    held_out_ids = _sample_held_out_videos(annotations) or sort_by_hash(action_video_ids)[:1]
    logger.info(
        "The labels name no subsets, so these are held out: %s.", format_name_list(held_out_ids)
    )
    training_ids = sorted(annotations.subsets.keys() - held_out_ids)
    return Split(annotations.select_videos(training_ids), annotations.select_videos(held_out_ids))


def _check_missing_videos(annotations: Annotations, ids: Sequence[str], *, purpose: str) -> None:
    """Warn of labelled videos that are not in `ids`. Raise CommandError if no action remains."""
    available_ids = set(ids)
    missing_ids = [video_id for video_id in annotations.subsets if video_id not in available_ids]
    missing_text = format_name_list(missing_ids, 3)
    if annotations.subsets and annotations.segments["video"].isin(missing_ids).all():
        reason = f"{missing_text} not found" if missing_ids else "none has an action"
        raise CommandError(f"There are no labelled videos to {purpose}: {reason}.")
    if missing_ids:
        logger.warning(
            "Cannot %s %s in the labels: %s not found.",
            purpose,
            format_count(len(missing_ids), "video"),
            missing_text,
        )
