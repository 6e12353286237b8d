"""Files that list videos, with or without their duration and frame rate."""

import pytest

from detect.formats import read_video_info, read_video_names
from extract.common.errors import CommandError
from tests.detect.formats.helpers import write_file


def test_read_video_names_rejects_deeply_nested_json(tmp_path):
    path = write_file(tmp_path / "a.json", "[" * 1_000_000)
    with pytest.raises(CommandError, match="not valid JSON"):
        read_video_names(path)


@pytest.mark.parametrize(
    ("column", "value"), [("duration", "90"), ("duration (ms)", "90000"), ("length_min", "1.5")]
)
def test_read_video_info_converts_duration_unit(tmp_path, column, value):
    path = write_file(tmp_path / "videos.csv", f"video,{column},fps\na,{value},25")
    assert read_video_info(path) == {"a": {"duration": 90, "fps": 25}}


def test_read_video_info_rejects_duration_in_frames(tmp_path):
    path = write_file(tmp_path / "videos.csv", "video,duration (frames),fps\na,2250,25")
    with pytest.raises(CommandError, match="line 2: duration_frames counts frames"):
        read_video_info(path)
