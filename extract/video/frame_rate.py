"""Determining a video's frame period, from its headers or from `source_fps`."""

from fractions import Fraction

import av
from av.container import InputContainer

from extract.common.errors import InputError
from extract.video.container import has_timestamps

_FALLBACK_FPS = 25  # FFmpeg's default


def has_frame_rate(container: InputContainer, stream: av.VideoStream) -> bool:
    """Whether the container has timestamps, or else the codec's headers state a frame rate."""
    return has_timestamps(container) or bool(stream.cctx.framerate)


def get_stated_frame_period(stream: av.VideoStream) -> Fraction:
    fps = convert_to_fraction(stream.guessed_rate or stream.average_rate, default=_FALLBACK_FPS)
    return 1 / fps


def compute_frame_period(source_fps: float | None) -> Fraction:
    """Return the frame period, in seconds, of a video that states no frame rate."""
    if source_fps is None:
        raise InputError(
            "the video states no frame rate. Set the rate of the recording with --source-fps"
        )
    return 1 / Fraction(str(source_fps))


def convert_to_fraction(value: av.AVRational | None, *, default: Fraction | int) -> Fraction:
    """Return `default` for an undefined value, which FFmpeg reports as None or 0."""
    return Fraction(value.numerator, value.denominator) if value else Fraction(default)
