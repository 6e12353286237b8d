"""Selecting the video stream of a container."""

import re

import av
from av.container import InputContainer
from av.stream import Disposition

from extract.common.errors import InputError
from extract.video.grey import is_high_depth_grey

# Still images, and text files, which FFmpeg renders as ANSI art.
_NON_VIDEO_FORMATS = {"image2", "tty", "bin", "xbin", "adf", "idf"}
_MAX_STILLS_FRACTION = 0.1  # of the frame count of the longest stream


def select_stream(container: InputContainer) -> av.VideoStream:
    """Prefer video to stills, then anything to a depth or infrared stream, then the largest."""
    streams = list_video_streams(container)
    frame_counts = {stream.index: _estimate_frame_count(stream, container) for stream in streams}
    max_stills_count = _MAX_STILLS_FRACTION * max(frame_counts.values())

    def compute_sort_key(stream: av.VideoStream) -> tuple[bool, bool, int]:
        is_stills = 0 < frame_counts[stream.index] <= max_stills_count
        return not is_stills, not is_high_depth_grey(stream.cctx.format), count_pixels(stream)

    return max(streams, key=compute_sort_key)


def list_video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Return the decodable streams, without cover art. Raise InputError if there are none."""
    format_name = container.format.name
    if format_name in _NON_VIDEO_FORMATS or format_name.endswith("_pipe"):
        raise InputError(f"the file is not a video but an image or text (format {format_name})")
    streams = [
        stream
        for stream in container.streams.video
        if not stream.disposition & Disposition.attached_pic
    ]
    if not streams and container.streams.audio:
        raise InputError("the file contains audio only")
    if not streams:
        raise InputError("the file is not a video: it has no video stream")
    decodable_streams = [stream for stream in streams if stream.cctx is not None]
    if not decodable_streams:
        raise InputError("FFmpeg has no decoder for the video codec")
    return decodable_streams


def count_pixels(stream: av.VideoStream) -> int:
    return stream.cctx.width * stream.cctx.height


def _estimate_frame_count(stream: av.VideoStream, container: InputContainer) -> float:
    """Return 0 if the header provides no estimate."""
    if stream.frames:
        return stream.frames
    # Matroska stores a stream's duration only as a tag.
    if match := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
        duration_seconds = 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3])
    elif stream.duration and stream.time_base:
        duration_seconds = stream.duration * float(stream.time_base)
    else:
        duration_seconds = (container.duration or 0) / av.time_base
    return duration_seconds * float(stream.average_rate or 0)
