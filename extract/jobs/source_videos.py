"""Where the videos of cached features are, and whether they are still the same videos."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from extract.common.console import format_name_list
from extract.common.errors import InputError
from extract.features.cache import Cache, FeatureSet, list_extracted_caches, list_video_ids
from extract.features.id_registry import IdRegistry, Reservation
from extract.features.journal import STATE_DIRECTORY_NAME, Journal
from extract.features.storage import READER_VERSION
from extract.jobs.cache_status import describe_change, look_up_file
from extract.jobs.journal_tables import get_files_table_name
from extract.jobs.probing import read_fingerprints
from extract.video.discovery import Video

logger = logging.getLogger(__name__)

_MAX_SEARCH_DEPTH = 4


@dataclass(frozen=True)
class SourceRecord:
    """The video that owns an id."""

    id: str
    fingerprint: str
    path: Path  # where it is expected, which may no longer exist
    source_fps: float | None = None


def read_source_paths(cache_root: Path) -> dict[str, Path]:
    """Map each cached id to the recorded path of its video, without opening any video."""
    return {record.id: record.path for record in _read_cached_records(cache_root)}


def find_source_videos(cache_root: Path) -> dict[str, Video]:
    """Map each cached id to its video, except those that are missing or have been replaced."""
    videos = {}
    for record in _read_cached_records(cache_root):
        for path in _iterate_candidate_paths(record.path, cache_root):
            video = Video(record.id, path, record.source_fps)
            with suppress(InputError):
                if video.compute_fingerprint() == record.fingerprint:
                    videos[record.id] = video
                    break
    return videos


def find_changed_videos(features: FeatureSet) -> dict[str, str]:
    """Map to an error message each id whose video has been replaced or edited since extraction.

    A video that is absent or unreadable counts as unchanged.
    """
    error_messages = {}
    unchecked_ids = []
    for cache in features.caches:
        if cache.recipe.is_imported:  # it has no videos
            continue
        cache_root = cache.folder.absolute().parent
        journal = Journal(cache_root)
        records = list(read_records(cache, features.ids, journal, IdRegistry(cache_root)))
        owners = {(record.path, record.fingerprint): record.id for record in records}
        videos = [Video(record.id, record.path) for record in records if record.path.exists()]
        for video, fingerprint in zip(videos, read_fingerprints(videos, journal), strict=True):
            if isinstance(fingerprint, InputError):
                continue
            # The path may now belong to a different video, which has an id of its own.
            is_owner = owners.get((video.path, fingerprint), video.id) == video.id
            entry = journal.get_table(get_files_table_name(cache))[video.id]
            if is_owner and describe_change(entry, video, fingerprint, journal):
                error_messages[video.id] = (
                    f"{video.path} has changed since its features were extracted. "
                    "Run `pipeline extract` on it again"
                )
            elif entry["reader_version"] < READER_VERSION:
                unchecked_ids.append(video.id)
        if (cache_root / STATE_DIRECTORY_NAME).is_dir():  # reading must not create it
            journal.flush_entries()
    if unchecked_ids:
        logger.warning(
            "Release 0.1.0 extracted %s, and it misread some kinds of video. Run "
            "`pipeline extract` once to check them.",
            format_name_list(unchecked_ids, 3),
        )
    return error_messages


def read_all_records(
    cache_root: Path, journal: Journal, registry: IdRegistry
) -> Iterator[SourceRecord]:
    for cache in list_extracted_caches(cache_root):
        yield from read_records(cache, list_video_ids(cache.folder), journal, registry)


def read_records(
    cache: Cache, video_ids: Iterable[str], journal: Journal, registry: IdRegistry
) -> Iterator[SourceRecord]:
    cache_root = cache.folder.resolve().parent
    for video_id in video_ids:
        entry = look_up_file(cache, video_id, journal).entry
        if not (entry and entry["source"]):
            continue
        location = Reservation(entry["source"], entry["relative_source"], entry["fingerprint"])
        reservation = registry.reservations.get(video_id)
        if reservation and reservation.fingerprint == location.fingerprint:
            location = reservation
        record = locate_source(video_id, location, cache_root)
        yield replace(record, source_fps=entry["source_fps"] or None)


def locate_source(video_id: str, location: Reservation, resolved_root: Path) -> SourceRecord:
    """Prefer the relative path, which stays right when a project moves with its videos."""
    path = Path(location.source)
    if location.relative_source:
        project_path = Path(os.path.normpath(resolved_root / location.relative_source))
        if project_path == path or os.path.lexists(project_path):
            path = project_path
    return SourceRecord(video_id, location.fingerprint, path)


def _read_cached_records(cache_root: Path) -> list[SourceRecord]:
    journal = Journal(cache_root)
    return list(read_all_records(cache_root, journal, IdRegistry(cache_root)))


def _iterate_candidate_paths(path: Path, cache_root: Path) -> Iterator[Path]:
    """Older feature files have no relative path, so try the path's tail near `cache_root` too."""
    yield path
    for directory in cache_root.resolve().parents[:_MAX_SEARCH_DEPTH]:
        for index in range(1, len(path.parts)):
            yield directory.joinpath(*path.parts[index:])
