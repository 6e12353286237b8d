"""Comparing caches with their videos, and estimating the remaining extraction time."""

import logging
import time
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from extract.common.console import create_progress_bar
from extract.common.errors import CommandError, InputError
from extract.common.worker_pool import WorkerPool
from extract.features.cache import Cache, find_caches, list_video_ids
from extract.features.id_registry import IdRegistry
from extract.features.journal import STATE_DIRECTORY_NAME, Journal, JournalEntry
from extract.features.recipe import FeatureRecipe
from extract.jobs.cache_status import look_up_file, look_up_video
from extract.jobs.journal_tables import (
    RECIPES_TABLE,
    VIDEOS_TABLE,
    get_failures_table_name,
    get_files_table_name,
    get_source_arguments,
    get_sources_table_name,
)
from extract.jobs.legacy_files import check_legacy_files
from extract.jobs.probing import read_fingerprints
from extract.jobs.video_ids import assign_ids, describe_videos, read_owners
from extract.video.discovery import Video, find_videos

logger = logging.getLogger(__name__)

_THROUGHPUT_VIDEO_COUNT = 200  # the most recent ones


@dataclass
class CacheStatus:
    """`status --json` prints these fields."""

    folder: Path  # the cache's directory
    done: list[str] = field(default_factory=list)  # the ids of the videos with fresh features
    stale: dict[str, str] = field(default_factory=dict)  # why each must be extracted again
    failed: dict[str, str] = field(default_factory=dict)  # an error message for each
    missing: list[str] = field(default_factory=list)  # the ids of the videos with no features
    without_video: list[str] = field(default_factory=list)  # done, but the video was not found
    video_seconds_done: float = 0.0  # the duration of the done videos
    video_seconds_left: float | None = 0.0  # that of the others; None if it cannot be estimated
    throughput: float | None = None  # seconds of video a second, while workers were busy
    seconds_left: float | None = None  # the remaining time at that throughput
    seconds_since_last_video: float | None = None  # since the latest video was finished


class _ExtractionInterval(NamedTuple):
    start_time: float
    end_time: float
    video_seconds: float


def read_cache_statuses(
    path: Path, source_paths: list[Path] | None, *, verify: bool
) -> list[CacheStatus]:
    """Compare each cache with `source_paths`, or else with the videos that extraction was given."""
    caches = _find_all_caches(path.absolute())
    journals = {root: Journal(root) for root in {cache.folder.parent for cache in caches}}
    statuses = []
    for cache in caches:
        journal = journals[cache.folder.parent]
        sources_table = journal.get_table(get_sources_table_name(cache))
        source_entries = sorted(sources_table.values(), key=lambda entry: entry["at"])
        precision = source_entries[-1]["precision"] if source_entries else "auto"
        videos = _find_expected_videos(cache, source_paths, source_entries, journal)
        statuses.append(_read_status(cache, videos, journal, precision=precision, verify=verify))
        journal.flush_entries()
    return statuses


def _find_all_caches(path: Path) -> list[Cache]:
    """Include the caches that have no file yet, which only the journal lists."""
    journal_caches = [*_list_journal_caches(path), *_list_journal_caches(path / "features")]
    journal_caches += [cache for cache in _list_journal_caches(path.parent) if cache.folder == path]
    try:
        existing_caches = find_caches(path)
    except CommandError:
        if not journal_caches:
            raise
        existing_caches = []
    caches = {cache.folder: cache for cache in [*existing_caches, *journal_caches]}
    return [caches[directory] for directory in sorted(caches)]


def _list_journal_caches(cache_root: Path) -> list[Cache]:
    if not (cache_root / STATE_DIRECTORY_NAME).is_dir():
        return []
    journal = Journal(cache_root)
    caches = []
    for entry in journal.get_table(RECIPES_TABLE).values():
        recipe = FeatureRecipe.parse_stored(entry["recipe"], origin="journal")
        cache = Cache(cache_root / recipe.directory_name, recipe)
        if journal.get_table(get_sources_table_name(cache)):
            caches.append(cache)
    return caches


def _find_expected_videos(
    cache: Cache,
    source_paths: list[Path] | None,
    source_entries: list[JournalEntry],
    journal: Journal,
) -> list[Video]:
    """Return the videos with their final ids."""
    cache_root = cache.folder.parent
    owners = read_owners(cache_root, journal, IdRegistry(cache_root))
    videos_by_id: dict[str, Video] = {}
    if source_paths is None:
        cached_ids = set(list_video_ids(cache.folder))
        for owner in owners:
            if owner.id in cached_ids and owner.path.exists():
                videos_by_id[owner.id] = Video(owner.id, owner.path)
        video_groups = [_find_source_videos(entry) for entry in source_entries]
    else:
        # Any frame rate makes `find_videos` include directories of images.
        frame_rates = [entry.get("source_fps") for entry in source_entries]
        frame_rates += [owner.source_fps for owner in owners]
        video_groups = [find_videos(source_paths, next(filter(None, frame_rates), None))]
    for videos in video_groups:
        for video in assign_ids(videos, describe_videos(videos, journal), owners):
            videos_by_id[video.id] = replace(video, source_fps=None)
    return list(videos_by_id.values())


def _find_source_videos(entry: JournalEntry) -> list[Video]:
    paths = get_source_arguments(entry)
    existing_paths = [path for path in paths if path.exists()]
    try:
        return find_videos(existing_paths or paths, entry.get("source_fps"))
    except CommandError as error:
        logger.warning("%s If the videos have moved, name them with --videos.", error)
        return []


def _read_status(
    cache: Cache, videos: list[Video], journal: Journal, *, precision: str, verify: bool
) -> CacheStatus:
    videos_by_id = {video.id: video for video in videos}
    fingerprints = dict(zip(videos_by_id, read_fingerprints(videos, journal), strict=True))
    readable_fingerprints = {
        videos_by_id[video_id]: fingerprint
        for video_id, fingerprint in fingerprints.items()
        if isinstance(fingerprint, str)
    }
    with closing(WorkerPool("decoder")) as decoders:
        check_legacy_files([cache], readable_fingerprints, journal, decoders)
    status = CacheStatus(cache.folder)
    done_entries = {}
    video_ids = sorted({*videos_by_id, *list_video_ids(cache.folder)})
    with create_progress_bar("Checking", len(video_ids), "videos") as progress_bar:
        for video_id in video_ids:
            progress_bar.update()
            fingerprint = fingerprints.get(video_id)
            if isinstance(fingerprint, InputError):
                status.failed[video_id] = str(fingerprint)
                continue
            if fingerprint:
                video = videos_by_id[video_id]
                lookup = look_up_video(
                    cache, video, fingerprint, journal, precision=precision, verify=verify
                )
            else:
                lookup = look_up_file(cache, video_id, journal, verify=verify)
            if lookup.state == "done" and lookup.entry:
                done_entries[video_id] = lookup.entry
            elif error_message := _get_failure_message(cache, video_id, fingerprint, journal):
                status.failed[video_id] = error_message
            elif lookup.state == "stale":
                status.stale[video_id] = lookup.error_message
            else:
                status.missing.append(video_id)
    status.done = list(done_entries)
    status.without_video = [video_id for video_id in done_entries if video_id not in videos_by_id]
    status.video_seconds_done = sum(entry["duration"] for entry in done_entries.values())
    _add_throughput(status, done_entries)
    _add_remaining_time(status, videos, done_entries, journal)
    return status


def _get_failure_message(
    cache: Cache, video_id: str, fingerprint: str | None, journal: Journal
) -> str | None:
    """Ignore a failure of another version of the video, or one before a later extraction."""
    failure = journal.get_table(get_failures_table_name(cache)).get(video_id)
    if not failure or failure["fingerprint"] != fingerprint:
        return None
    file_entry = journal.get_table(get_files_table_name(cache)).get(video_id, {})
    start_time = file_entry.get("began") or 0
    return None if start_time > failure["at"] else failure["cause"]


def _add_throughput(status: CacheStatus, done_entries: dict[str, JournalEntry]) -> None:
    intervals = []
    for entry in done_entries.values():
        if entry["began"]:
            _, mtime_ns, _ = entry["stamp"]
            intervals.append(_ExtractionInterval(entry["began"], mtime_ns / 1e9, entry["duration"]))
    intervals = sorted(intervals)[-_THROUGHPUT_VIDEO_COUNT:]
    busy_seconds = 0.0
    latest_time = 0.0
    for interval in intervals:
        busy_seconds += max(interval.end_time - max(interval.start_time, latest_time), 0)
        latest_time = max(latest_time, interval.end_time)
    if busy_seconds:
        status.throughput = sum(interval.video_seconds for interval in intervals) / busy_seconds
        status.seconds_since_last_video = max(time.time() - latest_time, 0)


def _add_remaining_time(
    status: CacheStatus,
    videos: list[Video],
    done_entries: dict[str, JournalEntry],
    journal: Journal,
) -> None:
    """Estimate the duration of a video that was never opened from its size."""
    remaining_ids = {*status.stale, *status.missing}
    done_bytes = 0
    done_seconds = 0.0
    unopened_sizes = []
    remaining_seconds: float = 0
    for video in videos:
        entry = journal.get_table(VIDEOS_TABLE).get(str(video.path), {})
        size_bytes = int(entry.get("fingerprint", "0").partition("-")[0])
        if video.id in done_entries:
            done_bytes += size_bytes
            done_seconds += done_entries[video.id]["duration"]
        elif video.id in remaining_ids and entry.get("seconds") is None:
            unopened_sizes.append(size_bytes)
        elif video.id in remaining_ids:
            remaining_seconds += entry["seconds"]
    if unopened_sizes and not done_bytes:
        status.video_seconds_left = None
        return
    if unopened_sizes:
        remaining_seconds += sum(unopened_sizes) * done_seconds / done_bytes
    status.video_seconds_left = remaining_seconds
    if status.throughput:
        status.seconds_left = remaining_seconds / status.throughput
