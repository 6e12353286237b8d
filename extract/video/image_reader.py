"""Reading a directory of numbered images as a video."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Self

import av

from extract.common.errors import InputError
from extract.video.frame_rate import compute_frame_period
from extract.video.grey import GreyRange, is_high_depth_grey, measure_grey_range
from extract.video.images import list_images
from extract.video.reader import (
    Codec,
    Display,
    FrameTiming,
    SourceFrame,
    check_duration,
    check_frame_size,
)


class ImageReader:
    """Has the interface of `VideoReader`."""

    has_exact_seeking = True
    is_regular = True
    has_skipped = False
    codec = Codec("images", pixel_format=None)

    def __init__(self, path: Path, *, source_fps: float | None) -> None:
        self.path = path
        self.has_sought = False
        self.applied_fps = source_fps
        self._paths_by_index = list_images(path)
        self._period_seconds = compute_frame_period(source_fps)
        self._first_index = 0
        self.declared_seconds = float((max(self._paths_by_index) + 1) * self._period_seconds)
        check_duration(self.declared_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def skip_non_keyframes(self) -> None:
        """Every image is a keyframe."""

    def seek(self, seconds: float) -> None:
        indices = list(self._paths_by_index)
        position = bisect(indices, seconds / self._period_seconds) - 1
        self._first_index = indices[max(position, 0)]
        self.has_sought = True

    def iterate_frames(self, *, from_first_frame: bool = False) -> Iterator[SourceFrame]:
        origin_index = self._first_index if from_first_frame else 0
        indices = [index for index in self._paths_by_index if index >= self._first_index]
        frames = _decode_images([self._paths_by_index[index] for index in indices])
        grey_range = None
        for index, frame in zip(indices, frames, strict=True):
            if index == indices[0] and is_high_depth_grey(frame.format):
                grey_range = _measure_images_grey_range(tuple(self._paths_by_index.values()))
            display = Display.from_frame(frame, grey_range=grey_range)
            start_seconds = (index - origin_index) * self._period_seconds
            yield SourceFrame(frame, display, start_seconds, start_seconds + self._period_seconds)

    def iterate_frame_timings(self) -> Iterator[FrameTiming]:
        period_seconds = float(self._period_seconds)
        for index in self._paths_by_index:
            yield FrameTiming(index * period_seconds, period_seconds)


@lru_cache(maxsize=64)
def _measure_images_grey_range(paths: tuple[Path, ...]) -> GreyRange | None:
    return measure_grey_range(_decode_images(paths), paths[0].parent)


def _decode_images(paths: Sequence[Path]) -> Iterator[av.VideoFrame]:
    path = paths[0]
    try:
        with path.open("rb") as file, av.open(file, "r") as container:
            codec_name = container.streams.video[0].cctx.name
        for path in paths:
            # A reused PNG decoder would add each image to the previous one.
            decoder = av.VideoCodecContext.create(codec_name, "r")
            decoder.thread_count = 1  # frame threading would delay the output
            (frame,) = decoder.decode(av.Packet(path.read_bytes()))
            assert isinstance(frame, av.VideoFrame)
            check_frame_size(frame.width, frame.height)
            yield frame
    except av.FFmpegError, OSError, ValueError, IndexError:
        raise InputError(f"the image {path.name} cannot be read") from None
