"""Killing this process with an error when it hangs, even in native code that holds the GIL."""

import math
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from extract.common import watchdog_process
from extract.common.errors import CommandError

TIMEOUT_VARIABLE = "ACTIONSPAN_TIMEOUT_SECONDS"

# Converting or compiling a large network takes minutes on a busy CPU, and reports no progress.
_DEFAULT_TIMEOUT_SECONDS = 900
_MAX_TIMEOUT_SECONDS = 1_000_000
_HEARTBEAT_INTERVAL_SECONDS = 0.5
_HEARTBEAT_TIMEOUT_FRACTION = 2 / 15  # 120 s by default
_MIN_HEARTBEAT_TIMEOUT_SECONDS = 2

_progress_count = 0


def get_timeout_seconds() -> float:
    """Return the timeout for a task without progress, and for a rank that waits for the others."""
    text = os.environ.get(TIMEOUT_VARIABLE) or str(_DEFAULT_TIMEOUT_SECONDS)
    if not text.isdecimal() or not 1 <= int(text) <= _MAX_TIMEOUT_SECONDS:
        raise CommandError(
            f"{TIMEOUT_VARIABLE} must be an integer from 1 to {_MAX_TIMEOUT_SECONDS}, not {text!r}."
        )
    return int(text)


def report_progress() -> None:
    global _progress_count
    _progress_count += 1


@contextmanager
def watch_progress(task: str) -> Iterator[None]:
    """Kill this process if the block deadlocks, or stops calling `report_progress`."""
    timeout_seconds = get_timeout_seconds()
    heartbeat_timeout_seconds = max(
        round(timeout_seconds * _HEARTBEAT_TIMEOUT_FRACTION), _MIN_HEARTBEAT_TIMEOUT_SECONDS
    )
    stop_event = threading.Event()
    with _start_watchdog(task, heartbeat_timeout_seconds, timeout_seconds) as process:
        thread = threading.Thread(
            target=_send_heartbeats, args=(process.stdin, stop_event), daemon=True
        )
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            process.kill()
            thread.join()


@contextmanager
def watch_signals() -> Iterator[None]:
    """Kill this process if the block has not ended a grace period after SIGTERM or SIGINT."""
    with _start_watchdog("the command", math.inf, math.inf) as process:
        assert process.stdin
        os.set_blocking(process.stdin.fileno(), False)
        # The interpreter's C handler writes to this descriptor, which needs no GIL.
        signal.set_wakeup_fd(process.stdin.fileno(), warn_on_full_buffer=False)
        try:
            yield
        finally:
            signal.set_wakeup_fd(-1)
            process.kill()


def _start_watchdog(
    task: str, heartbeat_timeout_seconds: float, progress_timeout_seconds: float
) -> subprocess.Popen[bytes]:
    arguments = (os.getpid(), task, heartbeat_timeout_seconds, progress_timeout_seconds)
    command = [sys.executable, "-I", "-S", watchdog_process.__file__, *map(str, arguments)]
    return subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)


def _send_heartbeats(pipe: IO[bytes], stop_event: threading.Event) -> None:
    previous_count = _progress_count
    with suppress(OSError):  # the watchdog has been killed
        while not stop_event.wait(_HEARTBEAT_INTERVAL_SECONDS):
            count = _progress_count
            has_progressed = count != previous_count
            pipe.write(watchdog_process.PROGRESS if has_progressed else watchdog_process.HEARTBEAT)
            previous_count = count
