"""A command's process: its signal handlers, its garbage collector and its exit."""

import atexit
import gc
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from extract.common.watchdog import watch_signals
from pipeline.cli.app import run_command

_SIGNAL_STATUS_OFFSET = 128


def run_process(arguments: list[str]) -> NoReturn:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Importing torch creates a million permanent objects, which each collection would traverse.
    gc.set_threshold(100_000)
    status = 1
    # Exit handlers run in reverse order, so this one follows those of every library.
    atexit.register(lambda: _exit_immediately(status))
    signal.signal(signal.SIGTERM, lambda signum, _: sys.exit(_SIGNAL_STATUS_OFFSET + signum))
    try:
        with watch_signals():
            status = run_command(arguments)
    except SystemExit as exit_request:
        status = int(exit_request.code or 0)
    except KeyboardInterrupt:
        status = _SIGNAL_STATUS_OFFSET + signal.SIGINT
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if status > _SIGNAL_STATUS_OFFSET:  # a regular exit would wait for busy threads
        _exit_immediately(status)
    sys.exit(status)


def _exit_immediately(status: int) -> NoReturn:
    """Skip the interpreter's teardown, which takes most of a second once torch is imported."""
    try:
        sys.stdout.flush()
    except OSError:
        status = status or 1
    with suppress(OSError):
        sys.stderr.flush()
    os._exit(status)
