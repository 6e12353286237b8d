"""The decoder calls of a job: one, or several parallel chunks of a long video."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from extract.jobs.planner import ExtractionJob
from extract.runtime.rows import RowStream
from extract.video.decoding import DecodeRequest, DecodeResult
from extract.video.scanning import ScanResult

_MIN_CHUNK_SECONDS = 30.0  # each chunk costs a seek
_CHUNKS_PER_DECODER = 4


@dataclass(eq=False)
class ChunkOutputs:
    """One encoder's rows of one chunk."""

    stream: RowStream
    rows: list[np.ndarray] = field(default_factory=list)

    def collect_rows(self) -> None:
        self.rows += self.stream.aggregator.pop_rows()


@dataclass(eq=False)
class DecodeChunk:
    request: DecodeRequest
    outputs: dict[int, ChunkOutputs] = field(default_factory=dict)  # by encoder index
    decoded_seconds: float = 0.0
    result: DecodeResult | None = None

    def record_result(self, result: DecodeResult) -> None:
        self.result = result
        if self.request.is_chunk:
            timeline = self.request.timeline
            self.decoded_seconds = result.row_count * timeline.stride / timeline.fps
        else:
            self.decoded_seconds = result.duration_seconds

    def get_boundary_checksum(self, row: int) -> int | None:
        assert self.result is not None
        return self.result.boundary_checksums.get(row)


class DecodeAttempt:
    """One attempt to decode a job's video. If it is inexact, a sequential attempt follows."""

    def __init__(
        self, job: ExtractionJob, request: DecodeRequest, *, chunk_seconds: float = math.inf
    ) -> None:
        self.job = job
        self.request = request
        self.chunks = _split_request(request, job.expected_seconds, chunk_seconds)
        self.start_time = time.time()
        self.is_finished = False
        self.reported_seconds = 0.0  # on the progress bar

    @property
    def is_decoded(self) -> bool:
        return all(chunk.result is not None for chunk in self.chunks)

    @property
    def scan(self) -> ScanResult:
        result = self.chunks[0].result
        assert result is not None and result.scan is not None
        return result.scan

    @property
    def duration_seconds(self) -> float:
        result = self.chunks[-1].result
        assert result is not None
        return result.duration_seconds

    @property
    def has_matching_boundaries(self) -> bool:
        """Whether each chunk's seek gave the frame that the previous chunk decoded up to."""
        for previous_chunk, chunk in pairwise(self.chunks):
            row = chunk.request.first_row
            if previous_chunk.get_boundary_checksum(row) != chunk.get_boundary_checksum(row):
                return False
        return True

    def has_all_rows(self, encoder_index: int) -> bool:
        """Valid once `is_decoded`."""
        streams = (chunk.outputs[encoder_index].stream for chunk in self.chunks)
        return not any(stream.aggregator.pending_row_count for stream in streams)

    def stack_rows(self, encoder_index: int) -> np.ndarray:
        # The last chunks have no rows if the header overstates the duration.
        return np.array([row for chunk in self.chunks for row in chunk.outputs[encoder_index].rows])


def _split_request(
    request: DecodeRequest, duration_seconds: float, chunk_seconds: float
) -> list[DecodeChunk]:
    chunk_count = max(int(duration_seconds / chunk_seconds), 1)
    row_count = max(request.timeline.to_rows(duration_seconds), 0)
    first_rows = sorted({int(row_count * index / chunk_count) for index in range(chunk_count)})
    stop_rows = [*first_rows[1:], None]
    return [
        DecodeChunk(replace(request, first_row=first_row, stop_row=stop_row))
        for first_row, stop_row in zip(first_rows, stop_rows, strict=True)
    ]


def compute_chunk_seconds(jobs: Sequence[ExtractionJob], decoder_count: int) -> float:
    """Return a duration short enough for the decoders to finish at nearly the same time."""
    if decoder_count == 1:
        return math.inf
    total_seconds = sum(job.expected_seconds for job in jobs)
    return max(total_seconds / (_CHUNKS_PER_DECODER * decoder_count), _MIN_CHUNK_SECONDS)
