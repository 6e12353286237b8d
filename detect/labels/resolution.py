"""How finely the rows must follow one another to resolve the labelled actions."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from detect.labels.coverage import clip_to_marks
from detect.labels.records import Annotations

_MIN_CLASS_ACTIONS = 3  # a rarer class decides only if every class is that rare
_POINT_SECONDS = 1.0  # a point event needs the rows of an action of this length
_TARGET_ROWS = 3  # for the median action of each class
_MIN_ROWS = 0.75  # below this, most of a class's actions lie between two rows
_STRIDES = (16, 8, 4, 2, 1)


class ShortestClass(NamedTuple):
    label: str
    seconds: float  # the median duration; for point events, at most their usual spacing
    is_point: bool

    def select_stride(self, fps: float) -> int:
        """Return the largest usual stride that gives the class enough rows."""
        max_stride = self.seconds * fps / _TARGET_ROWS
        return next((stride for stride in _STRIDES if stride <= max_stride), _STRIDES[-1])

    def is_unresolved(self, *, stride: int, fps: float) -> bool:
        return stride > self.select_stride(fps) and self.seconds * fps / stride < _MIN_ROWS

    def describe_length(self) -> str:
        if self.is_point:
            return f"The point events of {self.label!r} must be told apart at {self.seconds:.2f} s"
        return f"The median action of {self.label!r} lasts {self.seconds:.2f} s"


def find_shortest_class(annotations: Annotations) -> ShortestClass | None:
    """Actions that the edge of a labelled interval cuts have no known length, and are ignored."""
    segments = clip_to_marks(annotations.segments, annotations.marks)
    segments = segments[~segments["is_cut"]]
    if segments.empty:
        return None
    point_classes = annotations.point_classes
    min_count = min(_MIN_CLASS_ACTIONS, segments["label"].value_counts().max())
    classes = [
        _measure_class(label, class_segments, is_point=label in point_classes)
        for label, class_segments in segments.groupby("label")
        if len(class_segments) >= min_count
    ]
    return min(classes, key=lambda shortest: shortest.seconds)


def _measure_class(label: str, segments: pd.DataFrame, *, is_point: bool) -> ShortestClass:
    if not is_point:
        return ShortestClass(label, float((segments["end"] - segments["start"]).median()), False)
    spacings = segments.sort_values("start").groupby("video")["start"].diff().fillna(np.inf)
    return ShortestClass(label, float(spacings.clip(upper=_POINT_SECONDS).median()), True)
