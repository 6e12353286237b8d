"""Normalizing greyscale video of 9 to 16 bits that uses a small fraction of its range."""

import logging
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

logger = logging.getLogger(__name__)

_MAX_RANGE_FRACTION = 0.25
# A log record also resets the parent process's inactivity timeout for this decoder.
_LOG_INTERVAL_SECONDS = 30


class GreyRange(NamedTuple):
    min_level: int  # scaled to black
    max_level: int  # scaled to white


def is_high_depth_grey(pixel_format: av.VideoFormat | None) -> bool:
    """Whether the format is greyscale with integer samples of 9 to 16 bits."""
    if pixel_format is None or not pixel_format.name.startswith("gray"):
        return False
    is_float = "f" in pixel_format.name
    return 8 < pixel_format.components[0].bits <= 16 and not is_float


def measure_grey_range(frames: Iterable[av.VideoFrame], path: Path) -> GreyRange | None:
    """Return the range over all `frames`, or None if they need no scaling."""
    min_level = 2**16
    max_level = 0
    log_time = time.monotonic()
    for index, frame in enumerate(frames):
        if not is_high_depth_grey(frame.format):
            return None
        frame_range = _measure_frame_range(_get_levels(frame))
        min_level = min(min_level, frame_range.min_level)
        max_level = max(max_level, frame_range.max_level)
        level_count = 2 ** frame.format.components[0].bits
        if max_level - min_level > _MAX_RANGE_FRACTION * level_count:
            return None
        if time.monotonic() - log_time > _LOG_INTERVAL_SECONDS:
            logger.info("Measuring the grey levels of %s: frame %s.", path, index)
            log_time = time.monotonic()
    return GreyRange(min_level, max_level) if min_level < max_level else None


def scale_grey_range(frame: av.VideoFrame, grey_range: GreyRange) -> av.VideoFrame:
    """Return an 8-bit frame in which `grey_range` spans 0 to 255."""
    min_level, max_level = grey_range
    gain = 255 / (max_level - min_level)
    levels = (_get_levels(frame).astype(np.float32) - min_level) * gain
    return av.VideoFrame.from_ndarray(levels.round().clip(0, 255).astype(np.uint8), format="gray")


def _measure_frame_range(levels: np.ndarray) -> GreyRange:
    """Ignore a sensor's isolated stuck pixels: a level counts if a whole 2x2 block reaches it."""
    if min(levels.shape) < 2:
        return GreyRange(int(levels.min()), int(levels.max()))
    corners = np.stack(
        [levels[:-1:2, :-1:2], levels[:-1:2, 1::2], levels[1::2, :-1:2], levels[1::2, 1::2]]
    )
    return GreyRange(int(corners.max(axis=0).min()), int(corners.min(axis=0).max()))


def _get_levels(frame: av.VideoFrame) -> np.ndarray:
    dtype = ">u2" if frame.format.is_big_endian else "<u2"
    padded_rows = np.frombuffer(memoryview(frame.planes[0]), dtype).reshape(frame.height, -1)
    return padded_rows[:, : frame.width]
