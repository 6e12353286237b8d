"""The values that the report's charts draw."""

import numpy as np
import pandas as pd

from detect.evaluation.diagnosis import diagnose_errors
from detect.evaluation.settings import EvaluationSettings
from detect.labels.records import Annotations
from pipeline.web.charts import build_class_charts, format_polyline


def build_charts(labelled_classes, detected_classes):
    """Each detection has the same times as the label at its index."""
    starts = 10.0 * np.arange(len(labelled_classes))
    labels = pd.DataFrame(
        {"video": "a", "start": starts, "end": starts + 5, "label": list(labelled_classes)}
    )
    detections = labels[: len(detected_classes)].assign(label=list(detected_classes), score=0.9)
    diagnosis = diagnose_errors(
        detections, Annotations(labels, {"a": ""}), EvaluationSettings(tiou=(0.5,)), 0.5
    )
    return build_class_charts(diagnosis)


def test_confusion_matrix_counts_correct_confused_and_missed():
    charts = build_charts("aabb", "abb")
    assert charts.confusion_headings == ["a", "b", "missed"]
    assert charts.confusion_counts == [[1, 1, 0], [0, 1, 1]]


def test_confusion_matrix_groups_rare_classes_as_other():
    charts = build_charts("bcdefghijk" * 2 + "a", "a")
    assert charts.confusion_headings == [*"bcdefghijk", "other", "missed"]
    assert charts.confusion_counts[0] == [0] * 10 + [1, 1]


def test_format_polyline_scales_to_view_box():
    assert format_polyline([4, 1, 0], max_value=4) == "0.0,0.0 50.0,75.0 100.0,100.0"
