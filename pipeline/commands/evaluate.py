"""The `evaluate` command."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from extract.common.errors import CommandError
from extract.common.markers import Flag
from pipeline.options.arguments import DetectionsArgument, Names, PathLike, parse_names, parse_path
from pipeline.options.flags import AnnotationsFlag, PointToleranceFlag, RecipeFlag

if TYPE_CHECKING:
    from detect.evaluation.scores import Score


def evaluate(
    detections: Annotated[
        DetectionsArgument, Flag("ActivityNet or EPIC JSON, THUMOS14 text, or CSV.")
    ],
    annotations: AnnotationsFlag,
    *,
    subset: Annotated[
        Names, Flag("The subsets to score, or all. If unset, the held-out videos.")
    ] = None,
    tiou: Annotated[
        str | float | Sequence[float] | None, Flag("The tIoU thresholds, such as 0.3,0.5.")
    ] = None,
    protocol: Annotated[
        str | None, Flag("epic100 (tIoU 0.1 to 0.5, the default), activitynet or thumos14.")
    ] = None,
    recipe: RecipeFlag = None,
    exclude: Annotated[PathLike | None, Flag("A file that lists videos to exclude.")] = None,
    per_class: Annotated[bool, Flag("List every class, and also report its AP.")] = False,
    threshold: Annotated[
        float | None, Flag("The minimum score of a confident detection. If unset, the file's.")
    ] = None,
    point_tolerance_seconds: PointToleranceFlag = None,
) -> dict[str, Score]:
    """Score detections against labels.

    For each label space, the result counts the detected and missed actions and the false
    detections. It has precision, recall, F1, kappa, the mAP at each tIoU and their average, as
    fractions.
    """
    from detect.evaluation.scoring import score_detections
    from detect.evaluation.selection import select_ground_truth
    from detect.formats import read_video_names
    from pipeline.options.recipe import read_recipe
    from pipeline.stages.label_inputs import load_annotations, load_detections
    from pipeline.stages.source_videos import read_run_video_paths

    settings = read_recipe(recipe)
    evaluation = settings.evaluation.apply_overrides(
        point_tolerance_seconds=point_tolerance_seconds
    )
    if protocol is not None:  # its thresholds replace those of the recipe
        evaluation = evaluation.apply_overrides(protocol=protocol, tiou=())
    if tiou is not None:
        evaluation = evaluation.apply_overrides(tiou=_parse_tious(tiou))
    loaded_detections = load_detections(detections, allow_empty=True)
    if threshold is not None:
        if not math.isfinite(threshold):
            raise CommandError(f"--threshold takes a finite number, not {threshold}.")
        loaded_detections = replace(loaded_detections, threshold=threshold)
    video_paths = read_run_video_paths(loaded_detections, detections)
    excluded_names = [] if exclude is None else read_video_names(parse_path(exclude))
    labels = load_annotations(annotations, ids=loaded_detections.videos, paths=video_paths)
    subset_names = settings.resolve_test_subsets(subset)
    ground_truth = select_ground_truth(
        labels, loaded_detections, subset_names, excluded=excluded_names, paths=video_paths
    )
    return score_detections(loaded_detections, ground_truth, evaluation, per_class=per_class)


def _parse_tious(tiou: str | float | Sequence[float]) -> list[float]:
    values = parse_names(str(tiou)) if isinstance(tiou, str | float | int) else tiou
    try:
        tious = [float(value) for value in values]
    except ValueError:
        tious = []
    if not tious or not all(0 < value <= 1 for value in tious):
        raise CommandError(
            f"--tiou takes numbers above 0 and up to 1, such as 0.3,0.5; not {tiou!r}."
        )
    return tious
