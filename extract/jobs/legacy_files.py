"""Checking, once, the feature files that reader version 1 wrote.

The results go into the files' journal entries. A file is rewritten only to add gaps to it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from extract.common.console import create_progress_bar
from extract.common.cpu import count_probe_processes
from extract.common.errors import InputError
from extract.common.worker_pool import WorkerCall, WorkerPool
from extract.features.cache import Cache
from extract.features.journal import Journal
from extract.features.storage import READER_VERSION, FeatureFile, write_features
from extract.jobs.cache_status import look_up_file, look_up_video
from extract.jobs.journal_tables import get_files_table_name, update_entry
from extract.video.discovery import Video
from extract.video.legacy_reader_errors import describe_legacy_read_error
from extract.video.scanning import ScanResult, scan_video

_VIDEOS_PER_PROCESS = 20

type LegacyFiles = dict[Video, list[Cache]]


def check_legacy_files(
    caches: Sequence[Cache], fingerprints: dict[Video, str], journal: Journal, decoders: WorkerPool
) -> LegacyFiles:
    """Mark the files of misread videos as stale in the journal, and return the other files."""
    files = _list_legacy_files(caches, fingerprints, journal)

    def is_checked(video: Video, cache: Cache) -> bool:
        return "misreading" in journal.get_table(get_files_table_name(cache))[video.id]

    calls = {
        video: partial(describe_legacy_read_error, video.path)
        for video in files
        if not all(is_checked(video, cache) for cache in files[video])
    }
    for video, error_message in _run_calls(calls, decoders):
        for cache in files[video]:
            update_entry(journal, get_files_table_name(cache), video.id, misreading=error_message)
        if error_message:
            del files[video]
    return files


def _list_legacy_files(
    caches: Sequence[Cache], fingerprints: dict[Video, str], journal: Journal
) -> LegacyFiles:
    """Map each video to the caches in which its file is fresh, but not yet checked."""
    files: LegacyFiles = {}
    for cache in caches:
        for video, fingerprint in fingerprints.items():
            entry = look_up_file(cache, video.id, journal).entry
            if not entry or not entry["source"] or entry["reader_version"] >= READER_VERSION:
                continue
            if look_up_video(cache, video, fingerprint, journal).state == "done":
                files.setdefault(video, []).append(cache)
    return files


def scan_legacy_videos(files: LegacyFiles, journal: Journal, decoders: WorkerPool) -> None:
    """Record the content digest and the gaps, which reader version 1 did not."""
    calls = {video: partial(scan_video, video.path, None) for video in files}
    for video, scan in _run_calls(calls, decoders):
        for cache in files[video]:
            if scan.gaps:
                _add_scan_to_file(cache, video.id, scan)
            else:
                values = _get_provenance_values(scan)
                update_entry(journal, get_files_table_name(cache), video.id, **values)
        journal.flush_entries()


def _run_calls(
    calls: Mapping[Video, WorkerCall], decoders: WorkerPool
) -> Iterator[tuple[Video, Any]]:
    """A video that cannot be read keeps its features, and the next command checks it again."""
    process_count = count_probe_processes(len(calls), _VIDEOS_PER_PROCESS)
    with create_progress_bar("Checking older features", len(calls), "videos") as progress_bar:
        for video, result in decoders.run_calls(calls.items(), process_count):
            if result is None:  # a heartbeat
                continue
            progress_bar.update()
            if not isinstance(result, InputError):
                yield video, result


def _get_provenance_values(scan: ScanResult) -> dict[str, Any]:
    return {
        "content_digest": scan.content_digest,
        "source_mtime_ns": scan.mtime_ns,
        "reader_version": READER_VERSION,
    }


def _add_scan_to_file(cache: Cache, video_id: str, scan: ScanResult) -> None:
    try:
        features = cache.read(video_id).features
        header = cache.read_header(video_id)
    except InputError:  # the file is damaged, so it is extracted again
        return
    provenance = replace(header.provenance, **_get_provenance_values(scan))
    file = FeatureFile(
        features,
        header.duration_seconds,
        header.timeline,
        header.recipe,
        provenance,
        gaps=scan.gaps,
    )
    write_features(cache.path(video_id), file)
