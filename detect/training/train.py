"""From features and labels to a saved checkpoint."""

import logging
from dataclasses import replace
from pathlib import Path

import torch

from detect.checkpoint import (
    FILE_NAME,
    Checkpoint,
    CheckpointMetadata,
    load_checkpoint,
    read_checkpoint_metadata,
    save_checkpoint,
)
from detect.evaluation.marks import clip_actions
from detect.inference.resampling import resize_source
from detect.inference.transitions import count_transitions
from detect.labels.coverage import ALL_CLASSES
from detect.labels.records import Annotations
from detect.settings import DetectorSettings
from detect.training.calibration import assign_calibration_videos, calibrate_checkpoint
from detect.training.custom import check_detector_settings, read_custom_sources
from detect.training.data import TrainingSet
from detect.training.defaults import resolve_settings, resolve_time_scales
from detect.training.members import train_members
from extract.common.errors import CommandError, InputError
from extract.common.files import back_up_files, require_writable
from extract.features.recipe import hash_json
from extract.features.sources import FeatureSource, MemoizedSource
from extract.features.training_videos import TrainingVideo

logger = logging.getLogger(__name__)

# These can differ between checkpoints with equal training digests.
_UPDATABLE_FIELDS = {"format_version", "settings", "recipes", "trained_on"}


def train_detector(
    videos: FeatureSource,
    annotations: Annotations,
    settings: DetectorSettings,
    output_directory: Path,
    device: torch.device,
) -> Checkpoint:
    """Train on every video of `annotations`, and save the checkpoint in `output_directory`.

    A checkpoint or an interrupted run there is reused if it has the same training digest.
    """
    check_detector_settings(settings)
    require_writable(output_directory)
    source = MemoizedSource(videos)
    data = _load_training_set(source, annotations, settings)
    settings = resolve_settings(settings, data)
    excluded_ids = assign_calibration_videos(annotations, settings.model.members or 1)
    metadata = _build_metadata(source, annotations, data, settings, excluded_ids)
    path = output_directory / FILE_NAME
    state_paths = [
        output_directory / f"resume-{metadata.training_digest}-{index}.pt"
        for index in range(metadata.member_count)
    ]
    previous = _load_matching_checkpoint(path, metadata.training_digest)
    if previous is None:
        checkpoint = train_members(
            metadata, data, excluded_ids=excluded_ids, state_paths=state_paths, device=device
        )
    else:
        logger.info("Reusing %s, which was trained on the same data and settings.", path)
        checkpoint = _update_metadata(previous, metadata)
        if checkpoint is previous:
            return previous
    checkpoint = calibrate_checkpoint(checkpoint, source, annotations, excluded_ids, device)
    if previous is None:
        back_up_files(path)
    save_checkpoint(checkpoint, path)
    for state_path in state_paths:
        state_path.unlink(missing_ok=True)
    return checkpoint


def _load_training_set(
    source: FeatureSource, annotations: Annotations, settings: DetectorSettings
) -> TrainingSet:
    if clip_actions(annotations).empty:
        raise CommandError("None of the videos to train on has both usable features and an action.")
    has_class_marks = (annotations.marks["label"] != ALL_CLASSES).any()
    if has_class_marks and (settings.model.one_class or annotations.pair_labels):
        raise CommandError(
            "A [labelled] mark cannot name classes if the labels have verbs and nouns, or if the "
            "classes come from --class-scores."
        )
    if settings.model.one_class:
        segments = annotations.segments.assign(label="")
        annotations = replace(annotations, segments=segments, pair_labels=None)
    try:
        source = resize_source(source, settings.model.resize_rows)
        return TrainingSet(source, annotations, resolve_time_scales(settings, source, annotations))
    except InputError as error:
        raise CommandError(f"{error}. Extract again to repair it.") from None


def _build_metadata(
    source: FeatureSource,
    annotations: Annotations,
    data: TrainingSet,
    settings: DetectorSettings,
    excluded_ids: list[list[str]],
) -> CheckpointMetadata:
    digest_inputs = [
        data.digest,
        [recipe.digest for recipe in source.recipes],
        annotations.labels.spaces,
        settings.dump_for_hash(exclude={"inference"}),
        *read_custom_sources(settings),
        *filter(None, excluded_ids),
    ]
    training_videos = tuple(
        TrainingVideo.from_name(video_id, source.get_metadata(video_id).fingerprint)
        for video_id in sorted(annotations.subsets)
    )
    return CheckpointMetadata(
        settings=settings,
        labels=annotations.labels,
        label_ids=annotations.label_ids,
        dimension=len(data.feature_mean),
        recipes=source.recipes,
        trained_on=training_videos,
        training_digest=hash_json(digest_inputs)[:12],
        point_classes=tuple(sorted(annotations.point_classes)),
        successions=count_transitions(data.examples),
    )


def _load_matching_checkpoint(path: Path, training_digest: str) -> Checkpoint | None:
    try:
        if read_checkpoint_metadata(path).training_digest != training_digest:
            return None
        return load_checkpoint(path)
    except CommandError:  # missing or damaged
        return None


def _update_metadata(previous: Checkpoint, metadata: CheckpointMetadata) -> Checkpoint:
    """Return the members of `previous` with `metadata`, or `previous` itself if it is current."""
    # A cache records the weights path at extraction time, and the project may have moved since.
    recipes = tuple(
        recipe if Path(recipe.weights).exists() else previous_recipe
        for recipe, previous_recipe in zip(metadata.recipes, previous.metadata.recipes, strict=True)
    )
    metadata = metadata.model_copy(update={"recipes": recipes, "losses": previous.metadata.losses})
    previous_values = previous.metadata.model_dump(include=_UPDATABLE_FIELDS)
    if metadata.model_dump(include=_UPDATABLE_FIELDS) == previous_values:
        return previous
    return Checkpoint(previous.members, metadata)
