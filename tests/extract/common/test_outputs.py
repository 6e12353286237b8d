import os
import stat

import pytest

from extract.common.errors import CommandError
from extract.common.outputs import MANIFEST_NAME, require_replaceable, write_output


def test_write_output_replaces_unchanged_output_and_keeps_permissions(tmp_path):
    path = tmp_path / "result.csv"
    write_output(path, "first")
    path.chmod(0o600)
    require_replaceable(path)
    write_output(path, "second")
    assert sorted(file.name for file in tmp_path.iterdir()) == [MANIFEST_NAME, "result.csv"]
    assert path.read_text() == "second"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_write_output_backs_up_edited_output(tmp_path):
    path = tmp_path / "result.csv"
    write_output(path, "header,1")
    path.write_text("saved by a spreadsheet")
    require_replaceable(path, "header")
    write_output(path, "header,2")
    assert (tmp_path / "result-earlier-1.csv").read_text() == "saved by a spreadsheet"


def test_require_replaceable_rejects_foreign_file(tmp_path):
    (tmp_path / "notes.txt").write_text("user notes")
    with pytest.raises(CommandError, match="not written by actionspan"):
        require_replaceable(tmp_path / "notes.txt", "header")


def test_write_output_removes_stale_temporary_file(tmp_path):
    stale_path = tmp_path / f".other-1-{'0' * 32}.partial"
    stale_path.touch()
    os.utime(stale_path, (0, 0))
    write_output(tmp_path / "result.csv", "x")
    assert not stale_path.exists()
