"""Progress bars, logging to stderr, and the formatting of lists and counts in messages."""

import logging
import os
import sys
import threading
from collections.abc import Iterable

from tqdm import tqdm

from extract.common.watchdog import report_progress

NO_PROGRESS_VARIABLE = "ACTIONSPAN_NO_PROGRESS"  # an environment variable

_LOG_INTERVAL_SECONDS = 10


class _MessageHandler(logging.Handler):
    """Writes to stderr through tqdm, which redraws any progress bar below the message."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def configure_logging() -> None:
    # The default lock is a named semaphore, which is reported as leaked after a signal.
    tqdm.set_lock(threading.RLock())
    if os.environ.get(NO_PROGRESS_VARIABLE) or not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    for package in ("extract", "detect", "pipeline"):
        logger = logging.getLogger(package)
        logger.handlers = [_MessageHandler()]
        logger.propagate = False
        logger.setLevel(logging.INFO)


class _ProgressBar(tqdm):
    """Also reports every update to the watchdog."""

    def update(self, n: float = 1) -> None:
        report_progress()
        super().update(n)


class _LineWriter:
    """Turns each redraw of a progress bar into one line of a log."""

    def write(self, text: str) -> None:
        if line := text.strip():
            print(line, file=sys.stderr, flush=True)

    def flush(self) -> None:
        pass


def create_progress_bar(title: str, total: float, unit: str, initial: float = 0) -> tqdm:
    """Draw a bar if stderr is a terminal, or else write a line every ten seconds."""
    is_terminal = sys.stderr.isatty()
    separator = "|{bar}|" if is_terminal else ","
    bar_format = "{desc} {percentage:3.0f}%" + separator
    bar_format += " {rate_noinv_fmt}, {remaining} left{postfix}"
    return _ProgressBar(
        desc=title,
        total=total,
        initial=initial,
        unit=f" {unit}",
        bar_format=bar_format,
        smoothing=0.05,
        disable=bool(os.environ.get(NO_PROGRESS_VARIABLE)),
        file=sys.stderr if is_terminal else _LineWriter(),
        position=None if is_terminal else 0,  # any other position writes cursor movements
        delay=0.5 if is_terminal else _LOG_INTERVAL_SECONDS,
        mininterval=0.2 if is_terminal else _LOG_INTERVAL_SECONDS,
    )


def format_name_list(names: Iterable[str], max_count: int = 5) -> str:
    """Join the first `limit` names, and append the count of the others."""
    names = list(names)
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


def format_count(count: int, noun: str) -> str:
    plural_suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{plural_suffix}"
