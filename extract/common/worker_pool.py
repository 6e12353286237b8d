"""Running generators in child processes, so that a crash or a timeout fails only one call."""

import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from extract.common.errors import InputError
from extract.common.watchdog import report_progress
from extract.common.worker_server import Barrier, Response, send_message, serve_calls

IDLE_TIMEOUT_SECONDS = 120

_PACKAGES = ("extract", "detect", "pipeline")
_SERVER_SCRIPT = f"from {serve_calls.__module__} import serve_calls; serve_calls()"
_SIGKILL_STATUS = -9
_QUEUED_ITEMS_PER_WORKER = 2

WorkerCall = Callable[[], Iterable[Any]]  # must be picklable


def get_import_environment() -> dict[str, str]:
    """Return the variables with which another process imports the same packages as this one."""
    install_directory = Path(__file__).parents[2].resolve()

    def has_shadowing_module(directory: str) -> bool:
        specs = (PathFinder.find_spec(name, [directory]) for name in _PACKAGES)
        origins = (Path(spec.origin) for spec in specs if spec and spec.origin)
        return any(origin.parent.parent.resolve() != install_directory for origin in origins)

    # The sort is stable, so it only moves a directory with a user's own detect.py to the end.
    directories = sorted(
        (str(Path(entry).absolute()) for entry in sys.path), key=has_shadowing_module
    )
    return {"PYTHONPATH": os.pathsep.join(directories), "PYTHONSAFEPATH": "1"}


class WorkerProcess:
    """Starts on first use, and again after a crash. It exits when its parent does."""

    def __init__(self, title: str, *, disable_timeout: bool = False) -> None:
        self.is_closed = False
        self._title = title
        self._disable_timeout = disable_timeout
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        # None unless waiting for a response. Counted in ticks and not read from a clock, so that
        # suspending the program causes no timeout.
        self._idle_seconds: int | None = None

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def run_call(self, call: WorkerCall) -> Iterator[Any]:
        """Yield what `call` yields. A crash or a timeout raises InputError."""
        process = self.start_process()
        assert process.stdin
        try:
            send_message(call, process.stdin)
            response = self._receive_response(process)
            while response.kind == "item":
                yield response.value
                if isinstance(response.value, Barrier):
                    send_message(None, process.stdin)
                response = self._receive_response(process)
        except EOFError, OSError, ValueError, pickle.UnpicklingError:
            report_progress()  # the caller continues with the next video
            raise self._diagnose_failure() from None
        except BaseException:  # the process is in the middle of the call
            self._kill_process()
            raise
        if response.value is not None:
            raise response.value

    def start_process(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self.is_closed:
                raise InputError(f"the {self._title} was stopped")
            if self._process is None or self._process.poll() is not None:
                # Not multiprocessing, which would import the user's __main__ again.
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _SERVER_SCRIPT],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=os.environ | get_import_environment(),
                    start_new_session=True,  # only the parent handles Ctrl-C
                )
                if not self._disable_timeout:
                    threading.Thread(
                        target=self._enforce_timeout, args=[self._process], daemon=True
                    ).start()
            return self._process

    def close(self) -> None:
        self.is_closed = True
        self._kill_process()

    def _receive_response(self, process: subprocess.Popen[bytes]) -> Response:
        """Return the next item or the end of the call, and log the records that precede it."""
        assert process.stdout
        while True:
            self._idle_seconds = 0
            response: Response = pickle.load(process.stdout)
            self._idle_seconds = None
            report_progress()
            if response.kind != "log":
                return response
            record = response.value
            logger = logging.getLogger(record.name)
            if logger.isEnabledFor(record.levelno):
                logger.handle(record)

    def _diagnose_failure(self) -> InputError:
        """Reap the process after a pipe has broken, and describe why it ended."""
        idle_seconds = self._idle_seconds or 0
        status = self._kill_process()
        if idle_seconds >= IDLE_TIMEOUT_SECONDS:
            return InputError(f"the {self._title} hung for {IDLE_TIMEOUT_SECONDS} s")
        if status == _SIGKILL_STATUS and not self.is_closed:
            time.sleep(1)  # if the whole job is being killed, no video must be recorded as failed
        reason = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return InputError(f"the {self._title} crashed ({reason})")

    def _kill_process(self) -> int:
        """Return its exit status."""
        with self._lock:
            process = self._process
            self._process = None
            self._idle_seconds = None
        if process is None:
            return 0
        process.kill()
        with suppress(OSError), process:  # which closes its pipes
            pass
        return process.wait()

    def _enforce_timeout(self, process: subprocess.Popen[bytes]) -> None:
        while not threading.Event().wait(1) and process.poll() is None:
            idle_seconds = self._idle_seconds
            if idle_seconds is not None:
                self._idle_seconds = idle_seconds + 1
                if idle_seconds + 1 >= IDLE_TIMEOUT_SECONDS:
                    process.kill()


class WorkerPool:
    """Worker processes that take calls from one iterable. They are reused from run to run."""

    def __init__(self, title: str, *, disable_timeout: bool = False) -> None:
        self._title = title
        self._disable_timeout = disable_timeout
        self._workers: list[WorkerProcess] = []

    def get_first_worker(self) -> WorkerProcess:
        return self._get_workers(1)[0]

    def run_calls[Tag](
        self,
        calls: Iterable[tuple[Tag, WorkerCall]],
        size: int,
        *,
        yielded_errors: type[Exception] = InputError,
    ) -> Generator[tuple[Tag, Any]]:
        """Run `calls` on `size` workers, and yield each item with its call's tag.

        A call's exception is yielded as its last item if it is of the type `yielded_errors`, and
        otherwise ends the run. Any thread may consume the result, and `close` ends it from any
        other, even before the first item.
        """
        return _PoolRun(calls, self._get_workers(size), yielded_errors).iterate_items()

    def close(self) -> None:
        """Kill the workers. A later run starts new ones."""
        for worker in self._workers:
            worker.close()

    def _get_workers(self, count: int) -> list[WorkerProcess]:
        workers = [worker for worker in self._workers if not worker.is_closed]
        while len(workers) < count:
            workers.append(WorkerProcess(self._title, disable_timeout=self._disable_timeout))
        self._workers = workers
        return workers[:count]


class _PoolRun[Tag]:
    """One thread for each worker moves its items into a bounded queue."""

    def __init__(
        self,
        calls: Iterable[tuple[Tag, WorkerCall]],
        workers: list[WorkerProcess],
        yielded_errors: type[Exception],
    ) -> None:
        self._calls = iter(calls)
        self._calls_lock = threading.Lock()
        self._workers = workers
        self._yielded_errors = yielded_errors
        # An Event is a barrier for the consumer to set, and None is the end of a thread.
        self._queue: queue.Queue[tuple[Tag, Any] | threading.Event | BaseException | None] = (
            queue.Queue(_QUEUED_ITEMS_PER_WORKER * len(workers))
        )

    def iterate_items(self) -> Generator[tuple[Tag, Any]]:
        threads = [
            threading.Thread(target=self._drive_worker, args=[worker], daemon=True)
            for worker in self._workers
        ]
        running_count = len(threads)
        try:
            for thread in threads:
                thread.start()
            while running_count:
                match self._queue.get():
                    case None:
                        running_count -= 1
                    case threading.Event() as barrier:
                        barrier.set()
                    case BaseException() as error:
                        raise error
                    case tagged_item:
                        yield tagged_item
        finally:
            if running_count:
                self._cancel_calls(threads)

    def _cancel_calls(self, threads: list[threading.Thread]) -> None:
        for worker in self._workers:
            worker.close()
        while any(thread.is_alive() for thread in threads):
            with suppress(queue.Empty):
                self._queue.get(timeout=0.01)

    def _drive_worker(self, worker: WorkerProcess) -> None:
        try:
            while not worker.is_closed:
                with self._calls_lock:
                    tagged_call = next(self._calls, None)
                if tagged_call is None:
                    break
                self._forward_items(worker, *tagged_call)
        except BaseException as error:
            self._queue.put(error)
        self._queue.put(None)

    def _forward_items(self, worker: WorkerProcess, tag: Tag, call: WorkerCall) -> None:
        try:
            for item in worker.run_call(call):
                if isinstance(item, Barrier):
                    self._wait_for_consumer(worker)
                else:
                    self._queue.put((tag, item))
        except self._yielded_errors as error:
            if not worker.is_closed:
                self._queue.put((tag, error))

    def _wait_for_consumer(self, worker: WorkerProcess) -> None:
        barrier = threading.Event()
        self._queue.put(barrier)
        while not worker.is_closed and not barrier.wait(0.05):
            pass
