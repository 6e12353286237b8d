import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detect.evaluation.scoring import score_detections
from detect.evaluation.settings import EvaluationSettings
from detect.labels.records import Annotations, Detections
from pipeline import evaluate

TIOUS = (0.2, 0.5)


class Segment(NamedTuple):
    video: str
    start: int
    end: int
    label: str


@st.composite
def draw_segment(draw):
    start = draw(st.integers(0, 12))
    end = start + draw(st.integers(1, 9))
    return Segment(draw(st.sampled_from("ab")), start, end, draw(st.sampled_from("xyz")))


RANKINGS = st.lists(draw_segment(), max_size=25)
ACTION_LISTS = st.lists(draw_segment(), min_size=1, max_size=10)


def build_truth(actions):
    return Annotations(pd.DataFrame(actions, columns=Segment._fields), {"a": "", "b": ""})


def build_detections(ranking):
    return pd.DataFrame(ranking, columns=Segment._fields).assign(score=-np.arange(len(ranking)))


def filter_by_label(segments, label):
    return [segment for segment in segments if segment.label == label]


def compute_reference_tiou(first, second):
    intersection = min(first.end, second.end) - max(first.start, second.start)
    if first.video != second.video or intersection <= 0:
        return 0
    return intersection / (max(first.end, second.end) - min(first.start, second.start))


def compute_reference_activitynet_ap(ranking, actions, min_tiou):
    unmatched_actions = list(actions)
    is_hit = []
    for detection in ranking:
        overlaps = [
            (compute_reference_tiou(detection, action), index)
            for index, action in enumerate(unmatched_actions)
        ]
        max_tiou, index = max(overlaps, default=(0, 0))
        is_hit.append(max_tiou >= min_tiou)
        if is_hit[-1]:
            del unmatched_actions[index]
    precisions = np.cumsum(is_hit) / np.arange(1, len(is_hit) + 1)
    return sum(precisions[rank:].max() for rank in np.flatnonzero(is_hit)) / len(actions)


def compute_reference_thumos_ap(ranking, actions, min_tiou):
    hit_ranks = set()
    for action in actions:
        tious = {
            rank: compute_reference_tiou(detection, action)
            for rank, detection in enumerate(ranking, start=1)
            if rank not in hit_ranks
        }
        if max(tious.values(), default=0) > min_tiou:
            hit_ranks.add(max(tious, key=tious.get))
    return sum(count / rank for count, rank in enumerate(sorted(hit_ranks), start=1)) / len(actions)


def test_evaluate_matches_official_epic_scores(real_data):
    directory = real_data / "epic100"
    actual = evaluate(directory / "noisy_detections.json", directory / "EPIC_100_validation.csv")
    expected = json.loads((directory / "noisy_detections_scores.json").read_text())
    assert actual.keys() == expected.keys()
    for task, score in expected.items():
        assert actual[task]["mAP"] == pytest.approx(score["mAP"], abs=1e-9, rel=0)
        assert actual[task]["average"] == pytest.approx(score["average"], abs=1e-9, rel=0)


def test_evaluate_matches_official_thumos_scores(real_data):
    directory = real_data / "thumos14"
    cases = json.loads((directory / "scnn-c3d" / "expected.json").read_text())
    for case in cases.values():
        detections_path = directory / "scnn-c3d" / case["file"]
        tiou = case["threshold"]
        scores = evaluate(
            detections_path, directory, protocol="thumos14", tiou=tiou, per_class=True
        )
        score = scores["action"]
        assert score["average"] == pytest.approx(case["authors_mAP"], abs=1e-9, rel=0)
        ap_by_class = {label: ap_by_tiou[f"{tiou:g}"] for label, ap_by_tiou in score["AP"].items()}
        assert ap_by_class == pytest.approx(case["authors_AP"], abs=1e-9, rel=0)


@pytest.mark.parametrize(
    ("protocol", "expected"), [("thumos14", 1 / 2 / 2), ("activitynet", 2 / 3)]
)
def test_only_thumos_ignores_ambiguous_intervals_and_rejects_equal_tiou(
    tmp_path, protocol, expected
):
    video_id = "video_test_0000004"
    (tmp_path / "Diving_test.txt").write_text(f"{video_id}  0 4\r\n\r\n{video_id}\t10 14\r\n")
    (tmp_path / "Ambiguous_test.txt").write_text(f"{video_id} 20 22\n")
    detections_path = tmp_path / "detections.txt"
    detections_path.write_text(
        f"{video_id} 21 25 26 0.9\n{video_id} 0 2 26 0.8\n{video_id} 10 14 26 0.7\n"
    )
    scores = evaluate(detections_path, tmp_path, protocol=protocol, tiou=0.5)
    assert scores["action"]["average"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("protocol", "compute_reference_ap"),
    [("epic100", compute_reference_activitynet_ap), ("thumos14", compute_reference_thumos_ap)],
)
@given(ranking=RANKINGS, actions=ACTION_LISTS)
def test_score_detections_matches_reference_algorithm(
    protocol, compute_reference_ap, ranking, actions
):
    settings = EvaluationSettings(protocol=protocol, tiou=TIOUS)
    scores = score_detections(
        Detections(build_detections(ranking), ("a", "b")),
        build_truth(actions),
        settings,
        per_class=True,
    )
    for tiou in TIOUS:
        expected = {
            label: compute_reference_ap(
                filter_by_label(ranking, label), filter_by_label(actions, label), tiou
            )
            for label in {action.label for action in actions}
        }
        actual = {label: values[str(tiou)] for label, values in scores["action"]["AP"].items()}
        assert actual == pytest.approx(expected)
        assert scores["action"]["mAP"][str(tiou)] == pytest.approx(np.mean([*expected.values()]))
