"""The label formats of ActivityNet, EPIC-KITCHENS-100 and THUMOS14."""

import pytest

from detect.formats.labels import read_annotations
from extract.common.errors import CommandError
from tests.detect.formats.helpers import list_rows, parse_labels, write_file

EPIC_HEADER = (
    "video_id,start_timestamp,stop_timestamp,start_frame,verb_class,noun_class,all_nouns\n"
)


def test_activitynet_includes_empty_videos_and_excludes_unlabelled_videos(tmp_path):
    database = {
        "a": {"subset": "Validation", "annotations": [{"label": "x", "segment": ["1.5", 2]}]},
        "no_actions": {"subset": "training", "annotations": []},
        "unlabelled": {"subset": "training"},
    }
    labels = parse_labels(tmp_path, {"database": database}, file_name="a.json")
    assert labels.subsets == {"a": "validation", "no_actions": "training"}
    assert list_rows(labels) == [["a", 1.5, 2.0, "x"]]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([{"segment": [1, 2]}], "segment 1: missing key 'label'"),
        ([{"segment": "12", "label": "x"}], r"must be \[start, end\]"),
        ([], "no labelled actions"),
    ],
)
def test_activitynet_rejects_invalid_annotations(tmp_path, entries, message):
    with pytest.raises(CommandError, match=message):
        parse_labels(tmp_path, {"database": {"a": {"annotations": entries}}})


def test_epic_infers_subsets_from_file_names_and_reads_class_names(tmp_path):
    paths = []
    for video, subset in [("P0", "train"), ("P1", "validation")]:
        row = f"{video},00:01:01.50,01:00:00.00,9,1,299,\"['a', 'b']\""
        paths.append(write_file(tmp_path / f"EPIC_100_{subset}.csv", EPIC_HEADER + row))
    write_file(tmp_path / "EPIC_100_verb_classes.csv", "id,key\n0,take\n1,put")
    annotations = read_annotations(paths)
    assert annotations.subsets == {"P0": "train", "P1": "validation"}
    assert list_rows(annotations)[0] == ["P0", 61.5, 3600, 1, 299, "put noun299"]
    assert annotations.labels.class_counts == [97, 300]


def test_epic_rejects_class_index_out_of_range(tmp_path):
    with pytest.raises(CommandError, match="verb_class is 97"):
        parse_labels(tmp_path, EPIC_HEADER + "P01,0:01,0:02,1,97,0,")


def test_thumos_reads_class_and_subset_from_file_names(tmp_path):
    write_file(tmp_path / "Diving_val.txt", "video_validation_1  1.5 2\n\n")
    write_file(tmp_path / "Ambiguous_test.txt", "video_test_2 3 4\n")
    labels = read_annotations([tmp_path])
    assert list_rows(labels) == [["video_validation_1", 1.5, 2, "Diving"]]
    assert labels.ambiguous.to_numpy().tolist() == [["video_test_2", 3, 4, "Ambiguous"]]
    assert labels.subsets == {"video_validation_1": "validation", "video_test_2": "test"}
