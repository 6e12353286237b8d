"""Inferring the layout and dimension of a set of imported arrays from a sample of them."""

import logging
import statistics
from collections.abc import Mapping
from dataclasses import dataclass

from extract.common.errors import CommandError, InputError
from extract.features.array_layout import Layout, Shape, infer_layout, parse_layout
from extract.features.arrays import ArraySource
from extract.features.import_timing import ImportSettings, VideoInfo

logger = logging.getLogger(__name__)

_MIN_SAMPLE_COUNT = 15
_MAX_DURATION_RATIO = 1.2  # between videos that have equal row counts at a fixed rate


@dataclass(frozen=True)
class ArrayFormat:
    layout: Layout
    dimension: int


@dataclass(frozen=True)
class _Sample:
    source: ArraySource
    info: VideoInfo
    shape: Shape  # of the first stream, as it is stored


def inspect_arrays(
    sources: Mapping[str, ArraySource], infos: Mapping[str, VideoInfo], settings: ImportSettings
) -> ArrayFormat:
    """Return the layout, and the most frequent dimension."""
    samples = _sample_arrays(sources, infos)
    stored_shapes = [sample.shape for sample in samples]
    if settings.layout:
        layout = parse_layout(settings.layout)
    else:
        time_axes = {axis for axis in (0, 1) if _is_time_axis(axis, samples, settings)}
        layout = infer_layout(stored_shapes, time_axes)
    feature_shapes = _read_feature_shapes(samples[:_MIN_SAMPLE_COUNT], layout)
    if len(set(stored_shapes)) == 1 and not settings.rescaled:
        row_count, _ = feature_shapes[0]
        _require_fixed_rate(samples, row_count, settings)
    return ArrayFormat(layout, statistics.mode(dimension for _, dimension in feature_shapes))


def _sample_arrays(
    sources: Mapping[str, ArraySource], infos: Mapping[str, VideoInfo]
) -> list[_Sample]:
    """Read `_MIN_SAMPLE_COUNT` arrays, and continue while all have the same shape."""
    samples: list[_Sample] = []
    shapes = set()
    error_message = ""
    for video_id, source in sources.items():
        try:
            shape = source.read_streams()[0].shape
        except InputError as error:
            error_message = str(error)
            continue
        samples.append(_Sample(source, infos[video_id], shape))
        shapes.add(shape)
        if len(samples) >= _MIN_SAMPLE_COUNT and len(shapes) > 1:
            break
    if not samples:
        raise _create_unreadable_error(error_message)
    return samples


def _read_feature_shapes(samples: list[_Sample], layout: Layout) -> list[Shape]:
    """Return the [rows, dimension] shape of each sample that is valid in `layout`."""
    shapes = []
    error_message = ""
    for sample in samples:
        try:
            shapes.append(sample.source.read_features(layout).shape)
        except InputError as error:
            error_message = str(error)
    if not shapes:
        raise _create_unreadable_error(error_message)
    return shapes


def _create_unreadable_error(error_message: str) -> CommandError:
    return CommandError(f"None of the arrays can be imported: {error_message}.")


def _is_time_axis(axis: int, samples: list[_Sample], settings: ImportSettings) -> bool:
    """Whether the length of `axis` matches the duration in a majority of the timed samples."""
    if settings.rescaled:
        return False
    matches = []
    for sample in samples:
        fps = settings.fps or sample.info.fps
        duration_seconds = sample.info.duration
        if fps and duration_seconds and axis < len(sample.shape):
            matches.append(settings.is_duration_match(sample.shape[axis], fps, duration_seconds))
    return matches.count(True) > len(matches) / 2


def _require_fixed_rate(samples: list[_Sample], row_count: int, settings: ImportSettings) -> None:
    """Equal row counts mean either equal durations, or sequences rescaled to one length."""
    frame_counts = [
        sample.info.duration * (settings.fps or sample.info.fps or 1)
        for sample in samples
        if sample.info.duration
    ]
    tolerance_frames = settings.window + settings.stride
    if frame_counts:
        if max(frame_counts) > _MAX_DURATION_RATIO * min(frame_counts) + tolerance_frames:
            raise CommandError(
                f"Every array has {row_count} rows although the videos differ in duration, so they "
                "were rescaled to one length. Pass --rescaled to map the rows to each duration."
            )
    elif len(samples) > 2:
        logger.warning(
            "Every array has %s rows, so all videos are assumed to have the same duration. If the "
            "arrays were rescaled to one length, pass --rescaled and --video-info.",
            row_count,
        )
