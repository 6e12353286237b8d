import numpy as np
import pandas as pd
import pytest

from detect.evaluation.diagnosis import OUTCOMES, diagnose_errors
from detect.evaluation.settings import EvaluationSettings
from detect.labels.records import Annotations

ACTIONS = [(0, 10, "x"), (20, 30, "x"), (40, 42, "y"), (60, 70, "y")]
# One confident detection for each of OUTCOMES, and then a correct one below the threshold.
RANKED_SPANS = [(0, 10), (0, 9), (40, 42), (20, 22), (60, 62), (90, 99), (20, 30)]
CLASS_X_AP = (1 + 2 / 7) / 2


def diagnose_ranking(threshold):
    segments = pd.DataFrame(ACTIONS, columns=["start", "end", "label"]).assign(video="a")
    detections = pd.DataFrame(RANKED_SPANS, columns=["start", "end"])
    detections = detections.assign(video="a", label="x", score=np.linspace(0.9, 0.3, 7))
    return diagnose_errors(
        detections, Annotations(segments, {"a": ""}), EvaluationSettings(tiou=(0.5,)), threshold
    )


@pytest.fixture(scope="module")
def diagnosis():
    return diagnose_ranking(threshold=0.35)


@pytest.mark.parametrize("confident_count", range(1, len(OUTCOMES) + 1))
def test_errors_count_confident_detections_by_outcome(confident_count):
    counts = diagnose_ranking(threshold=0.95 - 0.1 * confident_count).errors["count"]
    assert counts.tolist() == [1] * confident_count + [0] * (len(OUTCOMES) - confident_count)


def test_error_cost_is_map_gain_from_removing_outcome(diagnosis):
    assert diagnosis.errors["cost"][1:].tolist() == pytest.approx([(2 / 6 - 2 / 7) / 4] * 5)


def test_classes_have_ap_and_precision_curve(diagnosis):
    assert diagnosis.classes["AP"].to_dict() == pytest.approx({"x": CLASS_X_AP, "y": 0})
    assert diagnosis.classes["curve"]["x"][[50, 51]] == pytest.approx([1, 2 / 7])


def test_confusion_counts_only_confident_detections(diagnosis):
    actual = sorted(diagnosis.confusion.itertuples(index=False, name=None))
    assert actual == [("x", "", 1), ("x", "x", 1), ("y", "", 1), ("y", "x", 1)]


def test_duration_bins_average_only_their_classes(diagnosis):
    assert diagnosis.durations["actions"].tolist() == [1, 3]
    assert diagnosis.durations["AP"].tolist() == pytest.approx([0, CLASS_X_AP / 2])
