"""The watchdog: a script that kills its parent process when the parent cannot exit by itself.

It is a separate process because no thread or Python signal handler runs in a parent whose GIL is
deadlocked. It imports the standard library only, so that it starts in milliseconds.

Usage: watchdog_process.py PID TASK HEARTBEAT_TIMEOUT PROGRESS_TIMEOUT, with events on stdin.
"""

import os
import signal
import sys
import threading
import time
from contextlib import suppress

HEARTBEAT = b"h"  # the parent's interpreter is running
PROGRESS = b"p"  # a heartbeat that also reports progress of the task
SIGNAL_GRACE_SECONDS = 5

# `signal.set_wakeup_fd` writes each signal's number as one byte.
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}


class _Timers:
    """The seconds since the last heartbeat, the last progress and the first stop signal.

    They count ticks instead of reading a clock, so that a suspended job is not killed.
    """

    def __init__(self) -> None:
        self.heartbeat_seconds = 0
        self.progress_seconds = 0
        self.signal_seconds: int | None = None

    def add_second(self) -> None:
        self.heartbeat_seconds += 1
        self.progress_seconds += 1
        if self.signal_seconds is not None:
            self.signal_seconds += 1

    def record_event(self, event: bytes) -> None:
        if event in (HEARTBEAT, PROGRESS):
            self.heartbeat_seconds = 0
        if event == PROGRESS:
            self.progress_seconds = 0
        if event[0] in _STOP_SIGNALS and self.signal_seconds is None:
            self.signal_seconds = 0


def watch_parent(
    pid: int, task: str, heartbeat_timeout_seconds: float, progress_timeout_seconds: float
) -> None:
    timers = _Timers()
    threading.Thread(target=_read_events, args=(timers,), daemon=True).start()
    while True:
        time.sleep(1)
        if _is_suspended(pid):
            continue
        timers.add_second()
        if timers.signal_seconds is not None and timers.signal_seconds >= SIGNAL_GRACE_SECONDS:
            _kill_parent(pid, f"{task} did not exit within {SIGNAL_GRACE_SECONDS} s of a signal")
        if timers.heartbeat_seconds > heartbeat_timeout_seconds:
            _kill_parent(pid, f"{task} was deadlocked for {heartbeat_timeout_seconds:g} s")
        if timers.progress_seconds > progress_timeout_seconds:
            _kill_parent(
                pid,
                f"{task} made no progress for {progress_timeout_seconds:g} s "
                "(ACTIONSPAN_TIMEOUT_SECONDS)",
            )


def _read_events(timers: _Timers) -> None:
    while event := os.read(0, 1):
        timers.record_event(event)
    os._exit(0)  # the parent has closed the pipe


def _is_suspended(pid: int) -> bool:
    """Whether a signal or a debugger has stopped the process. Only Linux reports this."""
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:  # noqa: PTH123
        fields_after_name = file.read().rpartition(b")")[2].split()
        return fields_after_name[0] in (b"T", b"t")
    return False


def _kill_parent(pid: int, error_message: str) -> None:
    line = f"Error: {error_message}, so it was killed. Completed work is saved; rerun to resume.\n"
    # In a thread, because stderr may be a full pipe.
    writer = threading.Thread(target=os.write, args=(2, line.encode()), daemon=True)
    writer.start()
    writer.join(timeout=1)
    with suppress(OSError):
        os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))  # Windows has no SIGKILL
    os._exit(0)


if __name__ == "__main__":
    for signal_number in _STOP_SIGNALS:  # a terminal or a scheduler signals the whole group
        signal.signal(signal_number, signal.SIG_IGN)
    watch_parent(int(sys.argv[1]), sys.argv[2], float(sys.argv[3]), float(sys.argv[4]))
