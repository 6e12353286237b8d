import pandas as pd
import pytest

from detect.evaluation.selection import select_ground_truth
from detect.labels.records import Annotations, Detections
from extract.common.errors import CommandError

NO_SUBSETS = {"a": "", "b": ""}


def select_video_ids(subsets, *, subset=(), processed_ids="abc", label="x", trained_on=()):
    segments = pd.DataFrame({"video": list(subsets), "start": 0, "end": 1, "label": "x"})
    table = pd.DataFrame({"start": [0], "end": [1], "label": [label], "score": [1]})
    detections = Detections.from_tables(
        dict.fromkeys(processed_ids, table), 0, trained_on=trained_on
    )
    return list(select_ground_truth(Annotations(segments, subsets), detections, subset).subsets)


def test_default_selection_is_validation_subset():
    assert select_video_ids({"a": "train", "b": "val", "c": "test"}) == ["b"]


def test_default_selection_is_all_videos_for_nonstandard_subsets():
    assert select_video_ids({"a": "fold0", "b": "fold1"}) == ["a", "b"]


def test_default_selection_excludes_training_videos():
    assert select_video_ids(NO_SUBSETS, trained_on=("a",)) == ["b"]


def test_explicit_subset_includes_training_videos_with_warning(caplog):
    assert select_video_ids(NO_SUBSETS, subset=["all"], trained_on=("a",)) == ["a", "b"]
    assert "not a held-out score" in caplog.text


def test_video_without_detections_counts_as_missed(caplog):
    assert select_video_ids(NO_SUBSETS, processed_ids="a") == ["a", "b"]
    assert "as missed" in caplog.text


def test_selection_rejects_disjoint_videos():
    with pytest.raises(CommandError, match="None of the videos"):
        select_video_ids({"z": ""})


def test_selection_rejects_disjoint_classes():
    with pytest.raises(CommandError, match="classes"):
        select_video_ids({"a": ""}, label="other")
