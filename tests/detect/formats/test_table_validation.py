"""Checks against the videos, which apply to typed tables and report the table's line."""

import pytest

from detect.labels.splits import split_videos
from detect.labels.validation import check_times, summarize_annotations
from extract.common.errors import CommandError
from tests.detect.formats.helpers import parse_labels

TABLE = "video,start,end,label\nkitchen_1,1,2,x\nkitchen_2,3,4,y\n"
MISSPELLED_ROW = "kitchn_2.mp4,5,6,x"
VIDEO_IDS = ["kitchen_1", "kitchen_2"]


def test_split_videos_suggests_nearest_id_for_misspelled_name(tmp_path):
    labels = parse_labels(tmp_path, TABLE + MISSPELLED_ROW)
    message = r"line 4: there is no video 'kitchn_2.mp4'. Did you mean 'kitchen_2'"
    with pytest.raises(CommandError, match=message):
        split_videos(labels, VIDEO_IDS, ["all"])


def test_split_videos_drops_misspelled_name_with_skip_missing(tmp_path):
    labels = parse_labels(tmp_path, TABLE + MISSPELLED_ROW)
    split = split_videos(labels, VIDEO_IDS, ["all"], skip_missing=True)
    assert list(split.training.subsets) == VIDEO_IDS


@pytest.mark.parametrize("subset", ["", "trian"])
def test_split_videos_rejects_blank_or_misspelled_subset(tmp_path, subset):
    text = f"video,start,end,label,subset\na,1,2,x,train\nb,1,2,x,val\nc,1,2,x,{subset}"
    with pytest.raises(CommandError, match="neither trained on nor scored"):
        split_videos(parse_labels(tmp_path, text), ["a", "b", "c"])


def test_summarize_annotations_reports_counts_and_durations(tmp_path):
    summary = summarize_annotations(parse_labels(tmp_path, TABLE + MISSPELLED_ROW))
    assert summary.startswith("Read 3 actions in 3 videos, lasting 1.0 to 1.0 s")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("kitchen_1,30,300,x", "line 4: .* look like frames"),
        ("kitchen_1,1000,9000,x", "look like milliseconds"),
        ("kitchen_2,10.5,12,x", "line 4: an action runs from 10.5 to 12 s, and kitchen_2 lasts 10"),
    ],
)
def test_check_times_rejects_times_beyond_duration(tmp_path, row, message):
    with pytest.raises(CommandError, match=message):
        check_times(parse_labels(tmp_path, TABLE + row), dict.fromkeys(VIDEO_IDS, 10))
