"""Finding the video files that detections refer to."""

import logging
from collections.abc import Iterable
from pathlib import Path

from detect.labels.name_matching import match_names
from detect.labels.records import Detections
from extract.common.console import format_count, format_name_list
from extract.common.errors import CommandError
from extract.features.journal import Journal
from extract.jobs.source_videos import find_source_videos, read_source_paths
from extract.jobs.video_ids import plan_video_ids
from extract.video.discovery import Video, find_videos
from pipeline.options.arguments import PathLike, Paths, parse_path, parse_video_sources

logger = logging.getLogger(__name__)


def find_detection_videos(
    detections: Detections,
    videos: Paths | None,
    origin: PathLike | Detections,
    source_fps: float | None = None,
) -> dict[str, Video]:
    """Return each video's file, from `videos` or else from the cache of the run at `origin`."""
    cache_root = _find_cache_root(origin)
    candidates = find_source_videos(cache_root) if cache_root else {}
    if videos is not None:
        input_videos = find_videos(
            parse_video_sources(videos), source_fps or _find_source_fps(candidates.values())
        )
        candidates = {video.id: video for video in input_videos}
        if cache_root:  # the run may have assigned other ids, to resolve name collisions
            run_videos = plan_video_ids(input_videos, cache_root, Journal(cache_root)).videos
            candidates |= {video.id: video for video in run_videos}
    matched_videos = {
        video_id: candidates[candidate_id]
        for video_id, candidate_id in match_names(detections.videos, candidates).items()
        if candidate_id in candidates
    }
    if videos is not None and not matched_videos:
        names = format_name_list(detections.videos, 3)
        raise CommandError(f"None of the detections' videos ({names}) is in --videos {videos}.")
    missing_ids = [video_id for video_id in detections.videos if video_id not in matched_videos]
    if missing_ids:
        logger.warning(
            "Found no file for %s: %s.",
            format_count(len(missing_ids), "video"),
            format_name_list(missing_ids, 3),
        )
    return matched_videos


def read_run_video_paths(detections: Detections, origin: PathLike | Detections) -> dict[str, Path]:
    """Return each video's full path from the cache at `origin`, or else its stored suffix."""
    paths = {video_id: Path(suffix) for video_id, suffix in detections.path_suffixes.items()}
    cache_root = _find_cache_root(origin)
    cached_paths = read_source_paths(cache_root) if cache_root else {}
    for video_id in detections.videos:
        if video_id in cached_paths:
            paths[video_id] = cached_paths[video_id]
    return paths


def _find_source_fps(videos: Iterable[Video]) -> float | None:
    return next((video.source_fps for video in videos if video.source_fps), None)


def _find_cache_root(origin: PathLike | Detections) -> Path | None:
    if isinstance(origin, Detections):
        return None
    path = parse_path(origin)
    run_directory = path if path.is_dir() else path.parent
    cache_root = run_directory / "features"
    return cache_root if cache_root.is_dir() else None
