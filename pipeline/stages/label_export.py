"""Writing labels of any format as one table."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from detect.formats import plain_csv, require_no_results
from detect.formats.data_frames import build_data_frame, build_label_rows
from detect.formats.parsed_labels import ParsedLabels
from detect.labels.name_matching import match_videos
from detect.labels.validation import summarize_annotations
from extract.common.console import format_count, format_name_list
from extract.common.errors import CommandError
from extract.video.discovery import find_videos
from pipeline.options.arguments import (
    AnnotationsArgument,
    Names,
)
from pipeline.stages.label_inputs import list_annotation_paths, load_annotations

logger = logging.getLogger(__name__)


def write_label_table(
    annotations: AnnotationsArgument,
    output_path: Path,
    *,
    source_paths: list[Path] | None,
    tiers: Names,
    source_fps: float | None,
) -> None:
    """With `source_paths`, each video's id replaces its name in the labels."""
    if output_path.suffix.lower() != ".csv" or output_path.is_dir():
        raise CommandError(f"--out must name a .csv file, which {output_path} is not.")
    if output_path.resolve() in list_annotation_paths(annotations):
        raise CommandError(
            f"{output_path} is among the labels, which this would overwrite. Change --out."
        )
    require_no_results(output_path)
    videos = [] if source_paths is None else find_videos(source_paths, source_fps)
    video_paths = {video.id: video.path for video in videos}
    labels = load_annotations(annotations, tiers, ids=video_paths, paths=video_paths)
    if video_paths:
        labels = _match_video_files(labels, video_paths)
    logger.info("%s", summarize_annotations(labels))
    empty_ids = sorted(labels.subsets.keys() - {*labels.segments["video"], *labels.marks["video"]})
    if empty_ids:
        logger.warning(
            "A table has no row for a video with no action: %s.", format_name_list(empty_ids)
        )
    plain_csv.write_table(_build_table(labels), output_path)


def _match_video_files(labels: ParsedLabels, paths: dict[str, Path]) -> ParsedLabels:
    matched_labels = match_videos(labels, paths, paths)
    assert isinstance(matched_labels, ParsedLabels)
    if unmatched_names := [name for name in matched_labels.subsets if name not in paths]:
        message = "Found no video for %s: %s."
        logger.warning(
            message, format_count(len(unmatched_names), "name"), format_name_list(unmatched_names)
        )
    return matched_labels


def _build_table(labels: ParsedLabels) -> pd.DataFrame:
    frame = build_data_frame(labels)
    if not any(labels.subsets.values()):
        frame = frame.drop(columns="subset")
    # A table has other cells for each segment. Other formats have metadata for each video.
    other_cells = [
        labels.other_cells.get(location, labels.video_metadata.get(video, {}))
        for location, video in build_label_rows(labels)["video"].items()
    ]
    other_columns = pd.DataFrame(other_cells, frame.index)
    other_columns = other_columns.drop(columns=[*frame, "subset"], errors="ignore").fillna("")
    times = {name: frame[name].map(_format_seconds) for name in ("start", "end")}
    columns = dict.fromkeys([*plain_csv.COLUMNS, *frame, *other_columns])
    return frame.assign(**times).join(other_columns)[list(columns)]


def _format_seconds(seconds: float) -> str:
    """Keep every digit that was written, and add none: 2 stays 2, and 1:02.1 is 62.1."""
    return np.format_float_positional(seconds, precision=13, fractional=False, trim="-")
