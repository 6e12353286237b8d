"""BORIS projects and exports."""

import pytest

from extract.common.errors import CommandError
from tests.detect.formats.helpers import list_rows, parse_labels, read_rows


def build_project(events):
    """Return a project in which video a plays from 10 to 20 s, and video b from 20 s on."""
    observation = {
        "type": "MEDIA",
        "time offset": 10,
        "file": {"1": ["a", "b"]},
        "media_info": {"length": {"a": 10}},
        "events": events,
    }
    return {
        "behaviors_conf": {"0": {"code": "sit", "type": "State event"}},
        "observations": {"day1": observation},
    }


def test_project_splits_state_between_videos(tmp_path):
    project = build_project([[18, "", "sit", "left ", ""], [23, "", "sit", "left", ""]])
    assert list_rows(parse_labels(tmp_path, project)) == [["a", 8, 10, "sit"], ["b", 0, 3, "sit"]]


def test_project_skips_and_logs_unpaired_state(tmp_path, caplog):
    with pytest.raises(CommandError, match="no labelled actions"):
        parse_labels(tmp_path, build_project([[18, "", "sit", "left ", ""]]))
    assert "do not pair: 'sit' in observation 'day1'" in caplog.text


def test_aggregated_export_subtracts_time_offset_and_reads_point_events(tmp_path):
    lines = [
        "Observation id,Time offset (s),Media file name,Behavior,Start (s),Stop (s)",
        "day1,10,a.mp4,sit,11,13",
        "day1,10,a.mp4,peck,12,12",
    ]
    expected_rows = [["a.mp4", 1, 3, "sit"], ["a.mp4", 2, 2, "peck"]]
    assert list_rows(parse_labels(tmp_path, "\n".join(lines))) == expected_rows


def test_tabular_export_splits_state_between_videos_and_logs_unpaired_state(tmp_path, caplog):
    header = "Observation id,Source,Media duration (s),Behavior,Behavior type,Time,Media file name"
    observation = "day1,player #1:a.mp4;b.mp4|player #2:c.mp4,10.000;5.000|15.000"
    events = ["rear,START,1,a.mp4", "walk,START,8,a.mp4", "walk,STOP,12,b.mp4"]
    lines = [f"{observation},{event}" for event in events]
    labels = parse_labels(tmp_path, "\n".join([header, *lines]))
    assert list_rows(labels) == [["a.mp4", 8, 10, "walk"], ["b.mp4", 0, 2, "walk"]]
    assert "do not pair: 'rear'" in caplog.text


@pytest.mark.parametrize(
    ("file_name", "message"),
    [
        ("boris_aggregated.tsv", "several videos on one timeline"),
        ("boris_aggregated_no_header.tsv", "needs a header row"),
        ("boris_points_only.boris", "no labelled actions"),  # its only observation is live
    ],
)
def test_real_export_without_usable_intervals_is_rejected(real_data, file_name, message):
    with pytest.raises(CommandError, match=message):
        read_rows(real_data / "annotation-exports" / file_name)
