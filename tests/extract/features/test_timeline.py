import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from extract.common.errors import CommandError
from extract.features.timeline import Timeline


@pytest.mark.parametrize(
    ("frame_count", "expected"), [(0, 1), (1, 1), (32, 1), (33, 2), (48, 2), (49, 3)]
)
def test_count_rows_covers_every_frame(frame_count, expected):
    assert Timeline().count_rows(frame_count) == expected


def test_to_seconds_returns_window_centres():
    assert Timeline().to_seconds(np.arange(3)) == pytest.approx([16 / 30, 32 / 30, 48 / 30])


@given(st.integers(1, 64), st.integers(1, 64), st.floats(0.5, 120), st.floats(0, 1e5))
def test_to_rows_inverts_to_seconds(window, stride, fps, seconds):
    timeline = Timeline(window=window, stride=stride, fps=fps)
    assert timeline.to_seconds(timeline.to_rows(seconds)) == pytest.approx(seconds, abs=1e-6)


def test_compute_sample_offsets_spaces_frames_evenly():
    assert Timeline().compute_sample_offsets(4) == (4, 12, 20, 28)
    assert Timeline().compute_sample_offsets(32) == tuple(range(32))
    assert Timeline(window=2).compute_sample_offsets(4) == (0, 0, 1, 1)


@pytest.mark.parametrize(("name", "value"), [("stride", 0), ("fps", float("nan")), ("windw", 16)])
def test_parse_names_invalid_setting(name, value):
    with pytest.raises(CommandError, match=name):
        Timeline.parse({name: value})
