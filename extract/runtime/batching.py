"""Running the network in background threads while the caller prepares more clips."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Self

import numpy as np

from extract.common.watchdog import report_progress
from extract.runtime.runner import Batch, Clip, Runner

_QUEUED_BYTES = 8 << 20  # lets the decoder run ahead of a network with small inputs
_MIN_QUEUED_BATCHES = 2

type OutputCallback = Callable[[np.ndarray], None]


class _StartedBatch(NamedTuple):
    future: Future[np.ndarray]
    callbacks: list[OutputCallback]


class BatchQueue:
    """Batches clips across videos. Callbacks run in the caller's thread, in submission order."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._executor = ThreadPoolExecutor(runner.thread_count)
        self._clips: list[Clip] = []
        self._callbacks: list[OutputCallback] = []
        self._started_batches = deque[_StartedBatch]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

    def submit_clip(self, clip: Clip, callback: OutputCallback) -> None:
        """Block while too many batches are queued, which bounds memory."""
        self._clips.append(clip)
        self._callbacks.append(callback)
        if len(self._clips) < self.runner.batch_size:
            return
        clip_bytes = len(clip) * clip[0].nbytes + self.runner.map_bytes
        batch_bytes = len(self._clips) * clip_bytes
        max_queued_count = max(_QUEUED_BYTES // batch_bytes, _MIN_QUEUED_BATCHES)
        self._start_batch()
        while len(self._started_batches) > self.runner.thread_count + max_queued_count:
            self._deliver_oldest_batch()
        self.deliver_outputs()

    def deliver_outputs(self) -> None:
        """Call back for the batches that have finished, without blocking."""
        while self._started_batches and self._started_batches[0].future.done():
            self._deliver_oldest_batch()

    def flush_clips(self) -> None:
        """Start any partial batch, and wait for all outputs."""
        if self._clips:
            self._start_batch()
        while self._started_batches:
            self._deliver_oldest_batch()

    def _start_batch(self) -> None:
        batch: Batch = self._clips
        if len(batch) == 1 and isinstance(batch[0], np.ndarray):
            batch = batch[0][None]  # a view, which the runner does not need to stack
        future = self._executor.submit(self.runner, batch)
        self._started_batches.append(_StartedBatch(future, self._callbacks))
        self._clips = []
        self._callbacks = []

    def _deliver_oldest_batch(self) -> None:
        batch = self._started_batches.popleft()
        for output, callback in zip(batch.future.result(), batch.callbacks, strict=True):
            callback(output)
        report_progress()
