"""Pairing detections with point events, which have no duration and so no tIoU."""

import numpy as np
import pandas as pd

from detect.labels.intervals import IntervalPairs, get_spans, iterate_overlapping_pairs
from detect.labels.records import find_point_classes

_ROUNDING_SECONDS = 1e-6  # so that a distance equal to the tolerance matches


def find_point_rows(actions: pd.DataFrame) -> np.ndarray:
    """Return a boolean for each action: whether its class is one of point events."""
    return actions["label"].isin(find_point_classes(actions)).to_numpy()


def find_point_pairs(
    detections: pd.DataFrame,
    detection_groups: np.ndarray,
    actions: pd.DataFrame,
    action_groups: np.ndarray,
    tolerance_seconds: float,
) -> IntervalPairs:
    """Return the (detection, point event) pairs of equal group within `tolerance_seconds`.

    A detection's time is its midpoint. `tious` exceeds 1, so that a pair matches at every
    threshold, and it is higher for a nearer pair.
    """
    point_indices = np.flatnonzero(find_point_rows(actions))
    point_groups = action_groups[point_indices]
    detection_indices = np.flatnonzero(np.isin(detection_groups, point_groups))
    point_times = get_spans(actions)[point_indices, 0]
    detection_times = get_spans(detections.iloc[detection_indices]).mean(axis=1)
    radius_seconds = tolerance_seconds + _ROUNDING_SECONDS
    blocks = iterate_overlapping_pairs(
        detection_times[:, None] + [-radius_seconds, radius_seconds],
        detection_groups[detection_indices],
        point_times[:, None].repeat(2, axis=1),
        point_groups,
    )
    pairs = IntervalPairs.concatenate(list(blocks))
    distances_seconds = np.abs(detection_times[pairs.indices] - point_times[pairs.other_indices])
    return IntervalPairs(
        indices=detection_indices[pairs.indices],
        other_indices=point_indices[pairs.other_indices],
        tious=1 + 1 / (1 + distances_seconds),
    )
