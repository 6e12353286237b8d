"""VIA 3 projects."""

from tests.detect.formats.helpers import list_rows, parse_labels


def test_project_labels_segments_with_most_frequent_attribute(tmp_path, caplog):
    project = {
        "file": {"1": {"fname": "a.mp4"}},
        "view": {"1": {"fid_list": [1]}},
        "attribute": {"1": {"type": 1}, "2": {"type": 2, "options": {"0": "sit", "1": "eat"}}},
        "metadata": {
            "first": {"vid": "1", "z": [1, 2], "av": {"1": "a note", "2": "0,1"}},
            "second": {"vid": "1", "z": [3, 4], "av": {"1": "", "2": "1"}},
            "box": {"vid": "1", "z": [5], "av": {"1": "a note"}},
        },
    }
    expected_rows = [["a.mp4", 1, 2, "sit"], ["a.mp4", 1, 2, "eat"], ["a.mp4", 3, 4, "eat"]]
    assert list_rows(parse_labels(tmp_path, project)) == expected_rows
    assert "skipping 1 still region, 1 other attribute value" in caplog.text
