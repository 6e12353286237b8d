from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extract.video.timestamps import TimestampCorrector

TICK_SECONDS = Fraction(1, 30)


def correct_timestamps(timestamps, *, duration_ticks=1):
    """Take and return values in ticks."""
    corrector = TimestampCorrector()
    starts = []
    for ticks in timestamps:
        timestamp_seconds = None if ticks is None else ticks * TICK_SECONDS
        start = corrector.correct_timestamp(timestamp_seconds, duration_ticks * TICK_SECONDS)
        starts.append(start / TICK_SECONDS)
    return starts


@pytest.mark.parametrize(
    ("timestamps", "expected_starts"),
    [
        pytest.param([0, 1, 9, 10], [0, 1, 9, 10], id="gap"),
        pytest.param([None, None, None], [0, 1, 2], id="all missing"),
        pytest.param([0, 0, 0], [0, 1, 2], id="duplicates"),
        pytest.param([0, 1, None, 3], [0, 1, 2, 3], id="one missing"),
        pytest.param([50, 51, 0, 1, 9], [50, 51, 52, 53, 61], id="gap after reset"),
        pytest.param([0, 2, 1, 4, 3, 6, 5], [0, 2, 3, 4, 5, 6, 7], id="reordered"),
    ],
)
def test_corrector_returns_expected_starts(timestamps, expected_starts):
    assert correct_timestamps(timestamps) == expected_starts


def test_corrector_does_not_drift_after_duplicate_when_durations_exceed_intervals():
    assert correct_timestamps([0, 0, *range(1, 100)], duration_ticks=2)[-1] <= 101


@given(st.lists(st.none() | st.integers(-100, 100), max_size=30))
def test_corrected_timestamps_strictly_increase(timestamps):
    starts = correct_timestamps(timestamps)
    assert starts == sorted(set(starts))
