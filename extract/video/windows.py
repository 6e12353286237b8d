"""Mapping the timestamps of resampled frames to clips and rows. No pixels are involved."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from extract.features.timeline import Timeline

type ClipOffsets = Sequence[tuple[int, ...]]  # for each clip of a row, its offsets in the window
type ClipSlots = tuple[int, ...]  # the slot of each frame of a clip


class IndexedWindow(NamedTuple):
    """What one row needs. Clips are indexed from 0, in the order of `new_clips` across windows."""

    new_clips: tuple[ClipSlots, ...]  # those that no previous window had
    clip_indices: tuple[int, ...]  # the row is the mean of these clips' outputs
    expired_slots: tuple[int, ...]  # no later window refers to their frames
    expired_clips: tuple[int, ...]  # no later window refers to their outputs


class _StoredFrame(NamedTuple):
    start_seconds: Fraction  # identifies the source frame
    slot: int


class WindowIndexer:
    """Indexes one video. Only frames that clips sample get a slot, and a repeated frame gets one.

    A clip that several rows need is listed once.
    """

    def __init__(
        self, timeline: Timeline, clip_offsets: ClipOffsets, acquire_slot: Callable[[], int]
    ) -> None:
        self._timeline = timeline
        self._clip_offsets = clip_offsets
        self._acquire_slot = acquire_slot
        self._sampled_phases = compute_sampled_phases(timeline, clip_offsets)
        self._frame_count = 0
        self._clip_count = 0
        self._window_start = 0
        self._latest_frame: _StoredFrame | None = None
        self._frames: dict[int, _StoredFrame] = {}  # by resampled frame index
        self._live_slots: set[int] = set()
        self._clip_indices: dict[tuple[Fraction, ...], int] = {}  # by the frames' start_seconds

    def add_frame(self, start_seconds: Fraction) -> int | None:
        """Take the next resampled frame, and return the slot to store it in if that is needed."""
        frame_index = self._frame_count
        self._frame_count += 1
        phase = frame_index % self._timeline.stride
        if frame_index < self._window_start or phase not in self._sampled_phases:
            return None
        new_slot = None
        if self._latest_frame is None or self._latest_frame.start_seconds != start_seconds:
            new_slot = self._acquire_slot()
            self._live_slots.add(new_slot)
            self._latest_frame = _StoredFrame(start_seconds, new_slot)
        self._frames[frame_index] = self._latest_frame
        return new_slot

    def pop_window(self) -> IndexedWindow | None:
        """Return the window that the latest frame completed. Call it after every `add_frame`."""
        if self._frame_count < self._window_start + self._timeline.window:
            return None
        new_clips = []
        clip_indices = []
        for offsets in self._clip_offsets:
            frames = [self._frames[self._window_start + offset] for offset in offsets]
            timestamps = tuple(frame.start_seconds for frame in frames)
            clip_index = self._clip_indices.setdefault(timestamps, self._clip_count)
            if clip_index == self._clip_count:
                self._clip_count += 1
                new_clips.append(tuple(frame.slot for frame in frames))
            clip_indices.append(clip_index)
        expired_clips = self._expire_clips()
        self._window_start += self._timeline.stride
        return IndexedWindow(
            tuple(new_clips), tuple(clip_indices), self._expire_slots(), expired_clips
        )

    def _expire_clips(self) -> tuple[int, ...]:
        oldest_seconds = next(iter(self._frames.values())).start_seconds
        expired_keys = [key for key in self._clip_indices if key[0] < oldest_seconds]
        return tuple(self._clip_indices.pop(key) for key in expired_keys)

    def _expire_slots(self) -> tuple[int, ...]:
        assert self._latest_frame is not None
        self._frames = {
            index: frame for index, frame in self._frames.items() if index >= self._window_start
        }
        live_slots = {frame.slot for frame in self._frames.values()}
        live_slots.add(self._latest_frame.slot)  # the next window may repeat it
        expired_slots = self._live_slots - live_slots
        self._live_slots = live_slots
        return tuple(expired_slots)


def compute_sampled_phases(timeline: Timeline, clip_offsets: ClipOffsets) -> set[int]:
    """Return the values of `frame_index % stride` at which some window samples a frame."""
    return {offset % timeline.stride for offsets in clip_offsets for offset in offsets}


def count_live_slots(timeline: Timeline, clip_offsets: ClipOffsets) -> int:
    """Return the maximum number of unexpired slots that a `WindowIndexer` can have."""
    phases = compute_sampled_phases(timeline, clip_offsets)
    sampled_offsets = [
        offset for offset in range(timeline.window) if offset % timeline.stride in phases
    ]
    return len(sampled_offsets) + 1  # and the last frame of the previous window
