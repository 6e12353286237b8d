"""The calls that decoder processes run, and the messages that they yield."""

import time
import zlib
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import Path

from extract.common.cpu import count_codec_threads
from extract.common.errors import InputError
from extract.common.worker_server import Barrier
from extract.features.preprocessing import Preprocessing
from extract.features.timeline import Timeline
from extract.video.frame_buffer import FrameBuffer, WindowWriter
from extract.video.reader import FramePredicate, SourceFrame
from extract.video.reader_factory import Reader, open_reader
from extract.video.resampling import Resampler
from extract.video.scanning import ScanResult, scan_video
from extract.video.seeking import open_reader_before
from extract.video.transform_factory import get_decoder_transform
from extract.video.windows import IndexedWindow, compute_sampled_phases

_PROGRESS_INTERVAL_SECONDS = 0.2


@dataclass(frozen=True)
class DecodeRequest:
    path: Path
    timeline: Timeline
    preprocessings: tuple[Preprocessing, ...]  # one for each encoder
    decoder: str = "pyav"
    device: str = "cpu"  # for RAFT and NVDEC
    nvdec: bool = False
    may_skip: bool = False  # whether frames that no clip samples may be left undecoded
    first_row: int = 0
    stop_row: int | None = None
    thread_count: int = field(default_factory=count_codec_threads)
    source_fps: float | None = None
    should_scan: bool = False  # the whole video, if first_row is 0

    @property
    def is_chunk(self) -> bool:
        return self.first_row > 0 or self.stop_row is not None

    def create_writer(
        self, preprocessing: Preprocessing, buffer: FrameBuffer | None = None
    ) -> WindowWriter:
        transform = get_decoder_transform(
            preprocessing, fps=self.timeline.fps, device=self.device, thread_count=self.thread_count
        )
        return WindowWriter(self.timeline, preprocessing, transform, buffer)


@dataclass(frozen=True)
class DecodedWindow:
    """The window's frames are in the buffer until the consumer resumes after a `Barrier`."""

    buffer_index: int  # also the index in `DecodeRequest.preprocessings`
    window: IndexedWindow


@dataclass(frozen=True)
class DecodeProgress:
    seconds: float  # from the request's first row


@dataclass(frozen=True)
class DecodeResult:
    duration_seconds: float  # of the video, if the request reached its end
    row_count: int
    # By the row at a chunk boundary: the CRC-32 of a frame that both adjacent chunks decode.
    boundary_checksums: dict[int, int]
    scan: ScanResult | None = None


class SequentialRetry:
    """Seeking and skipping are inexact in this video, so it must be decoded sequentially."""


type DecodeMessage = DecodedWindow | DecodeProgress | DecodeResult | SequentialRetry


def read_duration(path: Path, source_fps: float | None = None) -> Iterator[float]:
    with open_reader(path, source_fps) as reader:
        yield reader.declared_seconds


def read_display_size(path: Path, source_fps: float | None = None) -> Iterator[tuple[int, int]]:
    """Yield the first frame's height and width, after rotation and the pixel aspect ratio."""
    with open_reader(path, source_fps, thread_count=1) as reader:
        yield next(reader.iterate_frames()).display_size


def decode_video(
    request: DecodeRequest, buffers: Sequence[FrameBuffer] = ()
) -> Iterator[DecodeMessage | Barrier]:
    """Write the frames to `buffers`, one for each preprocessing; without them, discard the frames.

    The last message is a `DecodeResult` or a `SequentialRetry`.
    """
    timeline = request.timeline
    scan = yield from _scan_video(request)
    decoder = _ChunkDecoder(request, buffers)
    resampler = Resampler(timeline)
    first_frame = timeline.get_frame_range(request.first_row).start
    open_video = partial(_open_reader, request)
    with open_reader_before(open_video, first_frame / timeline.fps) as (reader, source_frames):
        if _is_exact(request, reader):
            # After a seek the first source frame is repeated from 0, so indices stay absolute.
            frames = islice(resampler.resample_frames(source_frames), first_frame, None)
            yield from decoder.write_windows(reader, frames, first_frame)
        if _is_exact(request, reader):
            yield DecodeResult(
                resampler.duration_seconds, decoder.row_count, decoder.boundary_checksums, scan
            )
        else:
            yield SequentialRetry()


class _ChunkDecoder:
    def __init__(self, request: DecodeRequest, buffers: Sequence[FrameBuffer]) -> None:
        self.boundary_checksums: dict[int, int] = {}
        self._request = request
        self._writers = [
            request.create_writer(preprocessing, buffers[index] if buffers else None)
            for index, preprocessing in enumerate(request.preprocessings)
        ]

    @property
    def row_count(self) -> int:
        return self._writers[0].row_count

    def write_windows(
        self, reader: Reader, frames: Iterator[SourceFrame], first_frame: int
    ) -> Iterator[DecodedWindow | DecodeProgress | Barrier]:
        request = self._request
        boundary_rows = _find_boundary_rows(request)
        progress_time = time.monotonic()
        for frame_index, frame in enumerate(frames, start=first_frame):
            if frame_index in boundary_rows:
                self.boundary_checksums[boundary_rows[frame_index]] = self._compute_checksum(frame)
            if request.first_row + self.row_count != request.stop_row:
                yield from self._write_frame(frame)
            elif request.stop_row in self.boundary_checksums:
                return
            if not _is_exact(request, reader):
                return
            if time.monotonic() - progress_time > _PROGRESS_INTERVAL_SECONDS:
                yield DecodeProgress((frame_index - first_frame) / request.timeline.fps)
                progress_time = time.monotonic()

    def _write_frame(self, frame: SourceFrame) -> Iterator[DecodedWindow | Barrier]:
        if not all(writer.buffer.free_slot_count for writer in self._writers):
            yield Barrier()
            for writer in self._writers:
                writer.release_expired_slots()
        for buffer_index, writer in enumerate(self._writers):
            window = writer.add_frame(frame)
            if window is not None:
                yield DecodedWindow(buffer_index, window)

    def _compute_checksum(self, frame: SourceFrame) -> int:
        return zlib.crc32(b"".join(writer.transform(frame).tobytes() for writer in self._writers))


def _scan_video(request: DecodeRequest) -> Generator[DecodeProgress, None, ScanResult | None]:
    scan = None
    if request.should_scan and request.first_row == 0:
        for scan in scan_video(request.path, request.source_fps):
            if scan is not None:
                request.timeline.check_row_limit(scan.last_frame_seconds)
            yield DecodeProgress(0)
    return scan


def _is_exact(request: DecodeRequest, reader: Reader) -> bool:
    """Whether the frames so far are certain to equal those of sequential decoding."""
    if request.is_chunk:
        return reader.is_regular and reader.has_exact_seeking
    return reader.is_regular or not reader.has_skipped


def _find_boundary_rows(request: DecodeRequest) -> dict[int, int]:
    """Return the rows at which the request meets another chunk, by their first sampled frame."""
    timeline = request.timeline
    first_offset = request.preprocessings[0].compute_clip_offsets(timeline)[0][0]
    rows = [row for row in (request.first_row, request.stop_row) if row]
    return {timeline.get_frame_range(row)[first_offset]: row for row in rows}


def _open_reader(request: DecodeRequest) -> Reader:
    if request.decoder == "decord":
        from extract.video.decord_reader import DecordReader

        if request.path.is_dir():
            raise InputError("--decoder decord cannot read a directory of images")
        return DecordReader(
            request.path, thread_count=request.thread_count, source_fps=request.source_fps
        )
    return open_reader(
        request.path,
        request.source_fps,
        thread_count=request.thread_count,
        is_used=_create_frame_predicate(request) if request.may_skip else None,
        gpu=request.device if request.nvdec else None,
    )


def _create_frame_predicate(request: DecodeRequest) -> FramePredicate:
    timeline = request.timeline
    phases: set[int] = set()
    for preprocessing in request.preprocessings:
        if preprocessing.flow:  # which also reads each sampled frame's successor
            phases.update(range(timeline.stride))
        phases |= compute_sampled_phases(timeline, preprocessing.compute_clip_offsets(timeline))

    def is_used(start_seconds: Fraction, end_seconds: Fraction) -> bool:
        first_frame = timeline.count_frames_before(start_seconds)
        stop_frame = timeline.count_frames_before(end_seconds)
        return any(index % timeline.stride in phases for index in range(first_frame, stop_frame))

    return is_used
