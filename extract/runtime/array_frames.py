"""Encoding frames that the caller supplies as arrays or tensors."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from numbers import Real

import av
import numpy as np
import torch

from extract.common.errors import CommandError, InputError
from extract.features.timeline import Timeline
from extract.runtime.batching import BatchQueue
from extract.runtime.rows import RowStream
from extract.runtime.runner import Frame, Runner
from extract.video.frame_buffer import WindowWriter
from extract.video.reader import Display, SourceFrame, check_frame_size

_MIN_FPS = 1e-6
_MAX_FPS = 100_000  # as for --source-fps
_MAX_FPS_DENOMINATOR = 1_000_000


def compute_frame_period(fps: float) -> Fraction:
    """Return exact seconds, so that the float 30000 / 1001 gives the timestamps of a file."""
    is_number = isinstance(fps, Real) and not isinstance(fps, bool)
    if not is_number or not math.isfinite(fps) or not _MIN_FPS <= fps <= _MAX_FPS:
        raise CommandError(f"fps must be a number from {_MIN_FPS:g} to {_MAX_FPS}, not {fps!r}.")
    return 1 / Fraction(float(fps)).limit_denominator(_MAX_FPS_DENOMINATOR)


def convert_frames(frames: Iterable[Frame], period_seconds: Fraction) -> Iterator[SourceFrame]:
    """Copy each frame, as the caller may overwrite it once the next one is requested."""
    display = Display()
    frame_count = 0
    for frame in frames:
        pixels = _convert_to_array(frame, frame_count)
        height, width, _ = pixels.shape
        check_frame_size(width, height)
        start_seconds = frame_count * period_seconds
        frame_count += 1
        video_frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
        yield SourceFrame(video_frame, display, start_seconds, start_seconds + period_seconds)
    if frame_count == 0:
        raise InputError("frames is empty; at least one frame is required")


def _convert_to_array(frame: Frame, frame_index: int) -> np.ndarray:
    if not isinstance(frame, np.ndarray | torch.Tensor):
        raise InputError(
            f"frame {frame_index} has the type {type(frame).__name__}; expected a NumPy array or "
            "a torch tensor"
        )
    if frame.dtype not in (np.uint8, torch.uint8):
        raise InputError(
            f"frame {frame_index} has the dtype {frame.dtype}; expected uint8, from 0 to 255"
        )
    if frame.ndim != 3 or frame.shape[2] != 3 or 0 in frame.shape:
        raise InputError(
            f"frame {frame_index} has the shape {tuple(frame.shape)}; expected RGB with channels "
            "last, (height, width, 3)"
        )
    if isinstance(frame, torch.Tensor):
        frame = frame.cpu().numpy()
    return np.ascontiguousarray(frame)


def encode_resampled_frames(
    frames: Iterable[SourceFrame],
    writer: WindowWriter,
    runner: Runner,
    timeline: Timeline,
    *,
    may_read_ahead: bool,
) -> Iterator[np.ndarray]:
    """Yield the rows. With `may_read_ahead`, batches span windows and overlap the transform."""
    with BatchQueue(runner) as batch_queue:
        stream = RowStream(writer.buffer, batch_queue, timeline)
        for frame in frames:
            window = writer.add_frame(frame)
            if window is None:
                continue
            stream.submit_window(window)
            writer.release_expired_slots()
            if not may_read_ahead:
                batch_queue.flush_clips()
            yield from stream.aggregator.pop_rows()
        batch_queue.flush_clips()
        yield from stream.aggregator.pop_rows()
