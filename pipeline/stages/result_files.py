"""Preparing detections for files that users share, and protecting scored results."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from detect.formats import RANKING_FILE_NAME, read_detections
from detect.labels.records import Detections
from extract.common.errors import CommandError
from extract.common.files import back_up_files, expand_user
from extract.features.shared_paths import hide_directories

RUN_FILE_NAMES = (RANKING_FILE_NAME, "detections.csv", "summary.csv", "report.html")
_PATH_SUFFIX_LENGTH = 2


def make_shareable(detections: Detections) -> Detections:
    """Remove directory names from the failure messages."""
    failures = {
        video_id: hide_directories(error_message)
        for video_id, error_message in detections.failures.items()
    }
    return replace(detections, failures=failures)


def get_path_suffixes(video_ids: Iterable[str], paths: Mapping[str, Path]) -> dict[str, str]:
    """Return the last components of each video's path, excluding the home directory's."""
    home_directory = expand_user("~")
    suffixes = {}
    for video_id in video_ids:
        if video_id not in paths:
            continue
        path = paths[video_id]
        if path.is_relative_to(home_directory):
            parts = path.relative_to(home_directory).parts
        else:
            parts = path.parts[1:]
        suffixes[video_id] = "/".join(parts[-_PATH_SUFFIX_LENGTH:])
    return suffixes


def preserve_scored_results(paths: Iterable[Path], detections: Detections) -> None:
    """Back up a previous run's files if they have a score or labels that `detections` lack."""
    run_directories = {path.parent for path in paths if path.name in RUN_FILE_NAMES}
    for directory in run_directories:
        with suppress(CommandError):  # the directory has no readable results
            previous = read_detections(directory / RANKING_FILE_NAME)
            loses_score = previous.scored_videos and not detections.scored_videos
            loses_labels = previous.human_labels and not detections.human_labels
            if loses_score or loses_labels:
                back_up_files(*(directory / name for name in RUN_FILE_NAMES))
