"""The child's side of a `WorkerProcess`, and the messages that cross its pipes."""

import logging
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from logging.handlers import QueueHandler
from typing import IO, Any, Literal, NamedTuple

from extract.common.errors import CommandError, InputError

_PIPE_BYTES = 1 << 18  # so that a large item takes fewer context switches

_serving_thread = threading.local()


class Barrier:
    """A call that yields this resumes once the parent has handled all of its previous items."""


class Response(NamedTuple):
    kind: Literal["item", "log", "end"]
    value: Any  # for "end", the call's exception or None


def send_message(message: Any, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def get_worker_state[State](state_type: type[State]) -> State:
    """Return the instance that this worker's calls share, which is safe as they never overlap.

    In any other thread or process, return a new instance.
    """
    instances = getattr(_serving_thread, "instances", {})
    if state_type not in instances:
        instances[state_type] = state_type()
    return instances[state_type]


def serve_calls() -> None:
    """Read calls from stdin and respond on stdout, until stdin is closed."""
    # A scheduler signals every process of a job, and only the parent should react.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if hasattr(signal, "SIGUSR2"):  # Slurm's warning of pre-emption or timeout; not on Windows
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    connection = _Connection()
    for package in ("extract", "pipeline"):
        logger = logging.getLogger(package)
        logger.addHandler(_LogForwarder(connection))
        logger.setLevel(logging.INFO)
    _serving_thread.instances = {}
    while True:
        error = _run_call(connection.receive_request(), connection)
        connection.send_response(Response("end", error))


def _run_call(call: Callable[[], Iterable[Any]], connection: _Connection) -> Exception | None:
    try:
        for item in call():
            connection.send_response(Response("item", item))
            if isinstance(item, Barrier):
                connection.receive_request()
    except (InputError, CommandError) as error:
        return error
    except OSError as error:  # a library's subclass may not be picklable
        return OSError(error.errno, error.strerror, error.filename)
    except Exception as error:
        traceback.print_exc()
        return InputError(f"{type(error).__name__}: {error}")
    return None


class _Connection:
    def __init__(self) -> None:
        self._output = os.fdopen(os.dup(1), "wb")
        self._output_lock = threading.Lock()
        self._requests = queue.SimpleQueue[Any]()
        with suppress(ImportError, AttributeError, OSError):  # Linux only, and within a quota
            import fcntl

            fcntl.fcntl(self._output, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        os.dup2(2, 1)  # what a library prints must not corrupt the responses
        threading.Thread(target=self._read_requests, daemon=True).start()

    def receive_request(self) -> Any:
        return self._requests.get()

    def send_response(self, response: Response) -> None:
        with self._output_lock:
            try:
                send_message(response, self._output)
            except BrokenPipeError:
                os._exit(1)

    def _read_requests(self) -> None:
        """Runs in a thread, so that the parent's exit also ends a call in progress."""
        try:
            with suppress(EOFError):
                while True:
                    self._requests.put(pickle.load(sys.stdin.buffer))
        except Exception:
            traceback.print_exc()
        os._exit(1)


class _LogForwarder(QueueHandler):
    def __init__(self, connection: _Connection) -> None:
        super().__init__(queue.SimpleQueue())
        self._connection = connection

    def enqueue(self, record: logging.LogRecord) -> None:
        self._connection.send_response(Response("log", record))
