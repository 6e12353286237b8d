"""Reading a video file's frames in display order, with corrected timestamps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import av
import numpy as np

from extract.common.errors import InputError
from extract.video.container import (
    demux_stream,
    has_timestamps,
    open_container,
    read_declared_seconds,
)
from extract.video.deinterlacing import deinterlace_frames
from extract.video.frame_rate import (
    compute_frame_period,
    convert_to_fraction,
    get_stated_frame_period,
    has_frame_rate,
)
from extract.video.grey import GreyRange, is_high_depth_grey, measure_grey_range
from extract.video.skipping import mark_unused_packets
from extract.video.stream_decoder import StreamDecoder, TimedFrame
from extract.video.streams import select_stream
from extract.video.timestamps import TimestampCorrector

MAX_PIXELS = 16384 * 8192
MAX_HOURS = 72

_MAX_JUMP_SECONDS = 3600
_DEFAULT_THREAD_COUNT = 2
_EXACT_DURATION_FORMATS = {"matroska,webm", "flv", "asf", "mxf"}
# A file is truncated only if the missing duration exceeds both limits.
_MAX_MISSING_SECONDS = 1
_MAX_MISSING_FRACTION = 0.05

# Takes the start and end, in seconds, of the interval in which a source frame is displayed.
type FramePredicate = Callable[[Fraction, Fraction], bool]


@dataclass(frozen=True)
class Display:
    """The transform from stored to displayed pixels: aspect ratio, then transpose, then flips."""

    pixel_aspect: Fraction = Fraction(1)
    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False
    grey_range: GreyRange | None = None

    @classmethod
    def from_frame(
        cls,
        frame: av.VideoFrame,
        *,
        pixel_aspect: Fraction = Fraction(1),
        grey_range: GreyRange | None = None,
    ) -> Self:
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls(pixel_aspect, grey_range=grey_range)
        # A stored point (x, y) is displayed at (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        transpose = abs(b) > abs(a)
        flip_rows = (b if transpose else d) < 0
        flip_columns = (c if transpose else a) < 0
        return cls(pixel_aspect, transpose, flip_rows, flip_columns, grey_range)


@dataclass(frozen=True)
class SourceFrame:
    frame: av.VideoFrame
    display: Display
    start_seconds: Fraction
    end_seconds: Fraction  # from its stored duration; it is displayed until the next frame starts
    successor: SourceFrame | None = None  # the next source frame that resampling selects

    @property
    def display_size(self) -> tuple[int, int]:
        """Height and width after `display` is applied."""
        height = self.frame.height
        width = max(round(self.frame.width * self.display.pixel_aspect), 1)
        return (width, height) if self.display.transpose else (height, width)


class Codec(NamedTuple):
    name: str
    pixel_format: str | None


class FrameTiming(NamedTuple):
    timestamp_seconds: float
    stated_duration_seconds: float  # 0 if the container states none


class VideoReader:
    """Makes one pass over a file. Raises InputError unless the file is a complete video."""

    def __init__(
        self,
        path: Path,
        is_used: FramePredicate | None = None,
        *,
        gpu: str | None = None,
        thread_count: int = _DEFAULT_THREAD_COUNT,
        source_fps: float | None = None,
    ) -> None:
        """Frames for which `is_used` is false may be skipped. `gpu` enables NVDEC."""
        self.path = path
        self.has_sought = False
        self.has_skipped = False
        self.applied_fps: float | None = None  # `source_fps`, if the video states no frame rate
        self._is_used = is_used
        self._thread_count = thread_count
        self._corrector = TimestampCorrector()
        self._has_corrected_timestamps = False
        self._container = open_container(path, gpu=gpu)
        try:
            self._stream = select_stream(self._container)
            if has_frame_rate(self._container, self._stream):
                self._period_seconds = get_stated_frame_period(self._stream)
            else:
                self._period_seconds = compute_frame_period(source_fps)
                self.applied_fps = source_fps
            # The header's duration, which may be incorrect; 0 if there is none.
            self.declared_seconds = read_declared_seconds(path, self._container, self._stream.index)
            check_frame_size(self._stream.cctx.width, self._stream.cctx.height)
            check_duration(self.declared_seconds)
        except InputError:
            self._container.close()
            raise
        self._origin_seconds = Fraction(self._container.start_time or 0, av.time_base)
        self._decoder = StreamDecoder(self._container, self._stream, thread_count=thread_count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    @property
    def is_regular(self) -> bool:
        """Whether no frame so far was damaged, interlaced or had its timestamp corrected."""
        has_irregular_frames = self._decoder.damaged_count or self._decoder.has_interlaced_frames
        return not (has_irregular_frames or self._has_corrected_timestamps)

    @property
    def has_exact_seeking(self) -> bool:
        """Whether frames have the same timestamps after a seek as in a sequential pass."""
        return self._container.format.name.startswith(("mov,", "matroska"))

    @property
    def codec(self) -> Codec:
        return Codec(self._stream.cctx.codec.canonical_name, self._stream.cctx.pix_fmt)

    def measure_grey_range(self) -> GreyRange | None:
        """For 9 to 16-bit greyscale, this decodes the file separately, once per process."""
        if not is_high_depth_grey(self._stream.cctx.format):
            return None
        return _measure_file_grey_range(self.path, self.path.stat().st_mtime_ns)

    def skip_non_keyframes(self) -> None:
        self._stream.cctx.skip_frame = "NONKEY"

    def seek(self, seconds: float) -> None:
        """Seek to a keyframe at or before `seconds`. Some containers overshoot."""
        self.has_sought = True
        target_microseconds = (self._container.start_time or 0) + seconds * av.time_base
        target_ticks = int(target_microseconds / av.time_base / self._decoder.time_base)
        try:
            self._container.seek(target_ticks, stream=self._stream)
        except av.FFmpegError as error:
            raise InputError(f"seeking to {seconds:.1f} s failed: {error.strerror}") from None

    def iterate_frames(self, *, from_first_frame: bool = False) -> Iterator[SourceFrame]:
        """Time 0 is the container's start, or with `from_first_frame`, the first frame's."""
        origin_seconds = self._origin_seconds
        pixel_aspect = convert_to_fraction(self._stream.sample_aspect_ratio, default=1)
        frames = deinterlace_frames(self._decode_frames(), thread_count=self._thread_count)
        try:
            for index, (frame, timestamp, duration) in enumerate(frames):
                if index == 0:
                    display = Display.from_frame(
                        frame, pixel_aspect=pixel_aspect, grey_range=self.measure_grey_range()
                    )
                    if from_first_frame and timestamp is not None:
                        origin_seconds = timestamp
                if timestamp is not None:
                    timestamp -= origin_seconds
                follows_seek = index == 0 and self.has_sought
                start = self._correct_timestamp(timestamp, duration, follows_seek=follows_seek)
                check_frame_size(frame.width, frame.height)
                check_duration(self._corrector.end_seconds)
                yield SourceFrame(frame, display, start, self._corrector.end_seconds)
        except av.FFmpegError as error:
            seconds = float(self._corrector.end_seconds)
            raise InputError(f"the file is damaged at {seconds:.1f} s: {error.strerror}") from None

    def iterate_frame_timings(self) -> Iterator[FrameTiming]:
        """Read the packets' timestamps and durations, without decoding."""
        time_base = float(self._decoder.time_base)
        origin_seconds = float(self._origin_seconds)
        period_seconds = float(self._period_seconds)
        has_stored_timestamps = has_timestamps(self._container)
        # An MP4's frame durations are only the differences between its timestamps.
        has_durations = not self._container.format.name.startswith("mov,")
        timestamp_seconds = -period_seconds
        for packet in demux_stream(self._container, self._stream):
            ticks = packet.pts if packet.dts is None else packet.dts
            if has_stored_timestamps and ticks is not None:
                timestamp_seconds = ticks * time_base - origin_seconds
            else:
                timestamp_seconds += period_seconds
            duration_seconds = (packet.duration or 0) * time_base if has_durations else 0
            yield FrameTiming(timestamp_seconds, duration_seconds)

    def _correct_timestamp(
        self, timestamp: Fraction | None, duration: Fraction, *, follows_seek: bool
    ) -> Fraction:
        previous_end = self._corrector.end_seconds
        start = self._corrector.correct_timestamp(timestamp, duration)
        self._has_corrected_timestamps |= start != timestamp
        if follows_seek:
            previous_end = start
        jump_seconds = self._corrector.end_seconds - previous_end
        if jump_seconds > _MAX_JUMP_SECONDS:
            raise InputError(
                f"the timestamps jump {float(jump_seconds):.0f} s ahead at "
                f"{float(previous_end):.1f} s; the limit is {_MAX_JUMP_SECONDS} s"
            )
        return start

    def _decode_frames(self) -> Iterator[TimedFrame]:
        packets = self._decoder.demux_packets()
        # In HEVC, a higher temporal layer may still refer to a "non-reference" frame.
        if self._is_used and self.has_exact_seeking and self.codec.name == "h264":
            packets = self._skip_unused_frames(packets, self._is_used)
        for frame in self._decoder.decode_packets(packets):
            if self.applied_fps:  # FFmpeg's timestamps and durations are then synthetic
                yield TimedFrame(frame, None, self._period_seconds)
            else:
                yield self._decoder.attach_timing(frame, self._period_seconds)
        if not self._decoder.decoded_count:
            raise InputError("no frame can be decoded")
        self._check_truncation()
        if not self.has_skipped:  # else the counts are partial, and damage causes a sequential pass
            self._decoder.check_damage(self.path)

    def _skip_unused_frames(
        self, packets: Iterator[av.Packet], is_used: FramePredicate
    ) -> Iterator[av.Packet]:
        """Set the decoder's `skip_frame` before each packet. Reference frames are still decoded."""

        def is_pts_range_used(start_pts: int, end_pts: int) -> bool:
            start_seconds = start_pts * self._decoder.time_base - self._origin_seconds
            end_seconds = end_pts * self._decoder.time_base - self._origin_seconds
            return is_used(start_seconds, end_seconds)

        for packet, is_unused in mark_unused_packets(packets, is_pts_range_used):
            may_skip = is_unused and self.is_regular
            self._stream.cctx.skip_frame = "NONREF" if may_skip else "DEFAULT"
            self.has_skipped |= may_skip
            yield packet

    def _check_truncation(self) -> None:
        if self._container.format.name not in _EXACT_DURATION_FORMATS:
            return
        demuxed_seconds = self._decoder.demuxed_end_seconds - float(self._origin_seconds)
        # If timestamps wrap around, only the corrected ones reach the end.
        end_seconds = max(demuxed_seconds, float(self._corrector.end_seconds))
        tolerance_seconds = max(_MAX_MISSING_SECONDS, _MAX_MISSING_FRACTION * self.declared_seconds)
        if self.declared_seconds - end_seconds > tolerance_seconds:
            raise InputError(
                f"the file is truncated: the data ends at {end_seconds:.1f} s, and the header "
                f"declares {self.declared_seconds:.1f} s"
            )


def check_frame_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(f"the frame size is {width}x{height}; the limit is {MAX_PIXELS:,} pixels")


def check_duration(seconds: float | Fraction) -> None:
    if seconds > MAX_HOURS * 3600:
        hours = float(seconds) / 3600
        raise InputError(f"the video lasts {hours:.0f} hours; the limit is {MAX_HOURS} hours")


@lru_cache(maxsize=4096)  # a decoder process reads many chunks or clips of one video
def _measure_file_grey_range(path: Path, _mtime_ns: int) -> GreyRange | None:
    with open_container(path) as container:
        stream = select_stream(container)
        decoder = StreamDecoder(container, stream, thread_count=_DEFAULT_THREAD_COUNT)
        return measure_grey_range(decoder.decode_packets(decoder.demux_packets()), path)
