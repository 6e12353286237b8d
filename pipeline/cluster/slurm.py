"""Workers as the tasks of a Slurm array. Only squeue is queried, as sacct may be unavailable."""

import getpass
import logging
import re
import shlex
import shutil
import subprocess
from typing import Any, NamedTuple

import submitit
from submitit.core.utils import FailedJobError

from extract.common.console import configure_logging, format_count
from extract.common.errors import AbortedError, CommandError
from extract.common.worker_pool import get_import_environment
from extract.features.recipe import hash_json
from extract.jobs.state import ExtractionState
from pipeline.cluster.local_workers import execute_task
from pipeline.cluster.settings import SlurmSettings
from pipeline.cluster.workers import WorkerTask

logger = logging.getLogger(__name__)

_MAX_TIMEOUT_COUNT = 50
_MAX_FAILED_POLLS = 30  # a busy controller occasionally fails to respond
_SQUEUE_TIMEOUT_SECONDS = 300
_CPUS_PER_GPU = 8
_MEMORY_GB_PER_GPU = 16
_FINAL_STATES = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
}


class _TaskStatus(NamedTuple):
    array_id: str
    state: str
    end_time: str  # ISO 8601, so it sorts as text


def require_slurm() -> None:
    if not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
        raise CommandError("--partition needs Slurm's sbatch, srun and squeue on the PATH.")


class _SlurmTask(submitit.helpers.Checkpointable):
    """Requeued unchanged on pre-emption or timeout, since finished videos are skipped."""

    def __call__(self, task: WorkerTask, device: str) -> Exception | None:
        configure_logging()
        try:
            execute_task(task, [device])
        except (CommandError, OSError) as error:
            logger.error("%s", error)
            return error
        return None


class SlurmWorkers:
    def __init__(self, settings: SlurmSettings, device: str, state: ExtractionState) -> None:
        self.worker_count = settings.workers
        self._settings = settings
        default_gpu_count = 0 if device == "cpu" else 1
        self._gpu_count = default_gpu_count if settings.gpus is None else settings.gpus
        self._device = "all" if self._gpu_count and device != "cpu" else "cpu"
        self._log_directory = state.result.caches[0].folder.parent.absolute() / "slurm-logs"
        # sbatch reads this path from a comment in the script, and expands % and \ in it.
        if match := re.search(r"[\x00-\x1f%\\]", str(self._log_directory)):
            raise CommandError(
                f"Slurm cannot log to a path with {match[0]!r}. Choose another --out."
            )
        self._job_name = _compute_job_name(state)
        self._array_id = ""
        self._failed_poll_count = 0
        self._jobs: list[submitit.Job[Exception | None]] = []

    def start_tasks(self, tasks: list[WorkerTask]) -> None:
        try:
            statuses = self._query_tasks()
        except subprocess.SubprocessError as error:
            raise CommandError(_format_squeue_error(error)) from None
        active_statuses = [status for status in statuses if status.state not in _FINAL_STATES]
        if active_statuses:
            self._array_id = active_statuses[0].array_id
            self._jobs = []
            logger.info("Slurm job %s is already running on these videos.", self._array_id)
            return
        executor = submitit.SlurmExecutor(self._log_directory, max_num_timeout=_MAX_TIMEOUT_COUNT)
        executor.update_parameters(**self._build_parameters())
        try:
            self._jobs = executor.map_array(_SlurmTask(), tasks, [self._device] * len(tasks))
        except FailedJobError as error:
            raise CommandError(f"Slurm rejected the job: {str(error).strip()}") from None
        self._array_id = self._jobs[0].job_id.partition("_")[0]
        logger.info(
            "Submitted Slurm job %s with %s. Logs: %s",
            self._array_id,
            format_count(len(tasks), "task"),
            self._log_directory,
        )

    def has_running_tasks(self) -> bool:
        try:
            statuses = self._query_tasks()
        except subprocess.SubprocessError as error:
            self._failed_poll_count += 1
            if self._failed_poll_count < _MAX_FAILED_POLLS:
                return True
            raise AbortedError(_format_squeue_error(error)) from None
        self._failed_poll_count = 0
        array_id = self._array_id
        statuses = [status for status in statuses if status.array_id == array_id]
        if any(status.state not in _FINAL_STATES for status in statuses):
            return True
        self._array_id = ""
        self._raise_task_errors()
        # The videos of one killed task are resubmitted, but not those of a cancelled array.
        last_end_time = max((status.end_time for status in statuses), default="")
        last_states = {status.state for status in statuses if status.end_time == last_end_time}
        if last_states == {"CANCELLED"}:
            raise AbortedError(f"Slurm job {array_id} was cancelled")
        return False

    def stop_monitoring(self) -> None:
        if self._array_id:
            logger.info(
                "Slurm job %s continues. Run this again to monitor it, or stop it: scancel %s",
                self._array_id,
                self._array_id,
            )

    def _raise_task_errors(self) -> None:
        for job in self._jobs:
            if not job.paths.result_pickle.exists():
                continue
            try:
                error = job.result()
            except FailedJobError:
                logger.warning("Task %s failed; see %s", job.job_id, job.paths.stdout)
                continue
            if error:
                raise error

    def _build_parameters(self) -> dict[str, Any]:
        settings = self._settings
        sbatch_options = {}
        for option in settings.sbatch:
            name, _, value = option.partition("=")
            sbatch_options[name.replace("-", "_")] = value or True

        def has_option(*prefixes: str) -> bool:
            return any(name.startswith(prefixes) for name in sbatch_options)

        # Slurm rejects two options that request the same resource.
        gpu_count = 0 if has_option("gres", "gpus") else self._gpu_count
        cpu_count = settings.cpus or _CPUS_PER_GPU * self._gpu_count
        if has_option("cpus_per_"):
            cpu_count = 0
        memory_gb = settings.memory_gb or _MEMORY_GB_PER_GPU * self._gpu_count
        if has_option("mem_per_"):
            memory_gb = 0
        # This process has already downloaded the weights.
        environment = get_import_environment() | {"HF_HUB_OFFLINE": "1"}
        parameters = {
            "job_name": self._job_name,
            "partition": settings.partition,
            "time": settings.minutes,
            "gres": f"gpu:{gpu_count}" if gpu_count else None,
            "cpus_per_task": cpu_count or None,
            "mem": f"{memory_gb}G" if memory_gb else None,
            "array_parallelism": settings.workers,
            "wckey": None,
            "stderr_to_stdout": True,
            "additional_parameters": sbatch_options,
            "setup": [f"export {name}={shlex.quote(value)}" for name, value in environment.items()],
        }
        if cpu_count:  # some versions of srun do not inherit it
            parameters["srun_args"] = [f"--cpus-per-task={cpu_count}"]
        return parameters

    def _query_tasks(self) -> list[_TaskStatus]:
        """Return the tasks with this job name, for as long as Slurm keeps them."""
        command = ["squeue", "--noheader", "--all", "--states=all", "--format=%F %T %e"]
        command += [f"--name={self._job_name}", f"--user={getpass.getuser()}"]
        process = subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=_SQUEUE_TIMEOUT_SECONDS
        )
        return [_TaskStatus(*line.split(maxsplit=2)) for line in process.stdout.splitlines()]


def _compute_job_name(state: ExtractionState) -> str:
    """The same command gets the same name, by which it finds its array again."""
    result = state.result
    video_ids = {*result.durations, *result.failures, *(job.video.id for job in state.jobs)}
    cache_directories = [str(cache.folder.resolve()) for cache in result.caches]
    return f"actionspan-{hash_json([cache_directories, sorted(video_ids)])[:12]}"


def _format_squeue_error(error: subprocess.SubprocessError) -> str:
    output = getattr(error, "stderr", None) or error
    return f"Slurm's squeue does not respond: {str(output).strip()}"
