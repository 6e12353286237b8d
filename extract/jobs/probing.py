"""Reading videos' fingerprints and declared durations, with the journal as a memo."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from extract.common.console import create_progress_bar
from extract.common.cpu import FILE_READER_THREAD_COUNT, count_probe_processes
from extract.common.errors import InputError
from extract.common.worker_pool import WorkerPool
from extract.features.journal import Journal
from extract.features.storage import READER_VERSION
from extract.jobs.journal_tables import VIDEOS_TABLE, update_entry
from extract.video.decoding import read_duration
from extract.video.discovery import Video
from extract.video.identity import read_signature

# A file that changes again within one tick of a coarse clock keeps its signature.
_MIN_SIGNATURE_AGE_SECONDS = 2
_VIDEOS_PER_PROCESS = 100


class ProbeResult(NamedTuple):
    fingerprint: str
    duration_seconds: float  # from the header; 0 if it declares none


def probe_videos(
    videos: Sequence[Video], journal: Journal, decoders: WorkerPool
) -> dict[str, ProbeResult | InputError]:
    fingerprints = read_fingerprints(videos, journal)
    durations_seconds = read_durations(videos, journal, decoders)
    results: dict[str, ProbeResult | InputError] = {}
    for video, fingerprint, seconds in zip(videos, fingerprints, durations_seconds, strict=True):
        if isinstance(fingerprint, InputError):
            results[video.id] = fingerprint
        elif isinstance(seconds, InputError):
            results[video.id] = seconds
        else:
            results[video.id] = ProbeResult(fingerprint, seconds)
    return results


def read_fingerprints(videos: Sequence[Video], journal: Journal) -> list[str | InputError]:
    cached_fingerprints = [_get_cached_fingerprint(video, journal) for video in videos]
    uncached_videos = [
        video
        for video, fingerprint in zip(videos, cached_fingerprints, strict=True)
        if not fingerprint
    ]
    with ThreadPoolExecutor(FILE_READER_THREAD_COUNT) as executor:
        new_fingerprints = executor.map(partial(_record_fingerprint, journal), uncached_videos)
        return [fingerprint or next(new_fingerprints) for fingerprint in cached_fingerprints]


def _get_cached_fingerprint(video: Video, journal: Journal) -> str | None:
    entry = journal.get_table(VIDEOS_TABLE).get(str(video.path))
    try:
        if entry and entry["stamp"] == read_signature(video.path):
            return entry["fingerprint"]
    except OSError, InputError:  # `_record_fingerprint` reports it
        pass
    return None


def _record_fingerprint(journal: Journal, video: Video) -> str | InputError:
    try:
        signature = read_signature(video.path)
        fingerprint = video.compute_fingerprint()
    except OSError as error:
        return InputError(f"the file cannot be read: {error.strerror}")
    except InputError as error:
        return error
    _, _, ctime_ns = signature
    is_stable = abs(time.time() - ctime_ns / 1e9) > _MIN_SIGNATURE_AGE_SECONDS
    values = {"stamp": signature if is_stable else None, "fingerprint": fingerprint}
    previous_entry = journal.get_table(VIDEOS_TABLE).get(str(video.path), {})
    if previous_entry.get("fingerprint") == fingerprint:
        values |= {name: previous_entry.get(name) for name in ("seconds", "probe_key")}
    journal.put_entry(VIDEOS_TABLE, str(video.path), **values)
    return fingerprint


def read_durations(
    videos: Sequence[Video], journal: Journal, decoders: WorkerPool
) -> list[float | InputError]:
    """Return the seconds that each header declares. Call `read_fingerprints` first."""
    entries = journal.get_table(VIDEOS_TABLE)
    durations_seconds: dict[Video, float | InputError] = {}
    calls = []
    for video in videos:
        entry = entries.get(str(video.path), {})
        if entry.get("probe_key") == _get_probe_key(video):
            durations_seconds[video] = entry["seconds"]
        else:
            calls.append((video, partial(read_duration, video.path, video.source_fps)))
    process_count = count_probe_processes(len(calls), _VIDEOS_PER_PROCESS)
    with create_progress_bar("Opening", len(calls), "videos") as progress_bar:
        for video, seconds in decoders.run_calls(calls, process_count):
            durations_seconds[video] = seconds
            key = str(video.path)
            if key in entries and not isinstance(seconds, InputError):
                probe_key = _get_probe_key(video)
                update_entry(journal, VIDEOS_TABLE, key, seconds=seconds, probe_key=probe_key)
            progress_bar.update()
    return [durations_seconds[video] for video in videos]


def _get_probe_key(video: Video) -> list[float | None]:
    return [READER_VERSION, video.source_fps]
