"""Running and measuring child processes."""

import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from benchmarking.timing import MAX_RSS_UNITS_PER_GIGABYTE, time_call

# A child inherits its parent's ru_maxrss, so a small intermediate process starts the command.
_LAUNCHER_SOURCE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


@dataclass(frozen=True)
class ProcessUsage:
    seconds: float
    peak_gigabytes: float  # of the largest process in the tree


def build_pipeline_command(name: str, options: Mapping[str, object]) -> list[str]:
    """`name` and `options` are those of a public function of `pipeline`."""
    flags = [f"--{option}={value}" for option, value in options.items()]
    return [sys.executable, "-m", "pipeline", name.replace("_", "-"), *flags]


def time_process(command: list[str]) -> float:
    """Return the elapsed seconds. The output is discarded."""
    return time_call(lambda: subprocess.run(command, check=True, capture_output=True)).seconds


def measure_process(command: list[str]) -> ProcessUsage:
    launcher_command = [sys.executable, "-c", _LAUNCHER_SOURCE, *command]
    timing = time_call(lambda: subprocess.check_output(launcher_command))
    return ProcessUsage(timing.seconds, int(timing.value) / MAX_RSS_UNITS_PER_GIGABYTE)
