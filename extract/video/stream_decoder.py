"""Demuxing and decoding one video stream, and counting its damaged frames."""

import logging
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from extract.common.console import format_count
from extract.common.errors import InputError
from extract.video.container import is_flush_packet
from extract.video.frame_rate import convert_to_fraction

logger = logging.getLogger(__name__)

# A file is rejected only if its damaged frames exceed both limits.
_MAX_DAMAGED_COUNT = 2
_MAX_DAMAGED_FRACTION = 0.02


class TimedFrame(NamedTuple):
    frame: av.VideoFrame
    timestamp_seconds: Fraction | None  # as stored, before correction
    duration_seconds: Fraction


class StreamDecoder:
    def __init__(
        self, container: InputContainer, stream: av.VideoStream, *, thread_count: int
    ) -> None:
        self.time_base = convert_to_fraction(stream.time_base, default=Fraction(1, av.time_base))
        self.decoded_count = 0
        self.damaged_count = 0
        self.has_interlaced_frames = False
        self.demuxed_end_seconds = 0.0  # over all streams, like the header's duration
        self._container = container
        self._stream = stream
        self._is_avi = container.format.name == "avi"
        if not stream.cctx.is_hwaccel:
            stream.cctx.thread_type = "AUTO"
            stream.cctx.thread_count = thread_count

    def demux_packets(self) -> Iterator[av.Packet]:
        """Yield the stream's non-empty packets, and then its flush packet."""
        for packet in self._container.demux():
            if packet.pts is not None and packet.time_base:
                end_seconds = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                self.demuxed_end_seconds = max(self.demuxed_end_seconds, end_seconds)
            if packet.stream is not self._stream:
                continue
            if packet.size:
                yield packet
            elif is_flush_packet(packet):
                yield packet
                # PyAV would flush the other streams next, and fail on any that start mid-file.
                return

    def decode_packets(self, packets: Iterable[av.Packet]) -> Iterator[av.VideoFrame]:
        for packet in packets:
            try:
                frames = self._stream.decode(packet)
            except av.InvalidDataError:
                if self.decoded_count:  # a stream cut between keyframes starts with errors
                    self.damaged_count += 1
                continue
            self.decoded_count += len(frames)
            for frame in frames:
                if frame.is_corrupt:
                    self.damaged_count += 1
                if frame.interlaced_frame:
                    self.has_interlaced_frames = True
            yield from frames

    def attach_timing(self, frame: av.VideoFrame, period_seconds: Fraction) -> TimedFrame:
        """`period_seconds` is the duration of a frame that stores none."""
        duration_seconds = frame.duration * self.time_base if frame.duration > 0 else period_seconds
        ticks = frame.dts if self._is_avi else frame.pts
        if ticks is None:
            return TimedFrame(frame, None, duration_seconds)
        timestamp_seconds = ticks * self.time_base
        if self._is_avi:  # it stores only a dts, and the decoder outputs a frame this much later
            timestamp_seconds -= self._stream.cctx.reorder_depth * period_seconds
        return TimedFrame(frame, timestamp_seconds, duration_seconds)

    def check_damage(self, path: Path) -> None:
        """Raise InputError if too many frames were damaged, and log a warning if any were."""
        max_count = max(_MAX_DAMAGED_COUNT, _MAX_DAMAGED_FRACTION * self.decoded_count)
        if self.damaged_count > max_count:
            raise InputError(
                f"the file is damaged: {self.damaged_count} frames failed to decode; "
                f"the limit is {int(max_count)}"
            )
        if self.damaged_count:
            logger.warning("%s has %s.", path, format_count(self.damaged_count, "damaged frame"))
