"""Measuring elapsed time and peak memory."""

import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

MAX_RSS_UNITS_PER_GIGABYTE = 1e9 if sys.platform == "darwin" else 1e6  # bytes or kilobytes


@dataclass(frozen=True)
class TimedResult[T]:
    value: T
    seconds: float


def time_call[T, **P](
    function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
) -> TimedResult[T]:
    start_time = time.perf_counter()
    value = function(*args, **kwargs)
    return TimedResult(value, time.perf_counter() - start_time)


def get_peak_gigabytes() -> float:
    """Return the maximum resident set size of this process so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / MAX_RSS_UNITS_PER_GIGABYTE
