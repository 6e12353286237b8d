"""The `export-labels` command."""

from pathlib import Path
from typing import Annotated

from extract.common.markers import Flag
from pipeline.options.arguments import (
    Names,
    PathLike,
    Paths,
    parse_path,
    parse_video_sources,
)
from pipeline.options.flags import (
    AnnotationsFlag,
    SourceFpsFlag,
)


def export_labels(
    annotations: AnnotationsFlag,
    out: Annotated[PathLike, Flag("The .csv file.")],
    *,
    videos: Annotated[
        Paths | None, Flag("The videos, whose ids then replace the names in the labels.")
    ] = None,
    tiers: Annotated[Names, Flag("The ELAN tiers to read, with commas.")] = None,
    source_fps: SourceFpsFlag = None,
) -> Path:
    """Write labels in any format as one table, to see exactly what was read.

    The table has the columns video, start, end and label, with times in seconds, and then any
    other columns of the labels.
    """
    from pipeline.stages.label_export import write_label_table

    output_path = parse_path(out)
    write_label_table(
        annotations,
        output_path,
        source_paths=None if videos is None else parse_video_sources(videos),
        tiers=tiers,
        source_fps=source_fps,
    )
    return output_path
