"""The `export` command."""

from pathlib import Path
from typing import Annotated

from extract.common.markers import Flag
from pipeline.options.arguments import (
    AnnotationsArgument,
    PathLike,
    parse_path,
)
from pipeline.options.flags import (
    DetectionsFlag,
    RunVideosFlag,
    SourceFpsFlag,
)


def export(
    detections: DetectionsFlag,
    out: Annotated[PathLike, Flag("A file, or for vtt and elan a directory.")],
    *,
    format: Annotated[str, Flag("csv, json, summary, vtt, elan or label-studio.")],
    videos: RunVideosFlag = None,
    threshold: Annotated[
        float | None, Flag("The minimum score. If unset, the detector's own.")
    ] = None,
    annotations: Annotated[
        AnnotationsArgument | None,
        Flag("Labels to include for elan and label-studio. If unset, those of the run."),
    ] = None,
    source_fps: SourceFpsFlag = None,
) -> list[Path]:
    """Write the confident detections as a table, as subtitles, or for a labelling tool.

    For elan and label-studio, a video that a person has labelled gets those labels instead.
    """
    from pipeline.stages.export import export_detections

    return export_detections(
        detections,
        parse_path(out),
        format_name=format.lower(),
        videos=videos,
        threshold=threshold,
        annotations=annotations,
        source_fps=source_fps,
    )
