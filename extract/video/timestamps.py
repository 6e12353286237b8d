"""Correcting timestamps so that they increase monotonically."""

from fractions import Fraction

import numpy as np

# A larger decrease is a clock reset. A smaller one indicates reordered timestamps.
_MIN_RESET_SECONDS = Fraction(1, 2)


class TimestampCorrector:
    """Takes one video's frames in display order. All values are in seconds."""

    def __init__(self) -> None:
        self.end_seconds = Fraction(0)  # of the previous frame, after correction
        self._previous_start: Fraction | None = None
        self._previous_timestamp: Fraction | None = None  # before correction
        self._reset_offset = Fraction(0)

    def correct_timestamp(self, timestamp: Fraction | None, duration: Fraction) -> Fraction:
        """Return the start of the next frame, from its stored `timestamp` and `duration`."""
        if timestamp is None:
            start = self.end_seconds
        else:
            start = timestamp + self._reset_offset
            if self._previous_start is not None and start <= self._previous_start:
                start = self._correct_non_monotonic(timestamp, self._previous_start)
            self._previous_timestamp = timestamp
        self._previous_start = start
        self.end_seconds = start + duration
        return start

    def _correct_non_monotonic(self, timestamp: Fraction, previous_start: Fraction) -> Fraction:
        if self._previous_timestamp is None:
            return self.end_seconds
        increment = timestamp - self._previous_timestamp
        if increment > 0:
            # The stored duration may exceed the interval between timestamps, and cause drift.
            return min(self.end_seconds, previous_start + increment)
        if increment < -_MIN_RESET_SECONDS:
            self._reset_offset = self.end_seconds - timestamp
        return self.end_seconds


def remove_resets(timestamps_seconds: np.ndarray) -> np.ndarray:
    """Correct the clock resets in a whole video's timestamps, as `TimestampCorrector` does."""
    intervals = np.diff(timestamps_seconds)
    is_reset = intervals < -float(_MIN_RESET_SECONDS)
    if not is_reset.any():
        return timestamps_seconds
    intervals[is_reset] = max(np.median(intervals), 0)
    return np.cumsum(np.r_[timestamps_seconds[0], intervals])
