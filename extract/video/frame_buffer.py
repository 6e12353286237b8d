"""Bounded storage for transformed frames, in private or in shared memory."""

import heapq
import math
import mmap
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from extract.features.preprocessing import Preprocessing
from extract.features.timeline import Timeline
from extract.video.reader import SourceFrame
from extract.video.transforms import Transform
from extract.video.windows import ClipSlots, IndexedWindow, WindowIndexer, count_live_slots

type BufferShape = tuple[int, ...]  # slots, height, width, channels


class FrameBuffer:
    """A fixed number of slots, each for one uint8 frame."""

    def __init__(self, shape: BufferShape) -> None:
        self.shape = shape
        self._free_slots = list(range(shape[0]))  # a heap

    @cached_property
    def frames(self) -> np.ndarray:
        """Indexed by slot."""
        return np.empty(self.shape, np.uint8)

    @property
    def free_slot_count(self) -> int:
        return len(self._free_slots)

    def acquire_slot(self) -> int:
        """Return the lowest free slot, so that consecutive frames tend to be contiguous."""
        return heapq.heappop(self._free_slots)

    def release_slot(self, slot: int) -> None:
        """Call this only after every copy from `slot` has completed."""
        heapq.heappush(self._free_slots, slot)

    def gather_clips(self, clips: Sequence[ClipSlots]) -> np.ndarray:
        """Return a copy, [clips, frames, height, width, channels]."""
        return self.frames.take(np.array(clips, np.intp), axis=0)


class SharedFrameBuffer(FrameBuffer):
    """A decoder process writes the frames, and its parent reads them.

    Only the path and the shape are pickled. Each decoder call therefore starts with all slots
    free, and a call that crashes cannot leak any.
    """

    def __init__(self, shape: BufferShape, path: Path) -> None:
        super().__init__(shape)
        self._path = path

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedFrameBuffer, (self.shape, self._path)

    @cached_property
    def frames(self) -> np.ndarray:
        with self._path.open("r+b") as file:
            memory = mmap.mmap(file.fileno(), math.prod(self.shape))
        return np.frombuffer(memory, np.uint8).reshape(self.shape)


def compute_buffer_shape(
    timeline: Timeline, preprocessing: Preprocessing, *, spare_bytes: int = 0
) -> BufferShape:
    """Return a shape that has a free slot whenever the expired slots have been released.

    `spare_bytes` adds slots, so that they need to be released less often.
    """
    frame_shape = preprocessing.input_shape[1:]
    live_slot_count = count_live_slots(timeline, preprocessing.compute_clip_offsets(timeline))
    spare_slot_count = max(spare_bytes // math.prod(frame_shape), 1)
    return live_slot_count + spare_slot_count, *frame_shape


class WindowWriter:
    """Transforms the frames of one video that clips sample, into `buffer`."""

    def __init__(
        self,
        timeline: Timeline,
        preprocessing: Preprocessing,
        transform: Transform,
        buffer: FrameBuffer | None = None,
    ) -> None:
        """By default the buffer is private, and of the minimum size."""
        self.transform = transform
        self.buffer = buffer or FrameBuffer(compute_buffer_shape(timeline, preprocessing))
        self.row_count = 0
        clip_offsets = preprocessing.compute_clip_offsets(timeline)
        self._indexer = WindowIndexer(timeline, clip_offsets, self.buffer.acquire_slot)
        self._expired_slots: list[int] = []

    def add_frame(self, frame: SourceFrame) -> IndexedWindow | None:
        """Take the next resampled frame, and return the window that it completes, if any.

        The buffer must have a free slot.
        """
        slot = self._indexer.add_frame(frame.start_seconds)
        if slot is not None:
            self.buffer.frames[slot] = self.transform(frame)
        window = self._indexer.pop_window()
        if window is not None:
            self.row_count += 1
            self._expired_slots += window.expired_slots
        return window

    def release_expired_slots(self) -> None:
        """Call this only after the clips of all returned windows have been copied."""
        while self._expired_slots:
            self.buffer.release_slot(self._expired_slots.pop())
