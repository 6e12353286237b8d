"""Decoding the clips of later steps while the network runs the current one."""

import logging
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple, Self

import numpy as np

from extract.common.console import format_name_list
from extract.common.errors import AbortedError, InputError
from extract.common.worker_pool import WorkerCall, WorkerPool
from extract.video.clips import read_clip
from extract.video.decoding import DecodeRequest
from pipeline.finetuning.samples import Sample

logger = logging.getLogger(__name__)

_RECENT_CLIP_COUNT = 100
_MAX_RECENT_FAILURES = 20

Clips = list[tuple[Sample, np.ndarray]]


class _PendingClip(NamedTuple):
    sample: Sample
    future: Future[np.ndarray]


class ClipReader:
    """Omits a clip that cannot be read, and records its video's error message in `failures`."""

    def __init__(self, requests: Mapping[str, DecodeRequest], decoder_count: int) -> None:
        self.failures: dict[str, str] = {}
        self._requests = requests
        self._decoder_count = decoder_count
        self._recent_failures = deque[bool](maxlen=_RECENT_CLIP_COUNT)
        self._decoders = WorkerPool("decoder")
        # One run serves all batch iterators, because validation is nested inside training.
        self._calls = SimpleQueue[tuple[Future[np.ndarray], WorkerCall] | None]()
        calls = iter(self._calls.get, None)
        items = self._decoders.run_calls(calls, decoder_count, yielded_errors=Exception)
        threading.Thread(target=_resolve_futures, args=[items], daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._decoders.close()
        self._calls.put(None)

    def iterate_batches(self, batches: Iterable[list[Sample]]) -> Iterator[Clips]:
        """Yield the readable clips of each batch, in order."""
        pending_batches = deque[list[_PendingClip]]()
        for samples in batches:
            pending_batches.append(
                [_PendingClip(sample, self._submit_sample(sample)) for sample in samples]
            )
            prefetch_count = 2 + 2 * self._decoder_count // max(len(samples), 1)
            if len(pending_batches) > prefetch_count:
                yield self._wait_for_clips(pending_batches.popleft())
        while pending_batches:
            yield self._wait_for_clips(pending_batches.popleft())

    def _submit_sample(self, sample: Sample) -> Future[np.ndarray]:
        request = self._requests[sample.video]
        future = Future[np.ndarray]()
        self._calls.put((future, partial(read_clip, request, sample.first_frame, sample.variation)))
        return future

    def _wait_for_clips(self, pending_clips: list[_PendingClip]) -> Clips:
        clips = []
        for sample, future in pending_clips:
            try:
                clips.append((sample, future.result()))
                self._recent_failures.append(False)
            except InputError as error:
                self._record_failure(sample.video, error)
        return clips

    def _record_failure(self, video_id: str, error: InputError) -> None:
        if video_id not in self.failures:
            logger.error("Cannot read a clip of %s: %s.", video_id, error)
        self.failures[video_id] = str(error)
        self._recent_failures.append(True)
        failure_count = self._recent_failures.count(True)
        if failure_count > _MAX_RECENT_FAILURES:
            raise AbortedError(
                f"Too many clips cannot be read: {failure_count} of the last "
                f"{len(self._recent_failures)}, in {format_name_list(self.failures, 3)}"
            ) from None


def _resolve_futures(items: Iterable[tuple[Future[np.ndarray], Any]]) -> None:
    for future, item in items:
        if item is None or future.done():  # a heartbeat, or a crash after the clip was sent
            continue
        if isinstance(item, Exception):
            future.set_exception(item)
        else:
            future.set_result(item)
