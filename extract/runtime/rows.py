"""Computing one video's rows from its indexed windows."""

from collections import deque
from collections.abc import Iterator
from functools import partial

import numpy as np

from extract.features.timeline import Timeline
from extract.runtime.batching import BatchQueue
from extract.runtime.pooling import ForegroundPooler
from extract.runtime.runner import Frame
from extract.video.frame_buffer import FrameBuffer
from extract.video.windows import IndexedWindow


class RowAggregator:
    """Averages clip outputs into rows, and discards each output when its clip expires."""

    def __init__(self) -> None:
        self._windows = deque[IndexedWindow]()
        self._outputs: dict[int, np.ndarray] = {}  # by clip index
        self._output_count = 0

    @property
    def pending_row_count(self) -> int:
        return len(self._windows)

    @property
    def retained_output_count(self) -> int:
        return len(self._outputs)

    def add_window(self, window: IndexedWindow) -> None:
        self._windows.append(window)

    def add_output(self, output: np.ndarray) -> None:
        """Take the output of the next clip."""
        self._outputs[self._output_count] = output
        self._output_count += 1

    def pop_rows(self) -> Iterator[np.ndarray]:
        """Yield the complete rows in order, as float32 [dimension]."""
        while self._windows and max(self._windows[0].clip_indices) < self._output_count:
            window = self._windows.popleft()
            outputs = [self._outputs[index] for index in window.clip_indices]
            row = np.empty(len(outputs[0]), np.float32)
            np.mean(outputs, axis=0, out=row)
            for index in window.expired_clips:
                del self._outputs[index]
            yield row


class RowStream:
    """The state of one video, or one chunk, between a frame buffer and its rows."""

    def __init__(self, buffer: FrameBuffer, batch_queue: BatchQueue, timeline: Timeline) -> None:
        self.aggregator = RowAggregator()
        self._buffer = buffer
        self._batch_queue = batch_queue
        self._uploaded_frames: dict[int, Frame] = {}  # by slot
        self._stride_seconds = timeline.stride / timeline.fps
        self._window_count = 0
        map_shapes = batch_queue.runner.map_shapes
        self._pooler = ForegroundPooler(map_shapes) if map_shapes else None

    def submit_window(self, window: IndexedWindow) -> None:
        """Copy the window's new clips out of the buffer, and queue them.

        A queued clip occupies no slot, so a partial batch can never block the buffer's writer.
        """
        self.aggregator.add_window(window)
        add_output = partial(self._add_output, self._window_count * self._stride_seconds)
        self._window_count += 1
        if window.new_clips:
            runner = self._batch_queue.runner
            for clip in runner.copy_clips(self._buffer, window.new_clips, self._uploaded_frames):
                self._batch_queue.submit_clip(clip, add_output)
        for slot in window.expired_slots:
            self._uploaded_frames.pop(slot, None)

    def release_frames(self) -> None:
        """Free device memory after the last window."""
        self._uploaded_frames.clear()

    def _add_output(self, window_seconds: float, output: np.ndarray) -> None:
        if self._pooler:
            output = self._pooler.pool_maps(output, window_seconds)
        self.aggregator.add_output(output)
