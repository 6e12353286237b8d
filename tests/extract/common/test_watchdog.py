import os
import signal
import subprocess
import sys
import time

import pytest

from extract.common.errors import CommandError
from extract.common.watchdog import TIMEOUT_VARIABLE, get_timeout_seconds

PRELUDE = """
import ctypes, signal, time
from extract.common.watchdog import report_progress, watch_progress, watch_signals
def hold_gil():
    while True:  # PyDLL keeps the GIL, and this call is not interrupted by signals
        mutex = ctypes.create_string_buffer(64)
        ctypes.PyDLL(None).pthread_mutex_lock(mutex)
        print("started", flush=True)
        ctypes.PyDLL(None).pthread_mutex_lock(mutex)
"""


def start_script(script, *, timeout_seconds=2):
    return subprocess.Popen(
        [sys.executable, "-c", PRELUDE + script],
        env=os.environ | {TIMEOUT_VARIABLE: str(timeout_seconds)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def read_stderr(process):
    """Wait for `process` to exit. Kill it after a timeout, so that a failing test leaks nothing."""
    try:
        _, stderr = process.communicate(timeout=60)
    finally:
        process.kill()
    return stderr


@pytest.mark.parametrize(
    ("statement", "timeout_seconds", "expected"),
    [
        ("hold_gil()", 15, "extraction was deadlocked for 2 s"),
        ("time.sleep(100)", 2, "extraction made no progress for 2 s"),
    ],
)
def test_watch_progress_kills_hung_process_with_error(statement, timeout_seconds, expected):
    script = f"with watch_progress('extraction'): {statement}"
    process = start_script(script, timeout_seconds=timeout_seconds)
    assert expected in read_stderr(process)
    assert process.returncode == -signal.SIGKILL


def test_watch_progress_does_not_kill_progressing_or_suspended_process():
    process = start_script("""
with watch_progress('extraction'):
    print("started", flush=True)
    for _ in range(40):
        report_progress()
        time.sleep(0.1)
""")
    process.stdout.readline()
    process.send_signal(signal.SIGSTOP)
    time.sleep(4)
    process.send_signal(signal.SIGCONT)
    assert read_stderr(process) == ""
    assert process.returncode == 0


def test_watch_signals_kills_process_whose_handler_cannot_run():
    process = start_script("""
signal.signal(signal.SIGTERM, print)
with watch_signals():
    time.sleep(0.5)
    hold_gil()
""")
    process.stdout.readline()
    time.sleep(0.2)
    process.terminate()
    assert "did not exit within 5 s" in read_stderr(process)


@pytest.mark.parametrize("text", ["0", "soon", "-5", "1e99"])
def test_get_timeout_seconds_rejects_invalid_value(monkeypatch, text):
    monkeypatch.setenv(TIMEOUT_VARIABLE, text)
    with pytest.raises(CommandError, match=TIMEOUT_VARIABLE):
        get_timeout_seconds()
