"""The part of a plan that follows extraction: training, detection and the result files."""

import shlex
from dataclasses import replace

import pandas as pd

from detect.checkpoint import FILE_NAME
from detect.evaluation.scoring import score_held_out, select_scorable_labels
from detect.formats import get_detections_writer, plain_csv
from detect.inference.predictor import Predictor
from detect.labels.records import Detections
from extract.common.console import format_count, format_name_list
from extract.common.errors import CommandError
from extract.features.cache import FeatureSet
from extract.features.result import ExtractionResult
from extract.features.sources import MemoizedSource
from extract.features.training_videos import TrainingVideo
from extract.jobs.source_videos import find_changed_videos
from extract.runtime.devices import resolve_device
from extract.video.discovery import Video
from pipeline.stages.detection import DetectionPlan
from pipeline.stages.plan import Plan
from pipeline.stages.result_files import get_path_suffixes, make_shareable, preserve_scored_results
from pipeline.stages.results import RunResult
from pipeline.stages.training import TrainingPlan, check_features, cross_validate, train_on_split
from pipeline.web.page import ReportData, write_page


def execute_detection(plan: Plan, extraction: ExtractionResult) -> RunResult:
    if extraction.pending:
        advice = "When they are done, run this command again for the rest."
        return RunResult(plan.output_directory, extraction, Detections.from_tables({}, 0), advice)
    if plan.training:
        result = _train_and_detect(plan, plan.training, extraction)
    elif plan.detection:
        result = _detect_with_checkpoints(plan, plan.detection, extraction)
    else:
        assert plan.classifier
        detections = plan.classifier.detect_actions(extraction.features)
        result = RunResult(
            plan.output_directory, extraction, detections, plan.classifier.explanation
        )
    if plan.notice:
        result = replace(
            result,
            explanation=f"{plan.notice} {result.explanation}",
            shared_explanation=f"{plan.notice} {result.shared_explanation}",
        )
    if not (plan.video_ids and plan.output_paths):
        return result
    videos = {video.id: video for video in plan.video_ids.videos}
    video_paths = {video.id: video.path for video in videos.values()}
    path_suffixes = get_path_suffixes(result.detections.videos, video_paths)
    detections = replace(result.detections, failures=result.failures, path_suffixes=path_suffixes)
    result = replace(result, detections=detections)
    if detections.videos:  # an empty result must not replace a previous one
        _write_results(plan, result, videos)
    return result


def _train_and_detect(
    plan: Plan, training: TrainingPlan, extraction: ExtractionResult
) -> RunResult:
    """Without result files, detect only in the held-out videos."""
    if plan.features:
        _require_unchanged_videos(plan.features, training)
    source = plan.features or extraction.features
    device = resolve_device(plan.target.local_device)
    # Only for training: a file may change meanwhile, so detection verifies it again.
    training_source = MemoizedSource(source)
    training = check_features(training, training_source)
    checkpoint = train_on_split(
        training, training.split, training_source, plan.output_directory, device
    )
    detections = Predictor([checkpoint], device).detect_actions(
        source,
        video_ids=source.ids if plan.output_paths else training.split.held_out.subsets,
        class_scores=training.class_scores,
    )
    held_out = select_scorable_labels(training.split.held_out, detections)
    video_count = format_count(len(training.split.training.subsets), "video")
    summary = f"The detector was trained on {video_count}."
    checkpoint_path = shlex.quote(str(plan.output_directory / FILE_NAME))
    usage = f"pipeline run --videos PATH --checkpoint {checkpoint_path} --out DIR"
    return RunResult(
        out=plan.output_directory,
        extraction=extraction,
        detections=replace(
            detections, human_labels=training.human_labels, scored_videos=tuple(held_out.subsets)
        ),
        explanation=f"{summary} To use it on others: {usage}",
        split=replace(training.split, held_out=held_out),
        scores=score_held_out(detections, held_out, training.evaluation),
        cross_validation=cross_validate(training, source, plan.output_directory, device),
        losses=checkpoint.metadata.losses,
        shared_explanation=summary,
    )


def _require_unchanged_videos(features: FeatureSet, training: TrainingPlan) -> None:
    error_messages = find_changed_videos(features.select_videos(training.video_ids))
    if error_messages:
        first_message = next(iter(error_messages.values()))
        raise CommandError(
            f"Cannot train with {format_name_list(error_messages, 3)}: {first_message}."
        )


def _detect_with_checkpoints(
    plan: Plan, detection: DetectionPlan, extraction: ExtractionResult
) -> RunResult:
    caches_by_digest = {cache.recipe.digest: cache for cache in extraction.caches}
    sources = []
    training_videos: set[TrainingVideo] = set()
    for checkpoint in detection.checkpoints:
        caches = tuple(caches_by_digest[recipe.digest] for recipe in checkpoint.metadata.recipes)
        sources.append(FeatureSet(caches, extraction.features.ids))
        training_videos.update(checkpoint.metadata.trained_on)
    predictor = Predictor(detection.checkpoints, resolve_device(plan.target.local_device))
    video_count = format_count(len(training_videos), "video")
    names = " with ".join(map(str, detection.checkpoint_paths))
    return RunResult(
        out=plan.output_directory,
        extraction=extraction,
        detections=predictor.detect_actions(*sources, class_scores=detection.class_scores),
        explanation=f"The detector is {names}, trained on {video_count}.",
        shared_explanation=f"A detector that was trained on {video_count} found these actions.",
    )


def _write_results(plan: Plan, result: RunResult, videos: dict[str, Video]) -> None:
    ranking_path, confident_path, summary_path, report_path = plan.output_paths
    preserve_scored_results(plan.output_paths, result.detections)
    detections = make_shareable(result.detections)
    for path in (ranking_path, confident_path):
        get_detections_writer(path)(detections, path)
    plain_csv.write_summary(detections, summary_path)
    labels = None
    held_out = None
    if result.split:
        held_out = result.split.held_out
        training = result.split.training
        labels = replace(
            training.add_marks(held_out.marks),
            segments=pd.concat([training.segments, held_out.segments]),
            subsets=training.subsets | held_out.subsets,
        )
    report_data = ReportData(
        detections=detections,
        videos={
            video_id: videos[video_id] for video_id in videos if video_id in detections.durations
        },
        explanation=result.shared_explanation or result.explanation,
        labels=labels,
        scored=held_out,
        scores=result.scores,
        evaluation=plan.recipe.evaluation,
        losses=result.losses,
        cross_validation=result.cross_validation,
    )
    write_page(report_data, report_path)
