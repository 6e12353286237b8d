"""Grouping extraction jobs by network input size, so that one group's runners exist at a time."""

from functools import partial

from extract.common.console import create_progress_bar
from extract.common.cpu import count_probe_processes
from extract.common.errors import InputError
from extract.common.watchdog import report_progress
from extract.common.worker_pool import WorkerPool
from extract.features.preprocessing import Preprocessing
from extract.jobs.planner import ExtractionJob
from extract.jobs.state import ExtractionState
from extract.video.decoding import read_display_size

_VIDEOS_PER_PROCESS = 20

type Preprocessings = tuple[Preprocessing, ...]  # by encoder index


def group_jobs_by_input_size(
    preprocessings: Preprocessings, state: ExtractionState, decoders: WorkerPool
) -> dict[Preprocessings, list[ExtractionJob]]:
    """The keys have fixed sizes. A video whose first frame is unreadable is recorded as failed."""
    if not any(preprocessing.size_multiple for preprocessing in preprocessings):
        return {preprocessings: list(state.jobs)}
    display_sizes = _read_display_sizes(state, decoders)
    groups: dict[Preprocessings, list[ExtractionJob]] = {}
    for job in state.jobs:
        if size := display_sizes.get(job):
            key = tuple(preprocessing.resolve_size(size) for preprocessing in preprocessings)
            groups.setdefault(key, []).append(job)
    return groups


def _read_display_sizes(
    state: ExtractionState, decoders: WorkerPool
) -> dict[ExtractionJob, tuple[int, int]]:
    calls = [
        (job, partial(read_display_size, job.video.path, job.video.source_fps))
        for job in state.jobs
    ]
    process_count = count_probe_processes(len(calls), _VIDEOS_PER_PROCESS)
    display_sizes = {}
    with create_progress_bar("Reading frame sizes", len(calls), "videos") as progress_bar:
        for job, size in decoders.run_calls(calls, process_count):
            if isinstance(size, InputError):
                state.record_failure(job.video, job.fingerprint, size)
            else:
                display_sizes[job] = size
            report_progress()
            progress_bar.update()
    return display_sizes
