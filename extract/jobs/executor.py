"""Executing extraction jobs: routing the decoders' messages to one stage for each encoder."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from tqdm import tqdm

from extract.common.console import create_progress_bar
from extract.common.cpu import count_codec_threads, count_video_decoders
from extract.common.errors import InputError
from extract.common.watchdog import watch_progress
from extract.common.worker_pool import WorkerCall, WorkerPool
from extract.encoder import Encoder
from extract.jobs.cache_status import warn_of_gaps
from extract.jobs.chunks import DecodeAttempt, DecodeChunk, compute_chunk_seconds
from extract.jobs.encoder_stage import EncoderStage
from extract.jobs.planner import ExtractionJob
from extract.jobs.size_groups import Preprocessings, group_jobs_by_input_size
from extract.jobs.state import ExtractionState
from extract.video.decoding import (
    DecodedWindow,
    DecodeMessage,
    DecodeProgress,
    DecodeRequest,
    DecodeResult,
    SequentialRetry,
    decode_video,
)


def execute_jobs(encoders: Sequence[Encoder], state: ExtractionState, decoders: WorkerPool) -> None:
    """Decode each video once for all its encoders. The outcome is stored in `state.result`."""
    preprocessings = tuple(encoder.backbone.preprocessing for encoder in encoders)
    with watch_progress("extraction"):
        groups = group_jobs_by_input_size(preprocessings, state, decoders)
        for group_preprocessings, jobs in groups.items():
            _execute_group(encoders, group_preprocessings, replace(state, jobs=jobs), decoders)


def _execute_group(
    encoders: Sequence[Encoder],
    preprocessings: Preprocessings,
    state: ExtractionState,
    decoders: WorkerPool,
) -> None:
    with ExitStack() as stack:
        stages = {}
        for index in sorted({index for job in state.jobs for index in job.encoder_indices}):
            stage = EncoderStage(encoders[index], index, preprocessings[index], state, decoders)
            stages[index] = stack.enter_context(stage)
        total_seconds = sum(job.expected_seconds for job in state.jobs)
        progress_bar = create_progress_bar("Extracting", total_seconds, "s of video")
        router = _MessageRouter(state, stages, decoders, stack.enter_context(progress_bar))

        max_decoder_count = _count_decoders(encoders)
        chunk_seconds = compute_chunk_seconds(state.jobs, max_decoder_count)
        if any(preprocessings[index].pooling == "foreground" for index in stages):
            chunk_seconds = math.inf  # each row depends on all the previous frames
        chunk_count = max(len(state.jobs), int(total_seconds / chunk_seconds))
        decoder_count = min(max_decoder_count, chunk_count)
        thread_count = count_codec_threads(decoder_count)
        jobs = list(state.jobs)
        if max_decoder_count > 1:  # longest first, so that the decoders finish together
            jobs.sort(key=lambda job: -job.expected_seconds)
        # Lazy, because another process may complete a job in the meantime.
        attempts = (
            DecodeAttempt(
                job,
                _create_request(job, encoders, preprocessings, thread_count),
                chunk_seconds=chunk_seconds,
            )
            for job in jobs
            if not state.reuse_if_done(job)
        )
        router.run_attempts(attempts, decoder_count)
        router.run_retries(max_decoder_count)
        for stage in stages.values():
            stage.write_remaining_videos()


class _CallTag(NamedTuple):
    attempt: DecodeAttempt
    chunk: DecodeChunk


class _Retry(NamedTuple):
    job: ExtractionJob
    request: DecodeRequest


@dataclass
class _MessageRouter:
    state: ExtractionState
    stages: dict[int, EncoderStage]  # by encoder index
    decoders: WorkerPool
    progress_bar: tqdm
    retries: list[_Retry] = field(default_factory=list)

    def run_attempts(self, attempts: Iterable[DecodeAttempt], decoder_count: int) -> None:
        with closing(
            self.decoders.run_calls(self._iterate_calls(attempts), decoder_count)
        ) as messages:
            for (attempt, chunk), message in messages:
                if not attempt.is_finished:
                    self._route_message(attempt, chunk, message)
                if isinstance(message, DecodeResult | SequentialRetry | InputError):
                    for stage in self._list_stages(attempt):
                        stage.close_chunk(chunk)
                for stage in self.stages.values():
                    stage.write_complete_videos()

    def run_retries(self, max_decoder_count: int) -> None:
        attempts = (DecodeAttempt(retry.job, retry.request) for retry in self.retries)
        self.run_attempts(attempts, min(max_decoder_count, len(self.retries)))

    def _list_stages(self, attempt: DecodeAttempt) -> list[EncoderStage]:
        """Return them in the order of the request's preprocessings and buffers."""
        return [self.stages[index] for index in attempt.job.encoder_indices]

    def _iterate_calls(
        self, attempts: Iterable[DecodeAttempt]
    ) -> Iterator[tuple[_CallTag, WorkerCall]]:
        for attempt in attempts:
            for chunk in attempt.chunks:
                if attempt.is_finished:  # an earlier chunk has failed
                    break
                buffers = [stage.open_chunk(chunk) for stage in self._list_stages(attempt)]
                yield _CallTag(attempt, chunk), partial(decode_video, chunk.request, buffers)

    def _route_message(
        self, attempt: DecodeAttempt, chunk: DecodeChunk, message: DecodeMessage | InputError
    ) -> None:
        match message:
            case DecodedWindow():
                stage = self._list_stages(attempt)[message.buffer_index]
                stage.submit_window(chunk, message.window)
                return
            case DecodeProgress():
                chunk.decoded_seconds = message.seconds
            case DecodeResult():
                chunk.record_result(message)
                if attempt.is_decoded:
                    self._finish_decoding(attempt)
            case InputError() if not chunk.request.is_chunk and not chunk.request.nvdec:
                attempt.is_finished = True
                self.state.record_failure(attempt.job.video, attempt.job.fingerprint, message)
            case _:  # a SequentialRetry, or an error that seeking or NVDEC may have caused
                self._schedule_retry(attempt)
        self._update_progress(attempt)

    def _finish_decoding(self, attempt: DecodeAttempt) -> None:
        if not attempt.has_matching_boundaries:
            self._schedule_retry(attempt)
            return
        attempt.is_finished = True
        warn_of_gaps(attempt.job.video, attempt.scan.gaps)
        for stage in self._list_stages(attempt):
            stage.add_decoded_attempt(attempt)

    def _schedule_retry(self, attempt: DecodeAttempt) -> None:
        attempt.is_finished = True
        sequential_request = replace(attempt.request, may_skip=False, nvdec=False)
        self.retries.append(_Retry(attempt.job, sequential_request))
        self.progress_bar.total += attempt.job.expected_seconds

    def _update_progress(self, attempt: DecodeAttempt) -> None:
        """Advance the bar, and correct its total if the header's duration was wrong."""
        progress_bar = self.progress_bar
        previous_seconds = attempt.reported_seconds
        decoded_seconds = sum(chunk.decoded_seconds for chunk in attempt.chunks)
        attempt.reported_seconds = max(decoded_seconds, previous_seconds)
        previous_estimate = max(previous_seconds, attempt.job.expected_seconds)
        estimate = attempt.reported_seconds
        if not attempt.is_finished:
            estimate = max(estimate, attempt.job.expected_seconds)
        increment = attempt.reported_seconds - previous_seconds
        corrected_total = progress_bar.total + (estimate - previous_estimate)
        progress_bar.total = max(corrected_total, progress_bar.n + increment)
        progress_bar.update(increment)


def _create_request(
    job: ExtractionJob,
    encoders: Sequence[Encoder],
    preprocessings: Preprocessings,
    thread_count: int,
) -> DecodeRequest:
    first_encoder = encoders[job.encoder_indices[0]]
    settings = first_encoder.settings
    return DecodeRequest(
        job.video.path,
        settings.timeline,
        tuple(preprocessings[index] for index in job.encoder_indices),
        decoder=settings.decoder,
        device=str(first_encoder.device),
        nvdec=settings.nvdec,
        may_skip=True,
        thread_count=thread_count,
        source_fps=job.video.source_fps,
        should_scan=True,
    )


def _count_decoders(encoders: Sequence[Encoder]) -> int:
    if any(encoder.backbone.preprocessing.flow == "raft" for encoder in encoders):
        return 1  # each decoder would load a copy of RAFT
    return count_video_decoders(encoders[0].device.type)
