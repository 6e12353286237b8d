"""Combining the detections of several detectors, each in its own videos."""

import statistics
from collections.abc import Sequence

import numpy as np
import pandas as pd

from detect.labels.records import Detections


def pool_detections(folds: Sequence[Detections]) -> Detections:
    """Rescale the scores to a common threshold, so that the same detections are confident."""
    threshold = statistics.median(fold.threshold for fold in folds)
    tables = []
    durations_seconds: dict[str, float] = {}
    for fold in folds:
        scores = fold.segments["score"].to_numpy(float)
        if fold.threshold != threshold:
            max_score = scores.max(initial=1)
            scores = np.interp(scores, [0, fold.threshold, max_score], [0, threshold, max_score])
        tables.append(fold.segments.assign(score=scores))
        durations_seconds |= fold.durations
    video_ids = tuple(sorted(video_id for fold in folds for video_id in fold.videos))
    segments = pd.concat(tables, ignore_index=True)
    return Detections(segments, video_ids, threshold, durations=durations_seconds)
