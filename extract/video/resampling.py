"""Resampling source frames to a timeline's frame rate."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise, repeat
from typing import NamedTuple

from extract.features.timeline import Timeline
from extract.video.reader import SourceFrame


class _FrameRun(NamedTuple):
    source_frame: SourceFrame
    repeat_count: int


class Resampler:
    """Each resampled frame is the source frame that is displayed at its midpoint.

    The last source frame is repeated until the last window is full.
    """

    def __init__(self, timeline: Timeline) -> None:
        self.duration_seconds = 0.0  # set when the source frames are exhausted
        self._timeline = timeline

    def resample_frames(self, source_frames: Iterable[SourceFrame]) -> Iterator[SourceFrame]:
        """Yield frames with `successor` set, which needs at least two frames of lookahead."""
        runs = chain(self._iterate_runs(source_frames), [None])
        for run, next_run in pairwise(runs):
            assert run is not None
            successor = next_run.source_frame if next_run else None
            yield from repeat(replace(run.source_frame, successor=successor), run.repeat_count)

    def resample_contiguous_frames(
        self, source_frames: Iterable[SourceFrame]
    ) -> Iterator[SourceFrame]:
        """Yield the same frames with no lookahead and no `successor`.

        Each source frame must start at the `end_seconds` of the previous one.
        """
        frame_count = 0
        source_frame = None
        for source_frame in source_frames:
            stop_frame = self._timeline.count_frames_before(source_frame.end_seconds)
            yield from repeat(source_frame, stop_frame - frame_count)
            frame_count = stop_frame
        if source_frame is not None:
            yield from repeat(*self._create_last_run(source_frame, frame_count))

    def _iterate_runs(self, source_frames: Iterable[SourceFrame]) -> Iterator[_FrameRun]:
        """Drop the source frames that are displayed at no midpoint."""
        frame_count = 0  # so the first source frame is displayed from 0, whenever it starts
        displayed_frame = None
        for source_frame in source_frames:
            stop_frame = self._timeline.count_frames_before(source_frame.start_seconds)
            if displayed_frame is not None and stop_frame > frame_count:
                yield _FrameRun(displayed_frame, stop_frame - frame_count)
                frame_count = stop_frame
            displayed_frame = source_frame
        if displayed_frame is not None:
            yield self._create_last_run(displayed_frame, frame_count)

    def _create_last_run(self, source_frame: SourceFrame, first_frame: int) -> _FrameRun:
        timeline = self._timeline
        self.duration_seconds = float(source_frame.end_seconds)
        frame_count = max(timeline.count_frames_before(source_frame.end_seconds), first_frame)
        last_window = timeline.get_frame_range(timeline.count_rows(frame_count) - 1)
        return _FrameRun(source_frame, last_window.stop - first_frame)
