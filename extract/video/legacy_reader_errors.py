"""Identifying the videos for which reader version 1 returned incorrect frames or timestamps."""

from collections.abc import Iterator
from pathlib import Path

from extract.video.container import open_container
from extract.video.frame_rate import has_frame_rate
from extract.video.reader import VideoReader
from extract.video.streams import count_pixels, list_video_streams, select_stream


def describe_legacy_read_error(path: Path) -> Iterator[str]:
    """Yield version 1's error, or "" if its output equals the current version's."""
    with open_container(path) as container:
        stream = select_stream(container)
        largest_stream = max(list_video_streams(container), key=count_pixels)
        is_largest_stream = stream.index == largest_stream.index
        has_rate = has_frame_rate(container, stream)
    if not has_rate:
        yield "a previous release guessed the frame rate"
    elif not is_largest_stream:
        yield "a previous release decoded the stills or depth stream"
    else:
        with VideoReader(path) as reader:
            needs_scaling = reader.measure_grey_range() is not None
        yield "a previous release did not scale the grey levels" if needs_scaling else ""
