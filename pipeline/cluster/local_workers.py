"""Executing worker tasks on this machine, with one process for each device."""

import logging
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from extract.common.console import NO_PROGRESS_VARIABLE
from extract.common.cpu import THREADS_VARIABLE, divide_cpus
from extract.common.errors import CommandError, InputError
from extract.common.worker_pool import WorkerPool
from extract.features.journal import Journal
from extract.jobs.extractor import Extractor
from extract.jobs.planner import retry_stale_plans
from extract.jobs.state import ExtractionState, start_extraction
from pipeline.cluster.workers import WorkerTask, distribute_jobs

logger = logging.getLogger(__name__)


class LocalWorkers:
    """Each process gets an equal fraction of the CPUs."""

    def __init__(self, devices: Sequence[str]) -> None:
        self.worker_count = len(devices)
        self._devices = devices
        self._pool = WorkerPool("worker", disable_timeout=True)
        self._future: Future[None] | None = None

    def start_tasks(self, tasks: list[WorkerTask]) -> None:
        cpu_count = divide_cpus(len(tasks))
        calls = [
            (device, partial(_execute_in_worker, task, device, cpu_count))
            for task, device in zip(tasks, self._devices, strict=False)
        ]
        executor = ThreadPoolExecutor(1)
        self._future = executor.submit(
            _log_crashed_workers, self._pool.run_calls(calls, len(calls))
        )
        executor.shutdown(wait=False)

    def has_running_tasks(self) -> bool:
        assert self._future
        if not self._future.done():
            return True
        self._future.result()
        return False

    def stop_monitoring(self) -> None:
        self._pool.close()


def _log_crashed_workers(results: Iterable[tuple[str, object]]) -> None:
    for device, result in results:
        if isinstance(result, InputError):
            logger.warning("A worker exited early on %s: %s.", device, result)


def execute_task(task: WorkerTask, devices: Sequence[str]) -> None:
    from extract.runtime.devices import list_devices  # imports torch

    device_names = list_devices(devices)
    is_distributed = len(device_names) > 1
    extractor = Extractor(task.settings, "cpu" if is_distributed else device_names[0], task.recipes)
    with extractor:
        state = retry_stale_plans(partial(_start_task, task, extractor))
        if is_distributed:
            distribute_jobs(state, LocalWorkers(device_names))
        else:
            extractor.execute_jobs(state)


def _start_task(task: WorkerTask, extractor: Extractor) -> ExtractionState:
    plan = extractor.plan_extraction(task.videos, task.cache_root, Journal(task.cache_root))
    for cache, expected_recipe in zip(plan.caches, task.recipes, strict=True):
        if differences := cache.recipe.list_differences(expected_recipe):
            raise CommandError(f"A worker loaded different weights: {'; '.join(differences)}.")
    return start_extraction(plan, extractor.decoders)


def _execute_in_worker(task: WorkerTask, device: str, cpu_count: int) -> list[None]:
    os.environ[NO_PROGRESS_VARIABLE] = "1"  # the parent shows one progress bar for all
    os.environ[THREADS_VARIABLE] = str(cpu_count)
    execute_task(task, [device])
    return []
