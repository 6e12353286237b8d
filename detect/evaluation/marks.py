"""Restricting detections and actions to the time that was labelled."""

import pandas as pd

from detect.labels.coverage import EDGE_TOLERANCE_SECONDS, clip_to_marks
from detect.labels.records import Annotations

_MIN_INSIDE_FRACTION = 0.5


def clip_actions(truth: Annotations) -> pd.DataFrame:
    """Return the parts of the actions in labelled time, except those that only touch its edge."""
    if truth.marks.empty:
        return truth.segments
    parts = clip_to_marks(truth.segments, truth.marks)
    is_short = parts["end"] - parts["start"] <= EDGE_TOLERANCE_SECONDS
    is_mostly_outside = parts["inside_fraction"] < _MIN_INSIDE_FRACTION
    return parts[~(is_short & is_mostly_outside)]


def clip_detections(
    detections: pd.DataFrame, truth: Annotations, point_tolerance_seconds: float
) -> pd.DataFrame:
    """Return the parts of the detections in labelled time, in order, with a column `is_optional`.

    An optional detection may match an action, but is not a false positive if it does not.
    """
    if truth.marks.empty:
        return detections.assign(is_optional=False)
    detections = detections.reset_index(drop=True)
    is_point = detections["label"].isin(truth.point_classes)
    intervals = _clip_intervals(detections[~is_point], truth.marks)
    points = _select_points(detections[is_point], truth.marks, point_tolerance_seconds)
    return pd.concat([intervals, points]).sort_index(kind="stable")


def _clip_intervals(detections: pd.DataFrame, marks: pd.DataFrame) -> pd.DataFrame:
    """A detection that lies mostly outside is optional, unless it covers a whole mark."""
    parts = clip_to_marks(detections, marks)
    originals = detections.loc[parts.index]
    covers_mark = (originals["start"] < parts["start"]) & (parts["end"] < originals["end"])
    is_mostly_outside = parts["inside_fraction"] < _MIN_INSIDE_FRACTION
    return parts.assign(is_optional=is_mostly_outside & ~covers_mark)


def _select_points(
    detections: pd.DataFrame, marks: pd.DataFrame, tolerance_seconds: float
) -> pd.DataFrame:
    """A point that is outside by at most `tolerance_seconds` is optional."""
    midpoints = (detections["start"] + detections["end"]) / 2
    points = detections.assign(start=midpoints, end=midpoints)
    padded_marks = marks.assign(
        start=marks["start"] - tolerance_seconds, end=marks["end"] + tolerance_seconds
    )
    nearby_points = clip_to_marks(points, padded_marks)
    inside_points = clip_to_marks(points, marks)
    return nearby_points.assign(is_optional=~nearby_points.index.isin(inside_points.index))
