"""Distributing extraction jobs to workers that share only files, and monitoring them."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from extract.common.console import create_progress_bar, format_count
from extract.common.errors import InputError
from extract.features.recipe import FeatureRecipe
from extract.jobs.journal_tables import get_failures_table_name, get_files_table_name
from extract.jobs.planner import ExtractionJob
from extract.jobs.shards import balance_shards
from extract.jobs.state import ExtractionState
from extract.settings import ExtractSettings
from extract.video.discovery import Video

logger = logging.getLogger(__name__)

_MAX_ROUNDS_WITHOUT_PROGRESS = 2
_MIN_POLL_SECONDS = 0.2
_MAX_POLL_SECONDS = 10  # each poll lists a directory, often on a network file system


@dataclass(frozen=True)
class WorkerTask:
    settings: Sequence[ExtractSettings]
    recipes: tuple[FeatureRecipe, ...]
    videos: list[Video]
    cache_root: Path


class Workers(Protocol):
    worker_count: int

    def start_tasks(self, tasks: list[WorkerTask]) -> None: ...

    def has_running_tasks(self) -> bool:
        """Raise a worker's error if it would stop any other worker too."""

    def stop_monitoring(self) -> None: ...


def distribute_jobs(state: ExtractionState, workers: Workers) -> None:
    """Run the jobs, and resubmit those that a crashed worker did not finish."""
    jobs = state.jobs
    rounds_without_progress = 0
    total_seconds = sum(job.expected_seconds for job in jobs)
    with create_progress_bar("Extracting", total_seconds, "s of video") as progress_bar:
        while jobs and rounds_without_progress < _MAX_ROUNDS_WITHOUT_PROGRESS:
            if jobs is not state.jobs:
                video_count = format_count(len(jobs), "video")
                logger.info("Starting again on %s that a worker did not finish.", video_count)
            try:
                workers.start_tasks(create_tasks(state, jobs, workers.worker_count))
                for job in _iterate_finished_jobs(state, workers, jobs):
                    remaining_seconds = max(total_seconds - progress_bar.n, 0)
                    progress_bar.update(min(job.expected_seconds, remaining_seconds))
            finally:
                workers.stop_monitoring()
            remaining_jobs = [
                job
                for job in jobs
                if job.video.id not in state.result.failures and not state.reuse_if_done(job)
            ]
            has_progressed = len(remaining_jobs) < len(jobs)
            rounds_without_progress = 0 if has_progressed else rounds_without_progress + 1
            jobs = remaining_jobs
    for job in jobs:
        error = InputError(f"its worker exited early in {_MAX_ROUNDS_WITHOUT_PROGRESS} attempts")
        state.record_failure(job.video, job.fingerprint, error)


def create_tasks(
    state: ExtractionState, jobs: list[ExtractionJob], worker_count: int
) -> list[WorkerTask]:
    videos_by_id = {job.video.id: job.video for job in jobs}
    durations_seconds = {job.video.id: job.expected_seconds for job in jobs}
    caches = state.result.caches
    return [
        WorkerTask(
            settings=state.settings,
            recipes=tuple(cache.recipe for cache in caches),
            videos=[videos_by_id[video_id] for video_id in shard],
            cache_root=caches[0].folder.parent.absolute(),
        )
        for shard in balance_shards(durations_seconds, min(worker_count, len(videos_by_id)))
    ]


def _iterate_finished_jobs(
    state: ExtractionState, workers: Workers, jobs: list[ExtractionJob]
) -> Iterator[ExtractionJob]:
    """Yield each job when the journal records its feature file or its failure."""
    pending_jobs = {job.video.id: job for job in jobs}
    files_tables = set(map(get_files_table_name, state.result.caches))
    failures_tables = set(map(get_failures_table_name, state.result.caches))
    start_time = time.monotonic()
    is_running = True
    while is_running:
        elapsed_seconds = time.monotonic() - start_time
        time.sleep(min(_MIN_POLL_SECONDS + elapsed_seconds / 100, _MAX_POLL_SECONDS))
        is_running = workers.has_running_tasks()
        for entry in state.journal.read_new_entries():
            video_id = entry["key"]
            if video_id not in pending_jobs:
                continue
            if entry["table"] in failures_tables:
                state.result.failures[video_id] = entry["cause"]
                yield pending_jobs.pop(video_id)
            elif entry["table"] in files_tables and state.reuse_if_done(pending_jobs[video_id]):
                yield pending_jobs.pop(video_id)
