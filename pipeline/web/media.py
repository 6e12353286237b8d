"""The report's links to videos, and its thumbnails."""

import logging
import os
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote

from extract.common.console import create_progress_bar
from extract.common.cpu import count_codec_threads, count_probe_processes
from extract.common.errors import InputError
from extract.common.files import open_atomic_writer
from extract.common.worker_pool import WorkerPool
from extract.features.shared_paths import make_relative
from extract.features.training_videos import is_fingerprint
from extract.video.discovery import Video
from extract.video.previews import render_contact_sheet

logger = logging.getLogger(__name__)

_MIN_VIDEOS_PER_PROCESS = 8


def build_url(path: Path, page_path: Path) -> str:
    """Return a relative URL if possible, so that the page and its videos can move together."""
    try:
        relative_path = Path(os.path.relpath(path, page_path.absolute().parent))
    except ValueError:  # the two paths are on different Windows drives
        return path.absolute().as_uri()
    return quote(os.fsencode(relative_path.as_posix()))


def warn_if_urls_reveal_home(videos: Mapping[str, Video], page_path: Path) -> None:
    directories = {video.path.parent for video in videos.values()}
    if any(make_relative(directory, page_path.parent).startswith("~") for directory in directories):
        logger.warning(
            "The links from %s to the videos contain the name of your home directory. "
            "To share the page, write it inside that directory.",
            page_path,
        )


def update_contact_sheets(
    videos: Mapping[str, Video], durations_seconds: Mapping[str, float], page_path: Path
) -> dict[str, Path]:
    """Return a contact sheet, by video id, for each video that a browser may not play."""
    directory = page_path.with_name(f"{page_path.stem}-thumbnails")
    sheet_paths = {}
    for video_id, video in videos.items():
        with suppress(InputError):
            sheet_paths[video_id] = directory / f"{video.compute_fingerprint()}.jpg"
    missing_paths = {video_id: path for video_id, path in sheet_paths.items() if not path.exists()}
    _render_sheets(missing_paths, videos, durations_seconds)
    _remove_unused_sheets(directory, set(sheet_paths.values()))
    return {video_id: path for video_id, path in sheet_paths.items() if path.exists()}


def _render_sheets(
    sheet_paths: Mapping[str, Path],
    videos: Mapping[str, Video],
    durations_seconds: Mapping[str, float],
) -> None:
    process_count = count_probe_processes(len(sheet_paths), _MIN_VIDEOS_PER_PROCESS)
    thread_count = count_codec_threads(max(process_count, 1))
    calls = []
    for video_id in sheet_paths:
        video = videos[video_id]
        seconds = durations_seconds[video_id]
        call = partial(render_contact_sheet, video.path, seconds, thread_count, video.source_fps)
        calls.append((video_id, call))
    with (
        closing(WorkerPool("decoder")) as pool,
        create_progress_bar("Thumbnails", len(calls), "videos") as progress_bar,
    ):
        for video_id, result in pool.run_calls(calls, process_count):
            if isinstance(result, InputError):
                logger.warning("Cannot render thumbnails of %s: %s.", video_id, result)
            elif result:  # None is a heartbeat
                with open_atomic_writer(sheet_paths[video_id]) as file:
                    file.write(result)
                progress_bar.update()


def _remove_unused_sheets(directory: Path, used_paths: set[Path]) -> None:
    """A shared report must not contain frames of a video that was removed from it."""
    for path in set(directory.glob("*.jpg")) - used_paths:
        if is_fingerprint(path.stem):
            path.unlink(missing_ok=True)
