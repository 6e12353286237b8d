import pytest

from detect.evaluation.diagnosis import diagnose_errors
from detect.evaluation.scoring import score_held_out
from detect.evaluation.settings import EvaluationSettings
from extract.common.errors import CommandError
from tests.detect.evaluation.helpers import build_detections, build_truth, get_counts, score_rows

MARKS = [(10, 50, "")]
ACTIONS = [(20, 30, "x"), (45, 50, "x"), (80, 90, "x")]
# Outside; mostly outside; inside; continuing far past the edge that cuts its action.
ROWS = [(60, 70, "x", 0.9), (0, 11, "x", 0.8), (20, 30, "x", 0.7), (45, 58, "x", 0.6)]


@pytest.mark.parametrize("protocol", ["activitynet", "thumos14"])
def test_time_outside_marks_is_not_scored(protocol):
    score = score_rows(ACTIONS, ROWS, marks=MARKS, protocol=protocol)
    assert get_counts(score) == (2, 0, 0)
    assert score["average"] == 1
    assert score["classes"]["x"]["labelled_seconds"] == 15
    chance_disagreement = (15 * 24 + 16 * 25) / 40
    assert score["kappa"] == pytest.approx(1 - 1 / chance_disagreement)


@pytest.mark.parametrize("span", [(8, 18), (0, 100)])
def test_detection_mostly_inside_or_covering_mark_is_false(span):
    assert score_rows(ACTIONS, [(*span, "x", 1)], marks=MARKS)["false"] == 1


def test_marks_apply_by_class_and_by_video():
    marks = [(0, 100, "x"), (0, 20, "y")]
    actions = [(0, 10, "x"), (0, 10, "y")]
    rows = [(0, 5, "y", 1), (50, 60, "x", 1), (50, 60, "y", 1)]
    classes = score_rows(actions, rows, marks=marks)["classes"]
    assert [get_counts(classes[name]) for name in "xy"] == [(0, 1, 1), (1, 0, 0)]
    assert classes["y"]["kappa"] == pytest.approx(0.5)
    assert score_rows(actions, [(50, 60, "y", 1, "b")], marks=marks, video_ids="ab")["false"] == 1


def test_point_just_outside_mark_may_match_but_is_not_false():
    rows = [(9.5, 9.5, "p", 0.9), (70, 70, "p", 0.8), (50.3, 50.3, "p", 0.7)]
    score = score_rows([(49.8, 49.8, "p")], rows, marks=MARKS)
    assert get_counts(score) == (1, 0, 0)
    assert score["average"] == 1


def test_diagnosis_ignores_time_outside_marks():
    truth = build_truth(ACTIONS, marks=MARKS)
    diagnosis = diagnose_errors(build_detections(ROWS).segments, truth, EvaluationSettings(), 0.5)
    assert diagnosis.errors["count"].tolist() == [2, 0, 0, 0, 0, 0]
    assert diagnosis.classes["curve"]["x"].min() == 1
    assert diagnosis.durations["AP"].min() == 1


def test_labels_entirely_outside_marks_have_no_score():
    truth = build_truth(ACTIONS[2:], marks=MARKS)
    assert score_held_out(build_detections(ROWS), truth, EvaluationSettings()) == {}
    with pytest.raises(CommandError, match="No labelled action"):
        score_rows(ACTIONS[2:], ROWS, marks=MARKS)
