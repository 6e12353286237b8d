import errno
import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from extract.common.errors import CommandError
from extract.common.files import (
    back_up_files,
    open_atomic_writer,
    remove_stale_temporary_files,
    require_creatable,
    require_writable,
    write_text,
)

EXIT_DURING_WRITE_SCRIPT = """
import os, pathlib, sys
from extract.common.files import open_atomic_writer
with open_atomic_writer(pathlib.Path(sys.argv[1])):
    os._exit(0)
"""

UNPRIVILEGED_USER_ID = 65534


def test_remove_stale_temporary_files_keeps_active_and_foreign_files(tmp_path):
    crashed_path = tmp_path / "crashed" / "file"
    subprocess.run([sys.executable, "-c", EXIT_DURING_WRITE_SCRIPT, crashed_path], check=True)
    assert list(crashed_path.parent.iterdir())
    remote_path = tmp_path / f".othernode-99999999-{'0' * 32}.partial"
    expired_path = tmp_path / f".othernode-99999999-{'1' * 32}.partial"
    foreign_path = tmp_path / ".notes.partial"
    for path in (remote_path, expired_path, foreign_path):
        path.touch()
    for path in (expired_path, foreign_path):
        os.utime(path, (0, 0))
    with open_atomic_writer(tmp_path / "active"):
        remove_stale_temporary_files(tmp_path)
    remaining_paths = {path for path in tmp_path.rglob("*") if path.is_file()}
    assert remaining_paths == {remote_path, foreign_path, tmp_path / "active"}


def test_atomic_write_reports_full_disk_and_removes_temporary_file(tmp_path):
    with (
        pytest.raises(OSError, match=r"disk or quota .* is full"),
        open_atomic_writer(tmp_path / "file"),
    ):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert not list(tmp_path.iterdir())


def test_atomic_write_keeps_previous_file_when_interrupted(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), open_atomic_writer(tmp_path / "file") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}


def test_atomic_write_takes_permissions_of_latest_backup(tmp_path):
    path = tmp_path / "file.txt"
    for mode in (0o640, 0o600):
        path.touch()
        path.chmod(mode)
        back_up_files(path)
    write_text(path, "new")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_back_up_files_uses_one_free_index_for_all_paths(tmp_path):
    for name in ("a.txt", "b.txt", "b-earlier-1.txt"):
        (tmp_path / name).write_text(name)
    back_up_files(tmp_path / "a.txt", tmp_path / "b.txt", tmp_path / "missing.txt")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "a-earlier-2.txt": "a.txt",
        "b-earlier-1.txt": "b-earlier-1.txt",
        "b-earlier-2.txt": "b.txt",
    }


@pytest.fixture(params=["with O_TMPFILE", "without O_TMPFILE"])
def tmpfile_support(request, monkeypatch):
    """Also simulate a file system that rejects O_TMPFILE, as NFS does."""
    open_descriptor = os.open

    def open_without_tmpfile(path, flags, *args, **kwargs):
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise OSError(errno.EOPNOTSUPP, os.strerror(errno.EOPNOTSUPP))
        return open_descriptor(path, flags, *args, **kwargs)

    if request.param == "without O_TMPFILE" and hasattr(os, "O_TMPFILE"):
        monkeypatch.setattr(os, "open", open_without_tmpfile)


@pytest.mark.parametrize("relative_path", [".", "missing/nested"])
def test_require_creatable_changes_nothing(tmp_path, tmpfile_support, relative_path):
    os.utime(tmp_path, (0, 0))
    require_creatable(tmp_path / relative_path)
    assert not list(tmp_path.iterdir())
    assert tmp_path.stat().st_mtime_ns == 0


@pytest.mark.parametrize("require", [require_creatable, require_writable])
@pytest.mark.parametrize("relative_path", ["file", "file/nested", "dangling", "dangling/nested"])
def test_directory_checks_reject_non_directory(tmp_path, tmpfile_support, require, relative_path):
    (tmp_path / "file").touch(0o755)
    (tmp_path / "dangling").symlink_to("missing")
    with pytest.raises(CommandError, match=f"Cannot write to the directory .*{relative_path}: "):
        require(tmp_path / relative_path)


@pytest.fixture
def read_only_directory():
    """Root ignores permissions, so it runs the test as a user who cannot reach `tmp_path`."""
    user_ids = os.getresuid()
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o555)
        if os.getuid() == 0:
            os.setresuid(UNPRIVILEGED_USER_ID, UNPRIVILEGED_USER_ID, 0)
        try:
            assert Path(name).is_dir()
            yield Path(name)
        finally:
            os.setresuid(*user_ids)


@pytest.mark.skipif(not hasattr(os, "setresuid"), reason="needs os.setresuid")
@pytest.mark.parametrize("require", [require_creatable, require_writable])
@pytest.mark.parametrize("relative_path", [".", "missing/nested"])
def test_directory_checks_reject_read_only_mode(
    tmpfile_support, read_only_directory, require, relative_path
):
    with pytest.raises(CommandError, match="Permission denied"):
        require(read_only_directory / relative_path)
