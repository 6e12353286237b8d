"""Point events in label files and result files."""

import pandas as pd
import pytest

from detect.formats import WRITERS, read_detections
from detect.labels.records import Detections
from detect.labels.validation import check_times, summarize_annotations
from extract.common.errors import CommandError
from tests.detect.formats.helpers import list_rows, parse_labels

HEADER = "video,start,end,label\n"


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "a,1.5,1.5,peck\na,4,4,peck",
        HEADER + "a,1.5,,peck\na,4,,peck",
        "video,start,duration,label\na,1.5,,peck\na,4,0,peck",
        "file,Time (ms),event\na,1500,peck\na,4000,peck",
    ],
)
def test_table_of_only_points_is_read(tmp_path, text):
    labels = parse_labels(tmp_path, text)
    assert list_rows(labels) == [["a", 1.5, 1.5, "peck"], ["a", 4, 4, "peck"]]
    assert "2 point events: peck" in summarize_annotations(labels)
    check_times(labels, {"a": 4})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "a,1,2,sit\na,4,,Sit", "line 3: end must not be empty"),
        ("video,start,end,duration,label\na,1,,2,sit", "line 2: end must not be empty"),
        ("video,time,label,type\na,1,sit,START\na,2,sit,STOP", "column type"),
        ("video,time,duration,label\na,1,2,sit", "column duration"),
        ("video,time,label\n" + "".join(f"a,{index / 25},sit\n" for index in range(30)), "frames"),
    ],
)
def test_ambiguous_points_are_rejected(tmp_path, text, message):
    with pytest.raises(CommandError, match=message):
        parse_labels(tmp_path, text)


def test_majority_decides_between_points_and_intervals(tmp_path, caplog):
    rows = "a,1,1,peck\na,2,2,peck\na,3,4,peck\na,5,6,sit\na,7,7,sit"
    labels = parse_labels(tmp_path, HEADER + rows)
    assert [row[1:3] for row in list_rows(labels)] == [[1, 1], [2, 2], [3, 3], [5, 6]]
    assert "only the start of 1 interval" in caplog.text
    assert "skipping 1 point event" in caplog.text


def test_boris_point_between_videos_belongs_to_the_later_video(tmp_path):
    observation = {
        "type": "MEDIA",
        "file": {"1": ["a", "b"]},
        "media_info": {"length": {"a": 10}},
        "events": [[0, "", "peck", "", ""], [10, "", "peck", "", ""]],
    }
    project = {
        "behaviors_conf": {"0": {"code": "peck", "type": "Point event"}},
        "observations": {"day1": observation},
    }
    assert list_rows(parse_labels(tmp_path, project)) == [["a", 0, 0, "peck"], ["b", 0, 0, "peck"]]


def test_via_reads_instants_and_marks_but_not_regions(tmp_path):
    project = {
        "file": {"1": {"fname": "a"}},
        "view": {"1": {"fid_list": [1]}},
        "attribute": {},
        "metadata": {
            "segment": {"vid": "1", "z": [1, 2], "xy": [], "av": {"1": "sit"}},
            "mark": {"vid": "1", "z": [0, 9], "xy": [], "av": {"4": "[labelled]"}},
            "instant": {"vid": "1", "z": [3], "xy": [], "av": {"2": "peck"}},
            "box": {"vid": "1", "z": [5], "xy": [2, 0, 0, 9, 9], "av": {"3": "bird"}},
        },
    }
    labels = parse_labels(tmp_path, project)
    assert list_rows(labels) == [["a", 1, 2, "sit"], ["a", 3, 3, "peck"]]
    assert labels.marks.to_numpy().tolist() == [["a", 0, 9, ""]]


@pytest.mark.parametrize("suffix", WRITERS)
def test_point_detections_survive_result_file(tmp_path, suffix):
    table = pd.DataFrame({"start": [1.5], "end": [1.5], "label": ["Diving"], "score": [0.75]})
    path = tmp_path / f"detections{suffix}"
    WRITERS[suffix](Detections.from_tables({"a": table}, 0.5), path)
    detections = read_detections(path)
    assert list_rows(detections) == [["a", 1.5, 1.5, "Diving", 0.75]]
    assert detections.summary.to_numpy().tolist() == [["a", "Diving", 1, 0]]
