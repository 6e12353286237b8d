"""Finding the intervals in which a recording has no frames.

A camera writes frames at a constant rate, so a long interval without one is a dropout. A screen
recorder writes a frame only when the screen changes, so its intervals vary and a long one is a
still image. Pixels cannot distinguish the two: a fixed camera often shows the same scene after a
gap, and consecutive slides may differ in every pixel.
"""

import numpy as np

from extract.features.storage import Gaps

_MIN_GAP_SECONDS = 10
_MIN_GAP_FRAMES = 10  # so that a time-lapse's normal interval is not a gap

# A pause is an interval that is well above the median, but too short to be a gap.
_MIN_PAUSE_SECONDS = 0.5
_MIN_PAUSE_FRAMES = 4
_MIN_PAUSE_COUNT = 3
_MAX_IRREGULAR_FRACTION = 0.1


def find_gaps(starts_seconds: np.ndarray, stated_durations_seconds: np.ndarray) -> Gaps:
    """Take one value per frame. A stated duration is 0 if the file has none."""
    intervals = np.diff(starts_seconds)
    if not len(intervals):
        return ()
    period_seconds = float(np.median(intervals))
    min_gap_seconds = max(_MIN_GAP_SECONDS, _MIN_GAP_FRAMES * period_seconds)
    is_long = intervals > min_gap_seconds
    if not _has_constant_rate(intervals, is_long, period_seconds):
        return ()
    ends_seconds = starts_seconds + np.maximum(stated_durations_seconds, period_seconds)
    # Resampling repeats the first frame from time 0, so a late start is a gap too.
    previous_ends_seconds = np.r_[0, ends_seconds[:-1]]
    is_gap = starts_seconds - previous_ends_seconds > min_gap_seconds
    spans = np.c_[previous_ends_seconds[is_gap], starts_seconds[is_gap]].round(3)
    return tuple((start, end) for start, end in spans.tolist())


def _has_constant_rate(intervals: np.ndarray, is_long: np.ndarray, period_seconds: float) -> bool:
    if is_long.mean() > _MAX_IRREGULAR_FRACTION:
        return False
    short_intervals = intervals[~is_long]
    min_pause_seconds = max(_MIN_PAUSE_SECONDS, _MIN_PAUSE_FRAMES * period_seconds)
    pauses = short_intervals[short_intervals > min_pause_seconds]
    if len(pauses) < _MIN_PAUSE_COUNT:
        return True
    return bool(pauses.sum() <= _MAX_IRREGULAR_FRACTION * short_intervals.sum())
