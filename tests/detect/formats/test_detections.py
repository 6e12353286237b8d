"""Writing detections and reading them back."""

import pandas as pd
import pytest

from detect.formats import WRITERS, read_detections
from detect.labels.records import Detections

MARKER_DIGIT_COUNT = 5


@pytest.mark.parametrize("pair_columns", [{}, {"verb": 3, "noun": 12}])
@pytest.mark.parametrize("suffix", [".json", ".csv"])
@pytest.mark.parametrize("video", ["@video", " =1+1"])
def test_detections_round_trip(tmp_path, video, suffix, pair_columns):
    labels = ["=1+1", "'=quoted", '-a, "b"; c', "走る"]
    columns = {"start": [1, 2, 3, 4.5], "end": 9.0, "label": labels, "score": 0.5, **pair_columns}
    expected = Detections.from_tables({video: pd.DataFrame(columns)}, threshold=0)
    path = tmp_path / f"detections{suffix}"
    WRITERS[suffix](expected, path)
    actual = read_detections(path)
    assert actual.segments.to_dict("records") == expected.segments.to_dict("records")


@pytest.mark.parametrize("suffix", [".json", ".csv"])
def test_empty_detections_round_trip(tmp_path, suffix):
    path = tmp_path / f"detections{suffix}"
    WRITERS[suffix](Detections.from_tables({}, threshold=0), path)
    assert read_detections(path).segments.empty


def test_csv_writer_applies_threshold_and_escapes_formulas(tmp_path):
    columns = {"start": 1.0, "end": 2.0, "label": ["=A1", "low"], "score": [0.9, 0.1]}
    path = tmp_path / "detections.csv"
    WRITERS[".csv"](Detections.from_tables({"+v": pd.DataFrame(columns)}, threshold=0.5), path)
    header, *lines = path.read_text(encoding="utf-8-sig").splitlines()
    assert header == "video,start,end,label,score"
    assert [line[:-MARKER_DIGIT_COUNT] for line in lines] == ["'+v,1.0,2.0,'=A1,0.9000"]
