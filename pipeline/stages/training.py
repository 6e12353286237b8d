"""Planning a detector's training from the labels, and training and cross-validating it."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from detect.checkpoint import Checkpoint
from detect.evaluation.pooling import pool_detections
from detect.evaluation.scoring import score_held_out
from detect.evaluation.settings import EvaluationSettings
from detect.formats import activitynet
from detect.formats.class_scores import read_class_scores
from detect.inference.predictor import Predictor
from detect.labels.name_matching import VideoPaths, match_names, rename_videos
from detect.labels.records import Annotations, ClassScores
from detect.labels.splits import ALL_SUBSETS, Split, has_standard_subsets, split_videos
from detect.labels.validation import check_stated_durations, check_times, warn_of_labels_in_gaps
from detect.settings import DetectorSettings
from detect.training.custom import check_detector_settings
from detect.training.folds import make_folds
from detect.training.train import train_detector
from detect.training.unlabelled import add_inferred_marks
from extract.common.console import format_name_list
from extract.common.errors import CommandError, InputError
from extract.features.finetune_metadata import read_finetune_metadata
from extract.features.sources import FeatureSource
from extract.features.training_videos import TrainingVideo, TrainingVideoIndex
from extract.jobs.probing import ProbeResult
from extract.settings import ExtractSettings
from pipeline.options.arguments import AnnotationsArgument, Names
from pipeline.options.recipe import Recipe
from pipeline.stages.label_inputs import load_annotations
from pipeline.stages.results import CrossValidation

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    annotations: AnnotationsArgument
    subset: Names = None
    test_subset: Names = None
    cross_validate: str | int | None = None
    skip_missing: bool = False
    accept_model_labels: bool = False
    labels_complete: bool = False
    allow_coarse_features: bool = False


@dataclass(frozen=True)
class TrainingPlan:
    split: Split
    folds: dict[str, Split]
    settings: DetectorSettings
    evaluation: EvaluationSettings
    class_scores: ClassScores | None
    human_labels: Annotations  # of all the videos, in any subset

    @property
    def video_ids(self) -> list[str]:
        return [*self.split.training.subsets, *self.split.held_out.subsets]


def plan_training(
    request: TrainingRequest,
    recipe: Recipe,
    video_ids: Sequence[str],
    video_paths: VideoPaths,
    class_scores_path: Path | None,
) -> TrainingPlan:
    """Check everything that does not depend on features."""
    settings = DetectorSettings(
        model=recipe.model, training=recipe.training, inference=recipe.inference
    )
    check_detector_settings(settings)
    labels = load_annotations(request.annotations, ids=video_ids, paths=video_paths)
    labels = replace(labels, is_complete=request.labels_complete)
    training_subsets = recipe.resolve_training_subsets(request.subset)
    test_subsets = recipe.resolve_test_subsets(request.test_subset)
    has_explicit_split = training_subsets or test_subsets or has_standard_subsets(labels)
    if request.cross_validate is not None and not has_explicit_split:
        training_subsets = [ALL_SUBSETS]
    split = split_videos(
        labels,
        video_ids,
        training_subsets,
        test_subsets,
        skip_missing=request.skip_missing,
        accept_model_labels=request.accept_model_labels,
        paths=video_paths,
    )
    if settings.training.action_loss and not labels.pair_labels:
        raise CommandError("--action-loss needs labels with verbs and nouns.")
    folds = {}
    if request.cross_validate is not None:
        folds = make_folds(split.training, str(request.cross_validate))
    class_scores = None
    if class_scores_path is not None:
        class_scores = read_class_scores(class_scores_path, split.training.labels, labels.label_ids)
        scored_ids = [*split.held_out.subsets, *(split.training.subsets if folds else ())]
        covered_ids = set(match_names(class_scores, video_ids).values())
        if missing_ids := [video_id for video_id in scored_ids if video_id not in covered_ids]:
            raise CommandError(
                f"{class_scores_path} has no scores for {format_name_list(missing_ids, 3)}."
            )
        settings = settings.apply_overrides(model=settings.model.apply_overrides(one_class=True))
    elif settings.model.one_class:
        raise CommandError("A one_class detector takes its classes from --class-scores FILE.")
    matched_labels = rename_videos(labels, match_names(labels.subsets, video_ids, video_paths))
    unmatched_names = matched_labels.subsets.keys() - set(video_ids)
    human_labels = matched_labels.exclude_videos(matched_labels.model_labelled | unmatched_names)
    return TrainingPlan(split, folds, settings, recipe.evaluation, class_scores, human_labels)


def check_probed_videos(
    plan: TrainingPlan,
    probes: Mapping[str, ProbeResult | InputError],
    backbone_settings: Sequence[ExtractSettings],
) -> None:
    """Do before extraction those checks of `check_features` that the videos' headers allow."""
    training_videos: list[TrainingVideo] = []
    for settings in backbone_settings:
        if metadata := read_finetune_metadata(settings.weights):
            training_videos += metadata.trained_on
    training_index = TrainingVideoIndex(training_videos)
    durations_seconds = {}
    finetuned_ids = set()
    for video_id, probe in probes.items():
        if isinstance(probe, InputError):
            continue
        if probe.duration_seconds:
            durations_seconds[video_id] = probe.duration_seconds
        if training_index.has_video(video_id, probe.fingerprint):
            finetuned_ids.add(video_id)
    for labels in (plan.split.training, plan.split.held_out):
        check_times(labels, durations_seconds, warn=False)
    _require_held_out_folds(plan, finetuned_ids)


def check_features(plan: TrainingPlan, source: FeatureSource) -> TrainingPlan:
    """Check the labels against the features, and return the plan for the videos of `source`."""
    split = plan.split.select_videos(source.ids)
    durations_seconds = {}
    fingerprints = {}
    gaps = {}
    finetuned_ids = set()
    for video_id in [*split.training.subsets, *split.held_out.subsets]:
        with suppress(InputError):  # training or detection reports it
            metadata = source.get_metadata(video_id)
            durations_seconds[video_id] = metadata.duration_seconds
            fingerprints[video_id] = metadata.fingerprint
            gaps[video_id] = metadata.gaps
            if metadata.is_finetuned_on:
                finetuned_ids.add(video_id)
    _require_held_out_folds(plan, finetuned_ids)
    if any(recipe.is_imported for recipe in source.recipes):
        check_stated_durations(split.training, durations_seconds)
    check_times(split.held_out, durations_seconds)
    for labels in (split.training, split.held_out):
        warn_of_labels_in_gaps(labels, gaps)
    split = split.remove_copies(fingerprints)
    folds = {
        name: fold.select_videos(split.training.subsets).remove_copies(fingerprints)
        for name, fold in plan.folds.items()
    }
    return replace(plan, split=split, folds=folds)


def _require_held_out_folds(plan: TrainingPlan, finetuned_ids: Collection[str]) -> None:
    leaked_ids = [video_id for video_id in plan.split.training.subsets if video_id in finetuned_ids]
    if plan.folds and leaked_ids:
        raise CommandError(
            f"The backbone was fine-tuned on {format_name_list(leaked_ids, 3)}, so no fold of "
            "them is held out. To cross-validate, fine-tune within each fold."
        )


def train_on_split(
    plan: TrainingPlan,
    split: Split,
    source: FeatureSource,
    output_directory: Path,
    device: torch.device,
) -> Checkpoint:
    split.warn_of_untrained_classes()
    labels = add_inferred_marks(source, split.training, device)
    return train_detector(source, labels, plan.settings, output_directory, device)


def cross_validate(
    plan: TrainingPlan, source: FeatureSource, output_directory: Path, device: torch.device
) -> CrossValidation | None:
    if not plan.folds:
        return None
    scores_by_fold = {}
    fold_detections = []
    for fold_index, (name, fold) in enumerate(plan.folds.items(), start=1):
        logger.info("Fold %s of %s holds out %s.", fold_index, len(plan.folds), name)
        fold_directory = output_directory / "folds" / str(fold_index)
        checkpoint = train_on_split(plan, fold, source, fold_directory, device)
        detections = Predictor([checkpoint], device).detect_actions(
            source, video_ids=fold.held_out.subsets, class_scores=plan.class_scores
        )
        fold_detections.append(detections)
        if scores := score_held_out(detections, fold.held_out, plan.evaluation):
            scores_by_fold[name] = scores
    pooled_detections = pool_detections(fold_detections)
    activitynet.write_detections(pooled_detections, output_directory / "cross-validation.json")
    ground_truth = plan.split.training.select_videos(pooled_detections.videos)
    pooled_scores = score_held_out(pooled_detections, ground_truth, plan.evaluation)
    return CrossValidation(scores_by_fold, pooled_scores)
