"""The values that the report's charts draw."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detect.evaluation.diagnosis import Diagnosis

_MAX_CHART_CLASSES = 10
_FIRST_HUE_DEGREES = 215
_GOLDEN_ANGLE_DEGREES = 137.5


@dataclass(frozen=True)
class ClassCharts:
    """Precision-recall curves and a confusion matrix, for the most frequent classes."""

    class_names: list[str]
    curves: dict[str, str]  # polyline points, by class name
    mean_curve: str  # over all classes
    confusion_headings: list[str]
    confusion_counts: list[list[int]]  # [class_names, confusion_headings]


def build_class_charts(diagnosis: Diagnosis) -> ClassCharts:
    classes = diagnosis.classes
    by_frequency = classes.sort_values("actions", ascending=False, kind="stable")
    class_names = sorted(by_frequency.index[:_MAX_CHART_CLASSES])
    counts = _count_confusions(diagnosis, class_names)
    headings = [*class_names, "other", "missed"]
    other_column = len(class_names)
    if len(classes) == len(class_names) and not counts[:, other_column].any():
        counts = np.delete(counts, other_column, axis=1)
        del headings[other_column]
    return ClassCharts(
        class_names=class_names,
        curves={name: format_polyline(classes["curve"][name]) for name in class_names},
        mean_curve=format_polyline(np.mean(list(classes["curve"]), axis=0)),
        confusion_headings=headings,
        confusion_counts=counts.tolist(),
    )


def _count_confusions(diagnosis: Diagnosis, class_names: list[str]) -> np.ndarray:
    """Return a row per class. The columns are `class_names`, any other class, and missed."""
    row_indices = {name: index for index, name in enumerate(class_names)}
    other_column = len(class_names)
    column_indices = {"": other_column + 1} | row_indices
    counts = np.zeros((len(class_names), len(class_names) + 2), int)
    for label, detected, count in diagnosis.confusion[["label", "detected", "count"]].to_numpy():
        if label in row_indices:
            counts[row_indices[label], column_indices.get(detected, other_column)] += count
    return counts


def format_polyline(values: Sequence[float] | np.ndarray, *, max_value: float = 1.0) -> str:
    """Return the `points` of an SVG polyline in a 100 by 100 view box."""
    x_values = 100 * np.linspace(0, 1, len(values))
    y_values = 100 - 100 * np.asarray(values) / max_value
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(x_values, y_values, strict=True))


def format_class_colour(class_index: int) -> str:
    """Golden-angle steps separate the hues. `formatClassColour` in common.js must match."""
    hue_degrees = (_FIRST_HUE_DEGREES + class_index * _GOLDEN_ANGLE_DEGREES) % 360
    return f"hsl({hue_degrees:.0f} 62% 48%)"
