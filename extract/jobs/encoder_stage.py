"""One encoder's part of an extraction: from decoded windows to the feature writer."""

import logging
from collections import deque
from functools import partial
from typing import Self

from extract.common.console import format_count
from extract.common.watchdog import report_progress
from extract.common.worker_pool import WorkerPool
from extract.encoder import Encoder
from extract.features.preprocessing import Preprocessing
from extract.jobs.buffer_pool import BufferPool
from extract.jobs.chunks import ChunkOutputs, DecodeAttempt, DecodeChunk
from extract.jobs.feature_writer import FeatureWriter
from extract.jobs.precision_samples import sample_windows
from extract.jobs.state import ExtractionState
from extract.runtime.batching import BatchQueue
from extract.runtime.rows import RowStream
from extract.video.frame_buffer import FrameBuffer, compute_buffer_shape
from extract.video.windows import IndexedWindow

logger = logging.getLogger(__name__)

_SPARE_BUFFER_BYTES = 8 << 20  # what a decoder can write between two barriers


class EncoderStage:
    """Use it in a `with` block, which frees its shared memory and its threads."""

    def __init__(
        self,
        encoder: Encoder,
        encoder_index: int,
        preprocessing: Preprocessing,
        state: ExtractionState,
        decoders: WorkerPool,
    ) -> None:
        """`preprocessing` has the input size of every job in `state`."""
        videos = [job.video for job in state.jobs if encoder_index in job.encoder_indices]
        load_samples = partial(
            sample_windows, encoder, preprocessing, videos, decoders.get_first_worker()
        )
        runner = encoder.get_runner(load_samples, preprocessing)
        report_progress()
        buffer_shape = compute_buffer_shape(
            encoder.settings.timeline,
            preprocessing,
            spare_bytes=_SPARE_BUFFER_BYTES,
        )
        self._encoder_index = encoder_index
        self._buffer_pool = BufferPool(buffer_shape, runner)
        self._chunk_buffers: dict[DecodeChunk, FrameBuffer] = {}
        self._batch_queue = BatchQueue(runner)
        self._writer = FeatureWriter(encoder, encoder_index, runner, state)
        self._decoded_attempts = deque[DecodeAttempt]()  # waiting for their last outputs
        logger.info(
            "Extracting %s with %s on %s, in %s.",
            format_count(len(videos), "video"),
            encoder.recipe.backbone,
            self._writer.device_description,
            runner.precision,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._batch_queue.close()
        self._buffer_pool.close()

    def open_chunk(self, chunk: DecodeChunk) -> FrameBuffer:
        """Return the buffer for the chunk's decoder call. The worker pool's threads call this."""
        buffer = self._buffer_pool.acquire_buffer()
        self._chunk_buffers[chunk] = buffer
        stream = RowStream(buffer, self._batch_queue, chunk.request.timeline)
        chunk.outputs[self._encoder_index] = ChunkOutputs(stream)
        return buffer

    def close_chunk(self, chunk: DecodeChunk) -> None:
        """Reclaim the buffer, however the call ended. A repeated call has no effect."""
        buffer = self._chunk_buffers.pop(chunk, None)
        if buffer is not None:
            chunk.outputs[self._encoder_index].stream.release_frames()
            self._buffer_pool.release_buffer(buffer)

    def submit_window(self, chunk: DecodeChunk, window: IndexedWindow) -> None:
        outputs = chunk.outputs[self._encoder_index]
        outputs.stream.submit_window(window)
        outputs.collect_rows()

    def add_decoded_attempt(self, attempt: DecodeAttempt) -> None:
        self._decoded_attempts.append(attempt)

    def write_complete_videos(self) -> None:
        """Write the decoded videos whose outputs have all arrived, without blocking."""
        self._batch_queue.deliver_outputs()
        while self._decoded_attempts:
            attempt = self._decoded_attempts[0]
            for chunk in attempt.chunks:
                chunk.outputs[self._encoder_index].collect_rows()
            if not attempt.has_all_rows(self._encoder_index):
                return
            self._writer.write_video(self._decoded_attempts.popleft())

    def write_remaining_videos(self) -> None:
        self._batch_queue.flush_clips()
        self.write_complete_videos()
