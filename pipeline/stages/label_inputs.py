"""Loading the labels, detections and video information that a command was given."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import pandas as pd

from detect.formats import read_detections, read_video_info
from detect.formats.export_videos import InputVideos
from detect.formats.labels import read_annotations, read_data_frame
from detect.formats.parsed_labels import ParsedLabels
from detect.labels.name_matching import VideoPaths, match_names
from detect.labels.records import Detections
from extract.common.console import format_name_list
from extract.common.errors import CommandError, InputError
from extract.features.import_timing import VideoInfo
from extract.video.identity import compute_fingerprint
from pipeline.options.arguments import (
    AnnotationsArgument,
    DetectionsArgument,
    Names,
    parse_names,
    parse_path,
    parse_paths,
)


def load_annotations(
    annotations: AnnotationsArgument,
    tiers: Names = None,
    *,
    ids: Collection[str] = (),
    paths: VideoPaths | None = None,
) -> ParsedLabels:
    """Read the `annotations` argument of a public function, for the videos `ids` at `paths`."""

    def read_fingerprint(video_id: str) -> str:
        with suppress(OSError, InputError):
            if paths and video_id in paths and paths[video_id].is_absolute():
                return compute_fingerprint(paths[video_id])
        return ""

    if not isinstance(annotations, pd.DataFrame):
        videos = InputVideos(ids, paths or {}, read_fingerprint) if ids else None
        return read_annotations(parse_paths(annotations), parse_names(tiers), videos=videos)
    if tiers:
        raise CommandError("tiers applies to ELAN files, not to a DataFrame.")
    return read_data_frame(annotations)


def list_annotation_paths(annotations: AnnotationsArgument | None) -> list[Path]:
    """Return the resolved paths, which no output may overwrite."""
    if annotations is None or isinstance(annotations, pd.DataFrame):
        return []
    return [path.resolve() for path in parse_paths(annotations)]


def load_detections(source: DetectionsArgument, *, allow_empty: bool = False) -> Detections:
    detections = source if isinstance(source, Detections) else read_detections(parse_path(source))
    if not (detections.videos or allow_empty):
        raise CommandError("The detections name no video.")
    return detections


def load_video_info(path: Path, video_ids: Collection[str]) -> dict[str, VideoInfo]:
    values_by_name = read_video_info(path)
    info_by_id = {
        video_id: VideoInfo.parse(values_by_name[name], origin=f"{path}, {name}")
        for name, video_id in match_names(values_by_name, video_ids).items()
        if video_id in video_ids
    }
    if not info_by_id:
        raise CommandError(f"{path} lists none of these videos: {format_name_list(video_ids, 3)}.")
    return info_by_id
