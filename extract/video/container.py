"""Opening a video file, and reading its packets and declared duration."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import av
from av.container import InputContainer

from extract.common.errors import InputError
from extract.video.nvdec import create_nvdec
from extract.video.truncation import count_missing_bytes

# Muxers of these formats disagree on whether the duration counts from time 0 or from start_time.
_AMBIGUOUS_DURATION_FORMATS = ("mov,", "matroska", "nut", "flv", "asf")
_LATE_START_SECONDS = 0.5
_JPEG_START_MARKER = b"\xff\xd8\xff"


def open_container(path: Path, *, gpu: str | None = None) -> InputContainer:
    """`gpu`, as cuda or cuda:N, enables NVDEC."""
    try:
        _check_file_size(path)
        # FFmpeg would read a relative name such as "cam:1.mp4" as a protocol.
        url = str(path.absolute())
        container = av.open(url, hwaccel=create_nvdec(gpu) if gpu else None)
        # FFmpeg probes a stream of large JPEG images as a single image.
        if container.format.name in ("jpeg_pipe", "mpjpeg") and _has_multiple_jpegs(url):
            container.close()
            return av.open(url, format="mjpeg")
        return container
    except OSError as error:
        raise InputError(f"the file cannot be read: {error.strerror}") from None
    except av.FFmpegError:
        if _is_mp4(path):
            raise InputError("the file is truncated: the MP4 index (moov box) is missing") from None
        raise InputError("the file is not a video: FFmpeg cannot parse its format") from None


def has_timestamps(container: InputContainer) -> bool:
    """False for an elementary stream, such as raw H.264 or MJPEG."""
    return not container.format.flags & av.format.Flags.no_timestamps.value


def read_declared_seconds(path: Path, container: InputContainer, stream_index: int) -> float:
    """Return the header's duration, counted from the container's start; 0 if there is none."""
    header_seconds = max(container.duration or 0, 0) / av.time_base
    start_seconds = (container.start_time or 0) / av.time_base
    is_ambiguous = container.format.name.startswith(_AMBIGUOUS_DURATION_FORMATS)
    if not (is_ambiguous and _LATE_START_SECONDS < start_seconds < header_seconds):
        return header_seconds
    last_seconds = _read_last_timestamp(path, stream_index, start_seconds + header_seconds)
    measured_seconds = last_seconds - start_seconds
    candidates = (header_seconds - start_seconds, header_seconds)
    return min(candidates, key=lambda seconds: abs(seconds - measured_seconds))


def demux_stream(container: InputContainer, stream: av.stream.Stream) -> Iterator[av.Packet]:
    """Yield the packets that contain frames. Stop at a demuxing error, which decoding reports."""
    with suppress(av.FFmpegError):
        for packet in container.demux(stream):
            if is_flush_packet(packet):
                return
            if packet.size and not packet.is_discard:
                yield packet


def is_flush_packet(packet: av.Packet) -> bool:
    """Whether it marks the end of a stream. An empty packet with a dts repeats the last frame."""
    return not packet.size and packet.dts is None


def _check_file_size(path: Path) -> None:
    if path.stat().st_size == 0:
        raise InputError("the file is empty (0 bytes)")
    if missing_bytes := count_missing_bytes(path):
        raise InputError(
            f"the file is truncated: at least {missing_bytes:,} bytes are missing from the end"
        )


def _is_mp4(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8)[4:] == b"ftyp"


def _read_last_timestamp(path: Path, stream_index: int, seek_seconds: float) -> float:
    with open_container(path) as container:
        stream = container.streams[stream_index]
        with suppress(av.FFmpegError):  # after a failed seek, demuxing starts at the first packet
            container.seek(int(seek_seconds * av.time_base))
        max_pts = max((packet.pts or 0 for packet in demux_stream(container, stream)), default=0)
        return max_pts * float(stream.time_base or 0)


def _has_multiple_jpegs(url: str) -> bool:
    with av.open(url, format="mjpeg") as container:
        packets = islice(demux_stream(container, container.streams[0]), 2)
        jpeg_packets = [packet for packet in packets if _JPEG_START_MARKER in bytes(packet)]
        return len(jpeg_packets) == 2
