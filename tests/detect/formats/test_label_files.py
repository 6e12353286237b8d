"""Format detection, size limits and directories of label files."""

import pytest

from extract.common.errors import CommandError
from extract.common.text import read_text
from tests.detect.formats.helpers import parse_labels, read_rows, write_file


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"database": {', "not valid JSON"),
        ("[]", "no `database`"),
        ('{"database": {"a": {}, "a": {}}}', "'a' twice"),
        ("", "is empty"),
        ("hello", "unsupported format"),
    ],
)
def test_read_annotations_rejects_unreadable_file(tmp_path, text, message):
    with pytest.raises(CommandError, match=message):
        parse_labels(tmp_path, text)


@pytest.mark.parametrize(("read_file", "limit"), [(read_rows, "300 MB"), (read_text, "1,000 MB")])
@pytest.mark.parametrize("file_name", ["a.csv", "a.eaf", "a.xlsx"])
def test_readers_reject_oversized_file_before_parsing(tmp_path, read_file, limit, file_name):
    path = tmp_path / file_name
    with path.open("wb") as file:
        file.truncate(4 * 10**9)
    with pytest.raises(CommandError, match=f"4,000 MB of data, and the limit .*{limit}"):
        read_file(path)


def test_directory_of_per_video_files_logs_skipped_tables(tmp_path, caplog):
    write_file(tmp_path / "a.vtt", "WEBVTT\n\n00:01.000 --> 00:02.000\nwalk\n")
    write_file(tmp_path / "more.csv", "video,start,end,label\nb,1,2,walk")
    assert read_rows(tmp_path) == [["a", 1, 2, "walk"]]
    assert "more.csv" in caplog.text
