"""The counts, kappa and seconds of the confident detections, and their intervals."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detect.evaluation.bootstrap import resample_map
from detect.evaluation.pooling import pool_detections
from detect.evaluation.scoring import build_matching, compute_average_map, score_detections
from detect.evaluation.settings import EvaluationSettings
from tests.detect.evaluation.helpers import build_detections, build_truth, get_counts, score_rows

ACTIONS = [(0, 10, "x"), (20, 30, "x"), (40, 60, "y")]
ROWS = [(0, 10, "x", 0.9), (0, 8, "x", 0.8), (40, 45, "y", 0.7), (70, 75, "z", 0.6)]
SPANS = st.lists(st.tuples(st.integers(0, 70), st.integers(1, 30), st.sampled_from("xyz")))


def compute_reference_kappa(expected, actual):
    chance = sum(np.mean(expected == value) * np.mean(actual == value) for value in set(expected))
    return (np.mean(expected == actual) - chance) / (1 - chance)


def label_seconds(rows):
    """Return the class of each second. The first row takes precedence."""
    labels = np.full(100, "-")
    for start, end, label, *_ in reversed(rows):
        labels[start:end] = label
    return labels


def rank_spans(spans):
    return [
        (start, start + length, label, 1 - index / 1000)
        for index, (start, length, label) in enumerate(spans)
    ]


def test_counts_and_seconds_use_only_confident_detections():
    score = score_rows(ACTIONS, [*ROWS, (20, 30, "x", 0.1)])
    assert get_counts(score) == (1, 2, 3)
    assert [score[key] for key in ("precision", "recall", "f1")] == [1 / 4, 1 / 3, 2 / 7]
    actual = {
        name: (*get_counts(row), row["detected_seconds"], row["labelled_seconds"])
        for name, row in score["classes"].items()
    }
    assert actual == {"x": (1, 1, 1, 10, 20), "y": (0, 1, 1, 5, 20), "z": (0, 0, 1, 5, 0)}


def test_counts_use_tiou_of_one_half_with_any_thresholds():
    score = score_rows(ACTIONS, ROWS, tiou=(0.1,))
    assert get_counts(score) == (1, 2, 3)
    assert score["mAP"] == {"0.1": 0.75}


def test_undefined_values_are_null():
    score = json.loads(json.dumps(score_rows(ACTIONS, []), allow_nan=False))
    assert [score[key] for key in ("precision", "recall", "f1", "kappa")] == [None, 0, 0, 0]
    assert score_rows([(0, 100, "x")], [(0, 100, "x", 1)])["kappa"] is None


@settings(max_examples=25)
@given(spans=SPANS)
def test_exclusive_kappa_gives_each_second_to_highest_score(spans):
    rows = rank_spans(spans)
    score = score_rows(ACTIONS, rows)
    assert score["is_exclusive"]
    expected = compute_reference_kappa(label_seconds(ACTIONS), label_seconds(rows))
    assert score["kappa"] == pytest.approx(expected)


@settings(max_examples=25)
@given(spans=SPANS)
def test_overlapping_kappa_is_mean_of_labelled_classes(spans):
    actions = [*ACTIONS, (45, 55, "x")]
    rows = rank_spans(spans)
    score = score_rows(actions, rows)
    assert not score["is_exclusive"]
    kappas = [
        compute_reference_kappa(
            label_seconds([row for row in actions if row[2] == label]),
            label_seconds([row for row in rows if row[2] == label]),
        )
        for label in "xy"
    ]
    assert score["kappa"] == pytest.approx(np.mean(kappas))


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        ((49.8, 60, "y"), True),
        ((45, 60, "y"), False),
        ((20, 20.3, "y"), False),
        ((9, 9, "y"), True),
    ],
)
def test_exclusivity_tolerates_only_boundary_overlaps(action, expected):
    assert score_rows([(0, 50, "x"), action], [])["is_exclusive"] == expected


def test_missing_threshold_and_durations_are_stated():
    detections = replace(build_detections(ROWS), threshold=0, durations={})
    score = score_detections(detections, build_truth(ACTIONS), EvaluationSettings())["action"]
    expected = compute_reference_kappa(label_seconds(ACTIONS)[:75], label_seconds(ROWS)[:75])
    assert score["kappa"] == pytest.approx(expected)
    assert "no threshold" in score["notes"][0]
    assert any("no duration for 1 video" in note for note in score["notes"])


def test_compute_average_map_equals_score():
    table = build_detections(ROWS).segments
    actual = compute_average_map(table, build_truth(ACTIONS), EvaluationSettings())
    assert actual == score_rows(ACTIONS, ROWS)["average"]


def test_pooling_keeps_confident_detections_of_each_fold():
    folds = [
        build_detections(
            [(*row, video_id) for row in ROWS], video_ids=video_id, threshold=threshold
        )
        for video_id, threshold in (("a", 0.9), ("b", 0.7))
    ]
    pooled = pool_detections(folds)
    assert pooled.confident["video"].tolist() == ["a", "b", "b", "b"]
    assert pooled.durations.keys() == {"a", "b"}


def score_videos(video_count):
    """Every second video has no detections."""
    video_ids = [f"v{index}" for index in range(video_count)]
    actions = [(*action, video_id) for action in ACTIONS for video_id in video_ids]
    rows = [(*action, 1, video_id) for action in ACTIONS for video_id in video_ids[::2]]
    return score_rows(actions, rows, video_ids=video_ids)


def test_intervals_are_repeatable_and_narrow_with_more_videos():
    few = score_videos(4)
    many = score_videos(40)
    assert few == score_videos(4)
    for key in ("f1", "kappa", "average"):
        low, high = many["intervals"][key]
        assert few["intervals"][key][0] < low < many[key] < high < few["intervals"][key][1]
    assert score_videos(101)["intervals"] == {}


def test_perfect_score_on_one_video_has_interval_and_caveat():
    score = score_videos(1)
    assert score["intervals"]["f1"][0] < 0.8
    assert "Other videos may score outside" in score["notes"][-1]


def test_resampled_map_equals_map_of_repeated_videos():
    late_hit = (20, 30, "x", 0.1)
    rows_by_video = {"a": [*ROWS, late_hit], "b": [(80, 90, "x", 0.85), (40, 60, "y", 0.65)]}
    rows_by_video["c"] = rows_by_video["a"]
    rows = [(*row, video_id) for video_id in "abc" for row in rows_by_video[video_id]]
    actions = [(*action, video_id) for video_id in "abc" for action in ACTIONS]
    expected = score_rows(actions, rows, video_ids="abc", tiou=(0.5,))["average"]

    ranked = build_detections(rows).segments.query("video != 'c'").assign(is_optional=False)
    ranked = ranked.sort_values("score", ascending=False)
    matching = build_matching(ranked, build_truth(actions[:6]).segments, ["label"], [0.5], 1)
    actual = resample_map(
        matching,
        detection_blocks=(ranked["video"] == "b").to_numpy(int),
        action_blocks=np.repeat([0, 1], 3),
        action_counts=np.array([[2, 1, 0], [2, 1, 0]]),
        weights=np.array([[2.0, 1.0]]),
    )
    assert actual == pytest.approx([expected])
