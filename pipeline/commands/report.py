"""The `report` command."""

from pathlib import Path
from typing import Annotated

from extract.common.errors import CommandError
from extract.common.markers import Flag
from pipeline.options.arguments import (
    AnnotationsArgument,
    Names,
    PathLike,
    parse_path,
)
from pipeline.options.flags import (
    ANNOTATIONS_FLAG,
    DetectionsFlag,
    PointToleranceFlag,
    RecipeFlag,
    RunVideosFlag,
    SourceFpsFlag,
)


def report(
    detections: DetectionsFlag,
    out: Annotated[PathLike, Flag("The .html file, or a directory for it.")] = "report.html",
    *,
    videos: RunVideosFlag = None,
    annotations: Annotated[AnnotationsArgument | None, ANNOTATIONS_FLAG] = None,
    subset: Annotated[Names, Flag("The subsets to score. If unset, the held-out videos.")] = None,
    checkpoint: Annotated[PathLike | None, Flag("A detector, for its training curve.")] = None,
    recipe: RecipeFlag = None,
    source_fps: SourceFpsFlag = None,
    point_tolerance_seconds: PointToleranceFlag = None,
) -> Path:
    """Write a page that plays the videos with their detections, and explains the score."""
    from pipeline.options.recipe import resolve_settings
    from pipeline.stages.report import write_report

    if subset and annotations is None:
        raise CommandError("--subset needs --annotations.")
    if point_tolerance_seconds is not None and annotations is None:
        raise CommandError("--point-tolerance-seconds needs --annotations.")
    options = {"point_tolerance_seconds": point_tolerance_seconds}
    output_path = parse_path(out)
    if output_path.suffix.lower() not in (".html", ".htm"):
        output_path /= "report.html"
    write_report(
        detections,
        output_path,
        recipe=resolve_settings(recipe, options, ["evaluation"]),
        videos=videos,
        annotations=annotations,
        subset=subset,
        checkpoint_path=None if checkpoint is None else parse_path(checkpoint),
        source_fps=source_fps,
    )
    return output_path
