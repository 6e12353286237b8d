"""Memory that worker processes map by path."""

import ctypes
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_MFD_CLOEXEC = 1


@contextmanager
def create_shared_memory(byte_count: int) -> Iterator[Path]:
    """Yield a path that this user's processes can map. A mapping outlives the block.

    multiprocessing.shared_memory is not used, because a container's /dev/shm holds only 64 MB.
    """
    descriptor = _create_memfd()
    if descriptor is None:
        with tempfile.NamedTemporaryFile(prefix="actionspan-", delete_on_close=False) as file:
            # In a sparse file, a full disk would raise SIGBUS later and not OSError now.
            file.write(bytes(byte_count))
            file.close()
            yield Path(file.name)
        return
    try:
        os.ftruncate(descriptor, byte_count)
        yield _get_descriptor_path(descriptor)
    finally:
        os.close(descriptor)


def _create_memfd() -> int | None:
    """Return None where there is no memfd, or where a child process could not open it."""
    if sys.platform != "linux":
        return None
    # os.memfd_create is missing from builds that target an old glibc, such as conda-forge's.
    memfd_create = getattr(ctypes.CDLL(None), "memfd_create", None)
    if memfd_create is None:
        return None
    descriptor = memfd_create(b"actionspan", _MFD_CLOEXEC)
    if descriptor < 0:
        return None
    path = _get_descriptor_path(descriptor)
    with suppress(OSError):  # /proc is not mounted, or belongs to another PID namespace
        is_same_file = os.path.samestat(path.stat(), os.fstat(descriptor))
        is_accessible = path.parent.stat().st_uid == os.geteuid()  # root's, after setuid or setcap
        if is_same_file and is_accessible:
            return descriptor
    os.close(descriptor)
    return None


def _get_descriptor_path(descriptor: int) -> Path:
    return Path(f"/proc/{os.getpid()}/fd/{descriptor}")
