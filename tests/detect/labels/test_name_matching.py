import pandas as pd
import pytest

from detect.labels.name_matching import match_videos
from detect.labels.records import Annotations
from extract.common.errors import CommandError


def build_annotations(names):
    segments = pd.DataFrame({"video": names, "start": 0.0, "end": 1.0, "label": "x"})
    return Annotations(segments, dict.fromkeys(names, ""))


@pytest.mark.parametrize(
    ("name", "expected_id"),
    [
        ("Clip.MP4", "clip"),
        ("C:\\films\\clip.mp4", "clip"),
        ("abc", "v_abc"),
        ("day2\\take.mov", "day2/take"),
        ("x.mkv", "x.mkv"),
        ("1.5", "1.5"),
    ],
)
def test_match_videos_renames_label_to_video_id(name, expected_id):
    ids = ["clip", "v_abc", "day1/take", "day2/take", "x.avi", "x.mkv", "1", "1.5"]
    annotations = match_videos(build_annotations([name]), ids)
    assert annotations.segments["video"].tolist() == [expected_id]


def test_match_videos_rejects_name_with_two_ids():
    with pytest.raises(CommandError, match="any of: day1/take, day2/take"):
        match_videos(build_annotations(["take"]), ["day1/take", "day2/take"])


def test_match_videos_rejects_id_with_two_names():
    with pytest.raises(CommandError, match="either could be"):
        match_videos(build_annotations(["day1/take", "day2/take"]), ["take"])


@pytest.mark.parametrize(
    ("names", "actual_directory", "expected"),
    [
        (["day2/b.mp4"], "day1", ["day2/b.mp4"]),
        (["day1/b.mp4", "day2/b.mp4"], "day1", ["b", "day2/b.mp4"]),
        (["monday/a.mp4", "friday/b.mp4"], "monday", ["monday/a.mp4", "friday/b.mp4"]),
        (["tuesday/b.mp4"], "monday", ["tuesday/b.mp4"]),
        (["C:\\Users\\x\\films\\b.mp4"], "monday", ["b"]),
    ],
)
def test_match_videos_skips_sibling_directory(tmp_path, names, actual_directory, expected):
    for directory in (actual_directory, "tuesday"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "b.mp4").write_text(directory)
    paths = {"b": tmp_path / actual_directory / "b.mp4"}
    assert list(match_videos(build_annotations(names), ["b"], paths).subsets) == expected
