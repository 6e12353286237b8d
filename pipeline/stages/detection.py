"""Loading checkpoints, and detecting with them in cached features."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from detect.checkpoint import Checkpoint, load_checkpoint
from detect.evaluation.selection import select_ground_truth
from detect.formats import get_detections_writer
from detect.formats.class_scores import read_class_scores
from detect.inference.ensembles import require_same_labels, select_ensemble_weights
from detect.inference.predictor import Predictor
from detect.labels.name_matching import VideoPaths
from detect.labels.records import Annotations, ClassScores, Detections
from detect.models import import_custom_neck
from extract.common.errors import CommandError, InputError
from extract.common.files import require_writable
from extract.features.sources import FeatureSource, MemoizedSource
from extract.runtime.devices import resolve_device
from pipeline.options.arguments import AnnotationsArgument, FeaturesArgument, Names, parse_names
from pipeline.options.recipe import Recipe
from pipeline.stages.feature_inputs import load_features, read_video_paths, report_changed_videos
from pipeline.stages.label_inputs import list_annotation_paths, load_annotations
from pipeline.stages.result_files import get_path_suffixes, make_shareable, preserve_scored_results


@dataclass(frozen=True)
class DetectionPlan:
    checkpoint_paths: tuple[Path, ...]
    checkpoints: tuple[Checkpoint, ...]
    class_scores: ClassScores | None


def plan_detection(
    checkpoint_paths: Sequence[Path], recipe: Recipe, class_scores_path: Path | None
) -> DetectionPlan:
    if not checkpoint_paths:
        raise CommandError("--checkpoint is empty.")
    import_custom_neck(recipe.model)
    checkpoints = tuple(
        load_checkpoint(path).override_inference(recipe.inference) for path in checkpoint_paths
    )
    require_same_labels(checkpoints)
    metadata = checkpoints[0].metadata
    class_scores = None
    if class_scores_path is not None:
        class_scores = read_class_scores(class_scores_path, metadata.labels, metadata.label_ids)
    elif metadata.settings.model.one_class:
        raise CommandError(
            "This detector finds segments only. Give their classes with --class-scores."
        )
    return DetectionPlan(tuple(checkpoint_paths), checkpoints, class_scores)


def detect_in_features(
    features: FeaturesArgument,
    checkpoint_paths: Sequence[Path],
    *,
    recipe: Recipe,
    output_path: Path | None,
    class_scores_path: Path | None,
    ensemble_weights: str | Sequence[float] | None,
    annotations: AnnotationsArgument | None,
    subset: Names,
    device: str,
) -> Detections:
    torch_device = resolve_device(device)
    plan = plan_detection(checkpoint_paths, recipe, class_scores_path)
    weights = _parse_weights(ensemble_weights, len(plan.checkpoints))
    if annotations is not None and (weights or len(plan.checkpoints) == 1):
        raise CommandError(
            "--annotations chooses an ensemble's weights, so it needs several checkpoints and no "
            "--ensemble-weights."
        )
    if output_path is not None:
        if output_path.resolve() in list_annotation_paths(annotations):
            raise CommandError(
                f"The results would overwrite the labels in {output_path}. Change --out."
            )
        write_detections = get_detections_writer(output_path, plan.checkpoints[0].metadata.labels)
        require_writable(output_path.parent)
    feature_sets = [
        load_features(features, checkpoint.metadata.recipes) for checkpoint in plan.checkpoints
    ]
    failures: dict[str, str] = {}
    for feature_set in feature_sets:
        unchecked_ids = [video_id for video_id in feature_set.ids if video_id not in failures]
        failures |= report_changed_videos(feature_set.select_videos(unchecked_ids))
    video_ids = sorted(
        {video_id for feature_set in feature_sets for video_id in feature_set.ids} - set(failures)
    )
    video_paths = read_video_paths(feature_sets[0])
    calibration_ids: list[str] = []
    if annotations is not None:
        sources = [MemoizedSource(feature_set) for feature_set in feature_sets]
        predictor = Predictor(plan.checkpoints, torch_device)
        ground_truth = _select_calibration_labels(
            load_annotations(annotations, ids=video_ids, paths=video_paths),
            video_ids,
            _find_trained_videos(predictor, sources, video_ids),
            recipe.resolve_test_subsets(subset),
            video_paths,
        )
        calibration_ids = list(ground_truth.subsets)
        weights = select_ensemble_weights(
            predictor, sources, ground_truth, recipe.evaluation, plan.class_scores
        )
    predictor = Predictor(plan.checkpoints, torch_device, weights=weights)
    detections = predictor.detect_actions(
        *feature_sets, video_ids=video_ids, class_scores=plan.class_scores
    )
    detections = replace(
        detections,
        trained_on=tuple(sorted({*detections.trained_on, *calibration_ids})),
        failures=failures | detections.failures,
        path_suffixes=get_path_suffixes(detections.videos, video_paths),
    )
    if output_path is not None:
        preserve_scored_results([output_path], detections)
        write_detections(make_shareable(detections), output_path)
    return detections


def _find_trained_videos(
    predictor: Predictor, sources: Sequence[FeatureSource], video_ids: Sequence[str]
) -> set[str]:
    trained_ids = set()
    for source in sources:
        for video_id in video_ids:
            with suppress(InputError):  # detection reports it
                if predictor.is_trained_on(video_id, source.get_metadata(video_id)):
                    trained_ids.add(video_id)
    return trained_ids


def _select_calibration_labels(
    labels: Annotations,
    video_ids: Sequence[str],
    trained_ids: set[str],
    subset_names: Sequence[str],
    video_paths: VideoPaths,
) -> Annotations:
    """Select the labels that `evaluate` would score, without the videos that were trained on."""
    empty_detections = Detections.from_tables({}, 0, trained_on=tuple(trained_ids))
    empty_detections = replace(empty_detections, videos=tuple(video_ids))
    ground_truth = select_ground_truth(labels, empty_detections, subset_names, paths=video_paths)
    held_out_ids = set(video_ids) - trained_ids
    ground_truth = ground_truth.exclude_videos(ground_truth.subsets.keys() - held_out_ids)
    if ground_truth.segments.empty:
        raise CommandError(
            "Choosing ensemble weights needs labelled videos that no detector was trained on."
        )
    return ground_truth


def _parse_weights(value: str | Sequence[float] | None, checkpoint_count: int) -> list[float]:
    if value is None:
        return []
    entries = parse_names(value) if isinstance(value, str) else value
    try:
        weights = [float(entry) for entry in entries]
    except ValueError:
        weights = []
    is_valid = any(weights) and all(0 <= weight < math.inf for weight in weights)
    if len(weights) != checkpoint_count or not is_valid:
        raise CommandError(
            f"--ensemble-weights takes {checkpoint_count} numbers from 0 up, one for each "
            f"checkpoint and not all 0; not {value!r}."
        )
    return weights
