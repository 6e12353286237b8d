import numpy as np
import pandas as pd
import pytest

from detect.labels.records import Annotations
from detect.training.calibration import assign_calibration_videos
from detect.training.thresholds import (
    Outcomes,
    match_outcomes,
    select_class_thresholds,
    select_threshold,
)

COLUMNS = ["video", "start", "end", "label"]


def create_outcomes(*groups):
    """Each group is (label, score, is_true, count)."""
    rows = sorted((group[:3] for group in groups for _ in range(group[3])), key=lambda row: -row[1])
    labels, scores, is_true = map(np.array, zip(*rows, strict=True))
    return Outcomes(scores, labels, is_true, action_count=int(is_true.sum()))


def test_select_threshold_is_halfway_between_last_hit_and_first_miss():
    actions = pd.DataFrame([("a", 0, 1, "x"), ("a", 2, 3, "x")], columns=COLUMNS)
    detections = pd.DataFrame([*actions.to_numpy(), ("a", 8, 9, "x")], columns=COLUMNS)
    outcomes = match_outcomes(
        detections.assign(score=[0.9, 0.6, 0.2]), Annotations(actions, {"a": ""})
    )
    assert select_threshold(outcomes) == pytest.approx(0.4)


def test_class_threshold_leaves_pooled_one_only_with_enough_examples():
    outcomes = create_outcomes(
        ("common", 0.8, True, 200),
        ("common", 0.4, False, 200),
        ("faint", 0.2, True, 10),
        ("faint", 0.02, False, 10),
        ("rare", 0.2, True, 1),
    )
    _, faint, rare, absent = select_class_thresholds(outcomes, ("common", "faint", "rare", "x"))
    assert 0.02 < faint < 0.2
    assert rare == absent == pytest.approx(select_threshold(outcomes))


def test_calibration_videos_leave_every_member_most_of_each_class():
    rows = [(f"v{index}", 0, 1, "common") for index in range(4)] + [("v3", 2, 3, "rare")]
    segments = pd.DataFrame(rows, columns=COLUMNS)
    annotations = Annotations(segments, dict.fromkeys(segments["video"], ""))
    assert sorted(assign_calibration_videos(annotations, 4)) == [[], ["v0"], ["v1"], ["v2"]]
    assert assign_calibration_videos(annotations.select_videos(["v0"]), 4) == [[]] * 4
