"""Reading a whole video's content digest and gaps, without decoding it."""

import time
from array import array
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from extract.common.errors import InputError
from extract.features.storage import Gaps
from extract.video.gaps import find_gaps
from extract.video.identity import iterate_content_digests, read_signature
from extract.video.reader_factory import open_reader
from extract.video.timestamps import remove_resets

_HEARTBEAT_SECONDS = 1


@dataclass(frozen=True)
class ScanResult:
    content_digest: str
    mtime_ns: int  # before the content was read
    applied_fps: float | None  # `source_fps`, if the video states no frame rate
    last_frame_seconds: float
    gaps: Gaps


def scan_video(path: Path, source_fps: float | None) -> Iterator[ScanResult | None]:
    """Yield None as a heartbeat, and then the result."""
    try:
        _, mtime_ns, _ = read_signature(path)
        content_digest = yield from _consume_with_heartbeats(iterate_content_digests(path))
    except OSError as error:
        raise InputError(f"the file cannot be read: {error.strerror}") from None
    flat_timings = array("d")  # 16 bytes per frame, for videos of millions of frames
    with open_reader(path, source_fps) as reader:
        timings = reader.iterate_frame_timings()
        yield from _consume_with_heartbeats(map(flat_timings.extend, timings))
    timestamps_seconds, stated_durations_seconds = np.reshape(flat_timings, (-1, 2)).T
    starts_seconds = remove_resets(timestamps_seconds)
    yield ScanResult(
        content_digest=str(content_digest),
        mtime_ns=mtime_ns,
        applied_fps=reader.applied_fps,
        last_frame_seconds=float(starts_seconds.max(initial=0)),
        gaps=find_gaps(starts_seconds, stated_durations_seconds),
    )


def _consume_with_heartbeats[Item](items: Iterator[Item]) -> Generator[None, None, Item | None]:
    """Yield heartbeats until `items` is exhausted, and return its last item."""
    last_item = None
    heartbeat_time = time.monotonic()
    for item in items:
        last_item = item
        if time.monotonic() - heartbeat_time > _HEARTBEAT_SECONDS:
            yield None
            heartbeat_time = time.monotonic()
    return last_item
