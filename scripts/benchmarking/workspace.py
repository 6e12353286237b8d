"""An isolated directory for one run of a script."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from extract.common.console import NO_PROGRESS_VARIABLE


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@contextmanager
def create_workspace() -> Iterator[Path]:
    """Yield an empty directory that is also ACTIONSPAN_CACHE, and disable progress bars."""
    with create_temporary_directory() as directory:
        os.environ["ACTIONSPAN_CACHE"] = str(directory)
        os.environ[NO_PROGRESS_VARIABLE] = "1"
        yield directory
