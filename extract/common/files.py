"""Atomic writes, backups and checks of output directories."""

import errno
import hashlib
import logging
import os
import re
import shutil
import socket
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import BinaryIO

from extract.common.errors import CommandError

logger = logging.getLogger(__name__)

_MAX_IDLE_SECONDS = 3600  # a temporary file that is unmodified for longer is stale
_PROC_DIRECTORY = Path("/proc")
_TEMPORARY_NAME = re.compile(r"\.(?P<namespace_id>\w+)-(?P<pid>\d+)-\w{32}\.partial")


@contextmanager
def open_atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that is synced and renamed to `path` if the block succeeds.

    The new file takes the permissions of the file at `path`, or else of its latest backup.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_stale_files_once(path.parent.absolute())
    temporary_name = f".{_compute_namespace_id()}-{os.getpid()}-{uuid.uuid4().hex}.partial"
    temporary_path = path.with_name(temporary_name)
    try:
        with temporary_path.open("xb") as file:
            with suppress(OSError):  # no previous version, or a file system without modes
                shutil.copymode(_find_previous_version(path), temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            message = f"The disk or quota that holds {path.parent} is full"
            raise OSError(error.errno, message) from None
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with open_atomic_writer(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_if_absent(path: Path, text: str) -> str:
    """Create `path` with `text` unless it exists, and return its content.

    Among concurrent writers exactly one succeeds, because a hard link never replaces a file.
    """
    if not path.exists():
        draft_path = path.with_name(f"{uuid.uuid4().hex}.draft")
        write_text(draft_path, text)
        try:
            path.hardlink_to(draft_path)
        except FileExistsError:
            pass
        except OSError:  # the file system has no hard links
            draft_path.replace(path)
        draft_path.unlink(missing_ok=True)
    return path.read_text(encoding="utf-8")


def remove_stale_temporary_files(directory: Path) -> None:
    """Recursively delete the temporary files whose writer has exited or timed out."""
    for parent, _, file_names in directory.walk():
        _remove_stale_files(parent, file_names)


@lru_cache(maxsize=1024)
def _remove_stale_files_once(directory: Path) -> None:
    with suppress(OSError):
        _remove_stale_files(directory, [path.name for path in directory.glob(".*.partial")])


def _remove_stale_files(directory: Path, file_names: Iterable[str]) -> None:
    for file_name in file_names:
        match = _TEMPORARY_NAME.fullmatch(file_name)
        if not match:
            continue
        path = directory / file_name
        with suppress(OSError):
            idle_seconds = time.time() - path.stat().st_mtime
            if idle_seconds > _MAX_IDLE_SECONDS or _has_exited(match["namespace_id"], match["pid"]):
                path.unlink()


def _has_exited(namespace_id: str, pid: str) -> bool:
    """False if the process is running, or is not visible from this one."""
    is_visible = namespace_id == _compute_namespace_id() and _PROC_DIRECTORY.is_dir()
    return is_visible and not (_PROC_DIRECTORY / pid).exists()


@cache
def _compute_namespace_id() -> str:
    """Hash the host, boot, PID namespace and user. Processes with equal ids share their PIDs."""
    components = [socket.gethostname()]
    with suppress(OSError):
        components.append((_PROC_DIRECTORY / "sys/kernel/random/boot_id").read_text())
        components.append(str((_PROC_DIRECTORY / "self/ns/pid").readlink()))
        components.append(str(os.getuid()))
    return hashlib.sha256(repr(components).encode()).hexdigest()[:12]


def back_up_files(*paths: Path) -> None:
    """Rename the `paths` that exist to <stem>-earlier-<index>, with one index for all."""
    index = 1
    while any(_get_backup_path(path, index).exists() for path in paths):
        index += 1
    for path in paths:
        if path.exists():
            backup_path = path.rename(_get_backup_path(path, index))
            logger.info("Renamed %s to %s.", path, backup_path)


def _get_backup_path(path: Path, index: int) -> Path:
    return path.with_stem(f"{path.stem}-earlier-{index}")


def _find_previous_version(path: Path) -> Path:
    """Return the latest backup if `path` is missing and has one, or else `path`."""
    if path.exists():
        return path
    backup_count = 0
    while _get_backup_path(path, backup_count + 1).exists():
        backup_count += 1
    return _get_backup_path(path, backup_count) if backup_count else path


def expand_user(text: str | Path) -> Path:
    """Expand "~". `Path.expanduser` raises for a name such as "~results"."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_writable(directory: Path) -> None:
    """Create `directory`, and raise CommandError before any work if it is not writable."""
    with _convert_write_error(directory):
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()


def require_creatable(directory: Path) -> None:
    """Raise like `require_writable`, but create nothing and change no modification time."""
    with _convert_write_error(directory):
        _probe_directory(_find_existing_ancestor(directory.absolute()))


@contextmanager
def _convert_write_error(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Cannot write to the directory {directory}: {error.strerror}."
        raise CommandError(message) from None


def _find_existing_ancestor(path: Path) -> Path:
    """Return `path` or its nearest ancestor that exists. A dangling symlink counts as existing."""
    while path != path.parent:
        with suppress(FileNotFoundError):
            path.lstat()
            break
        path = path.parent
    return path


def _probe_directory(directory: Path) -> None:
    """Raise OSError unless a file can be created in `directory`."""
    # tempfile falls back to a named file, which changes the directory's modification time.
    if hasattr(os, "O_TMPFILE"):
        try:
            os.close(os.open(directory, os.O_TMPFILE | os.O_WRONLY, 0o600))
            return
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.EISDIR):  # both mean no O_TMPFILE
                raise
    if not directory.is_dir():
        raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
    if not os.access(directory, os.W_OK | os.X_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
