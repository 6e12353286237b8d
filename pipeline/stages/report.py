"""Writing a report for existing detections."""

import logging
from pathlib import Path

from detect.evaluation.scoring import score_detections
from detect.evaluation.selection import find_trained_videos, select_ground_truth
from detect.labels.name_matching import match_videos
from detect.labels.records import Annotations
from extract.common.outputs import require_replaceable
from pipeline.options.arguments import AnnotationsArgument, DetectionsArgument, Names, Paths
from pipeline.options.recipe import Recipe
from pipeline.stages.label_inputs import load_annotations, load_detections
from pipeline.stages.result_files import make_shareable
from pipeline.stages.source_videos import find_detection_videos, read_run_video_paths
from pipeline.web.page import PAGE_HEADER, ReportData, write_page

logger = logging.getLogger(__name__)


def write_report(
    source: DetectionsArgument,
    output_path: Path,
    *,
    recipe: Recipe,
    videos: Paths | None,
    annotations: AnnotationsArgument | None,
    subset: Names,
    checkpoint_path: Path | None,
    source_fps: float | None,
) -> None:
    require_replaceable(output_path, PAGE_HEADER)
    detections = load_detections(source)
    videos_by_id = find_detection_videos(detections, videos, source, source_fps)
    labels: Annotations | None = None
    ground_truth = None
    if annotations is not None:
        video_paths = read_run_video_paths(detections, source)
        video_paths |= {video_id: video.path for video_id, video in videos_by_id.items()}
        labels = load_annotations(annotations, ids=detections.videos, paths=video_paths)
        labels = match_videos(labels, [*detections.videos, *detections.failures], video_paths)
        if find_trained_videos(detections, labels).issuperset(labels.subsets) and not subset:
            logger.warning("There is no score, as the detector was trained on all of these labels.")
        else:
            subset_names = recipe.resolve_test_subsets(subset)
            ground_truth = select_ground_truth(labels, detections, subset_names, paths=video_paths)
        labels = labels.exclude_videos(labels.model_labelled)
    scores = {}
    if ground_truth:
        scores = score_detections(detections, ground_truth, recipe.evaluation)
    losses: tuple[tuple[float, ...], ...] = ()
    if checkpoint_path is not None:
        from detect.checkpoint import read_checkpoint_metadata  # imports torch

        losses = read_checkpoint_metadata(checkpoint_path).losses
    report_data = ReportData(
        detections=make_shareable(detections),
        videos=videos_by_id,
        labels=labels,
        scored=ground_truth,
        scores=scores,
        evaluation=recipe.evaluation,
        losses=losses,
    )
    write_page(report_data, output_path)
