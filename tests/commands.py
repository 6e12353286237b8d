"""Running the command line, in this process or in a subprocess."""

import signal
import socket
import subprocess
import sys
import time
from functools import partial

from pipeline.cli.app import run_command

_POLL_SECONDS = 0.01


def build_arguments(command_name, **flags):
    """Format each keyword as `--name=value`, or as `--name` if its value is True."""
    arguments = [command_name]
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        arguments.append(flag if value is True else f"{flag}={value}")
    return arguments


def run_cli(command_name, **flags):
    """Run the command in this process, and return its exit code."""
    return run_command(build_arguments(command_name, **flags))


def launch_cli(command_name, **flags):
    """Start the command in a subprocess, with a pipe for its stderr."""
    command = [sys.executable, "-m", "pipeline", *build_arguments(command_name, **flags)]
    # A shell's background job ignores SIGINT, and its children would inherit that.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint)


def wait_until(condition, *, timeout_seconds=120):
    """Poll `condition`, and return its first true value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} is still false after {timeout_seconds} s"
        time.sleep(_POLL_SECONDS)
    return value


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        _, port = listener.getsockname()
        return port
