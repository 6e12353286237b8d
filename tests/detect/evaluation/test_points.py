import pytest

from detect.evaluation.diagnosis import diagnose_errors
from detect.evaluation.settings import EvaluationSettings
from tests.detect.evaluation.helpers import build_detections, build_truth, get_counts, score_rows

POINTS = [(10, 10, "p"), (11, 11, "p")]


def build_points(*times):
    return [(time, time, "p", 0.9 - index / 100) for index, time in enumerate(times)]


@pytest.mark.parametrize("protocol", ["activitynet", "thumos14"])
@pytest.mark.parametrize(
    ("times", "expected_counts", "expected_ap"),
    [
        ((9, 12), (2, 0, 0), 1),
        ((10.6, 11.5), (1, 1, 1), 0.5),  # the first takes the nearest, which the second needed
        ((8.9, 10), (1, 1, 1), 0.25),
    ],
)
def test_points_match_nearest_in_rank_order(protocol, times, expected_counts, expected_ap):
    score = score_rows(POINTS, build_points(*times), protocol=protocol, tiou=(0.1, 1))
    assert get_counts(score) == expected_counts
    assert list(score["mAP"].values()) == [expected_ap] * 2
    assert score["kappa"] is None


def test_tolerance_is_applied_and_stated():
    score = score_rows(POINTS, build_points(8, 14), point_tolerance_seconds=2.5)
    assert get_counts(score) == (1, 1, 1)
    assert "within 2.5 s" in score["notes"][0]


def test_point_classes_have_no_seconds_and_no_part_in_kappa():
    score = score_rows([*POINTS, (0, 20, "x")], [(8, 12, "p", 1), (0, 20, "x", 0.9)])
    assert get_counts(score) == (2, 1, 0)
    assert score["kappa"] == 1
    assert score["classes"]["p"]["detected_seconds"] is None


def test_diagnosis_classifies_points():
    truth = build_truth([(10, 10, "p"), (30, 30, "q"), (0, 20, "x")])
    table = build_detections(build_points(10, 10.5, 30, 50)).segments
    diagnosis = diagnose_errors(table, truth, EvaluationSettings(), 0.5)
    assert diagnosis.errors["count"].tolist() == [1, 1, 1, 0, 0, 1]
    assert diagnosis.durations["longest"].tolist() == [0, 20]
