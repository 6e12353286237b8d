"""The shared frame buffers of one encoder, which decoder calls use one at a time."""

import math
import threading
from contextlib import ExitStack

from extract.common.shared_memory import create_shared_memory
from extract.runtime.runner import Runner
from extract.video.frame_buffer import BufferShape, FrameBuffer, SharedFrameBuffer


class BufferPool:
    """Thread-safe. It grows and never blocks: the worker pool bounds the unfinished calls."""

    def __init__(self, shape: BufferShape, runner: Runner) -> None:
        self._shape = shape
        self._runner = runner
        self._lock = threading.Lock()
        self._resources = ExitStack()
        self._free_buffers: list[FrameBuffer] = []

    def acquire_buffer(self) -> FrameBuffer:
        with self._lock:
            if self._free_buffers:
                return self._free_buffers.pop()
            path = self._resources.enter_context(create_shared_memory(math.prod(self._shape)))
            buffer = SharedFrameBuffer(self._shape, path)
            self._resources.enter_context(self._runner.pin_buffer(buffer))
            return buffer

    def release_buffer(self, buffer: FrameBuffer) -> None:
        """Call this only after the last message of the call that wrote to `buffer`."""
        with self._lock:
            self._free_buffers.append(buffer)

    def close(self) -> None:
        with self._lock:
            self._free_buffers.clear()
            self._resources.close()
