"""The settings of an import, and the timeline and duration that they give each video."""

from dataclasses import dataclass

from pydantic import Field

from extract.common.errors import InputError
from extract.common.settings import Settings
from extract.features.arrays import ArraySource
from extract.features.recipe import IMPORTED
from extract.features.timeline import Timeline

_MAX_FPS = 1000
_DURATION_RELATIVE_TOLERANCE = 0.1
_FPS_RELATIVE_TOLERANCE = 1e-3


class VideoInfo(Settings):
    """One video's entry in --video-info."""

    fps: float | None = Field(None, gt=0, le=_MAX_FPS)
    duration: float | None = Field(None, gt=0)  # in seconds


class ImportSettings(Timeline):
    fps: float | None = Field(None, gt=0, le=_MAX_FPS)  # type: ignore[assignment]
    name: str = IMPORTED
    layout: str | None = None
    rescaled: bool = False  # each video's rows span its duration, whatever the row count

    def compute_span_seconds(self, row_count: int, fps: float) -> float:
        return self.get_frame_range(row_count - 1).stop / fps

    def is_duration_match(self, row_count: int, fps: float, duration_seconds: float) -> bool:
        tolerance_seconds = (
            _DURATION_RELATIVE_TOLERANCE * duration_seconds + (self.window + self.stride) / fps
        )
        span_seconds = self.compute_span_seconds(row_count, fps)
        return abs(span_seconds - duration_seconds) <= tolerance_seconds


@dataclass(frozen=True)
class VideoTiming:
    timeline: Timeline
    duration_seconds: float


def resolve_timing(
    row_count: int, source: ArraySource, info: VideoInfo, settings: ImportSettings
) -> VideoTiming:
    """Raise InputError if the frame rate is missing, or contradicts another rate or a duration."""
    if settings.rescaled:
        return _resolve_rescaled_timing(row_count, info)
    fps = _resolve_fps(source, info, settings)
    _check_listed_fps(row_count, info, settings)
    span_seconds = settings.compute_span_seconds(row_count, fps)
    duration_seconds = info.duration or span_seconds
    if not settings.is_duration_match(row_count, fps, duration_seconds):
        raise InputError(
            f"the {row_count} rows span {span_seconds:.1f} s and the video's duration is "
            f"{duration_seconds:.1f} s; check --window, --stride and --fps"
        )
    timeline = Timeline(window=settings.window, stride=settings.stride, fps=fps)
    return VideoTiming(timeline, duration_seconds)


def is_fps_conflict(fps: float | None, other_fps: float | None) -> bool:
    """Whether both frame rates are set and differ by more than rounding."""
    if not fps or not other_fps:
        return False
    return abs(fps - other_fps) > _FPS_RELATIVE_TOLERANCE * max(fps, other_fps)


def _resolve_rescaled_timing(row_count: int, info: VideoInfo) -> VideoTiming:
    if not info.duration or row_count / info.duration > _MAX_FPS:
        raise InputError(
            "--video-info has no usable duration for it; --rescaled needs at least "
            f"{row_count / _MAX_FPS:g} s for {row_count} rows"
        )
    timeline = Timeline(window=1, stride=1, fps=row_count / info.duration)
    return VideoTiming(timeline, info.duration)


def _resolve_fps(source: ArraySource, info: VideoInfo, settings: ImportSettings) -> float:
    stored_fps = source.read_stored_fps()
    fps = settings.fps or stored_fps or info.fps
    if fps is None:
        raise InputError("the frame rate is unknown; pass --fps or list it in --video-info")
    if not 0 < fps <= _MAX_FPS:  # only `stored_fps` is not yet validated
        raise InputError(f"{source.fps_path} has {fps:g} fps, outside the range 0 to {_MAX_FPS}")
    if is_fps_conflict(stored_fps, fps):
        raise InputError(f"{source.fps_path} has {stored_fps:g} fps, not {fps:g}; omit --fps")
    return fps


def _check_listed_fps(row_count: int, info: VideoInfo, settings: ImportSettings) -> None:
    """Accept a conflict between --fps and --video-info only if the duration supports --fps.

    --video-info may list the original frame rate of a video that was resampled for extraction.
    """
    if not (info.fps and settings.fps and is_fps_conflict(info.fps, settings.fps)):
        return
    if info.duration:
        flag_span_seconds = settings.compute_span_seconds(row_count, settings.fps)
        listed_span_seconds = settings.compute_span_seconds(row_count, info.fps)
        flag_error_seconds = abs(flag_span_seconds - info.duration)
        listed_error_seconds = abs(listed_span_seconds - info.duration)
        stride_seconds = settings.stride / settings.fps
        if flag_error_seconds <= listed_error_seconds + stride_seconds:
            return
    raise InputError(
        f"--video-info has {info.fps:g} fps, not {settings.fps:g}; omit --fps or --video-info"
    )
