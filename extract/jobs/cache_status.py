"""Looking up a video in a cache. The journal usually answers without opening the feature file."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from extract.common.console import format_count, format_name_list
from extract.common.errors import InputError
from extract.common.watchdog import report_progress
from extract.features.cache import Cache
from extract.features.journal import Journal, JournalEntry, read_file_signature
from extract.features.storage import FeatureFile, FeatureHeader, Gaps
from extract.jobs.journal_tables import VIDEOS_TABLE, get_files_table_name, update_entry
from extract.video.discovery import Video
from extract.video.identity import FINGERPRINT_BYTES, iterate_content_digests, read_signature

logger = logging.getLogger(__name__)

_PRECISION_RANKS = {"auto": 0, "bf16": 1, "fp16": 2, "fp32": 3}
_CHANGED_MESSAGE = "the video has changed"


@dataclass(frozen=True)
class CacheLookup:
    state: Literal["done", "stale", "missing"]
    error_message: str = ""
    entry: JournalEntry | None = None  # provenance, duration and gaps, unless the file is corrupt
    is_invalid: bool = False  # the features do not describe the video's current content


def look_up_file(
    cache: Cache, video_id: str, journal: Journal, *, verify: bool = False
) -> CacheLookup:
    """Check a feature file alone. It is read only if its signature has changed, or to `verify`."""
    table_name = get_files_table_name(cache)
    entry = journal.get_table(table_name).get(video_id)
    try:
        signature = read_file_signature(cache.path(video_id))
        if entry and entry["stamp"] != signature:
            entry = None
        if not entry or "reader_version" not in entry:
            start_time = entry.get("began") if entry else None
            header = cache.read_header(video_id)
            entry = record_file(
                cache, video_id, header, journal, signature=signature, start_time=start_time
            )
        elif verify:
            cache.read_header(video_id)
    except OSError:
        return CacheLookup("missing")
    except InputError as error:
        journal.put_entry(table_name, video_id, stamp=None)
        return CacheLookup("stale", str(error))
    return CacheLookup("done", entry=entry)


def look_up_video(
    cache: Cache,
    video: Video,
    fingerprint: str,
    journal: Journal,
    *,
    precision: str = "auto",
    verify: bool = False,
) -> CacheLookup:
    """Check a feature file against its video and the requested precision."""
    lookup = look_up_file(cache, video.id, journal, verify=verify)
    entry = lookup.entry
    if not entry:
        return lookup
    error_message = describe_change(entry, video, fingerprint, journal) or entry.get("misreading")
    if error_message:
        return CacheLookup("stale", error_message, entry, is_invalid=True)
    if _PRECISION_RANKS.get(entry["precision"], 0) < _PRECISION_RANKS[precision]:
        error_message = f"the precision is {entry['precision']}, not {precision}"
        return CacheLookup("stale", error_message, entry)
    return lookup


def describe_change(entry: JournalEntry, video: Video, fingerprint: str, journal: Journal) -> str:
    """Return how `video` differs from the one that `entry` records, or "" if it does not."""
    if fingerprint != entry["fingerprint"]:
        return _CHANGED_MESSAGE
    stored_fps = entry["source_fps"]
    if stored_fps and video.source_fps not in (None, stored_fps):
        return f"the video was read with --source-fps {stored_fps:g}, not {video.source_fps:g}"
    try:
        return _CHANGED_MESSAGE if _is_edited(entry, video.path, journal) else ""
    except OSError, InputError:  # the video was removed after it was fingerprinted
        return ""


def _is_edited(entry: JournalEntry, path: Path, journal: Journal) -> bool:
    """Whether the content has changed in bytes that the fingerprint does not cover."""
    signature = read_signature(path)
    size_bytes, mtime_ns, _ = signature
    if mtime_ns == entry["source_mtime_ns"]:
        return False
    if size_bytes <= FINGERPRINT_BYTES and path.is_file():
        return False
    if entry["content_digest"]:
        return _read_content_digest(path, signature, journal) != entry["content_digest"]
    # With no digest to compare, a write to the original after extraction may have been an edit.
    _, features_mtime_ns, _ = entry["stamp"]
    return entry["source"] == str(path) and mtime_ns > features_mtime_ns


def _read_content_digest(path: Path, signature: list[int], journal: Journal) -> str:
    entry = journal.get_table(VIDEOS_TABLE).get(str(path), {})
    is_current = entry.get("stamp") == signature
    if is_current and "content_digest" in entry:
        return entry["content_digest"]
    for content_digest in iterate_content_digests(path):  # noqa: B007
        report_progress()
    if is_current:
        update_entry(journal, VIDEOS_TABLE, str(path), content_digest=content_digest)
    return content_digest


def record_file(
    cache: Cache,
    video_id: str,
    file: FeatureFile | FeatureHeader,
    journal: Journal,
    *,
    signature: list[int],
    start_time: float | None,
) -> JournalEntry:
    """`start_time` is when extraction of the video started, if that is known."""
    table_name = get_files_table_name(cache)
    journal.put_entry(
        table_name,
        video_id,
        stamp=signature,
        duration=file.duration_seconds,
        gaps=file.gaps,
        began=start_time,
        **vars(file.provenance),
    )
    return journal.get_table(table_name)[video_id]


def warn_of_gaps(video: Video, gaps: Gaps) -> None:
    if gaps:
        logger.warning(
            "%s has %s with no frames, in which no action is counted: %s.",
            video.path,
            format_count(len(gaps), "gap"),
            format_name_list(f"{start:.1f} s to {end:.1f} s" for start, end in gaps),
        )
