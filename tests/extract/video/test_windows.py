from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extract.features.preprocessing import Preprocessing
from extract.features.timeline import Timeline
from extract.runtime.rows import RowAggregator
from extract.video.frame_buffer import WindowWriter
from extract.video.reader import Display, SourceFrame
from extract.video.resampling import Resampler

SOURCE_RATES = st.sampled_from([30, 7, 25, 90, Fraction(60000, 1001)])


@dataclass
class Trace:
    rows: list[float] = field(default_factory=list)
    transformed_frames: list[int] = field(default_factory=list)
    clip_count: int = 0
    max_retained_outputs: int = 0


def create_source_frames(frame_count, fps):
    """Each frame's content is its index."""
    return [
        SourceFrame(index, Display(), Fraction(index) / fps, Fraction(index + 1) / fps)
        for index in range(frame_count)
    ]


def trace_video(timeline, frame_count, *, sample_count=4, frame_by_frame=True, fps=30):
    """Run through a buffer of the minimum size. A clip's output is its mean frame index."""
    preprocessing = Preprocessing(
        resize=(1, 1),
        crop=(1, 1),
        mean=(0, 0),
        std=(1, 1),
        frames=sample_count,
        frame_by_frame=frame_by_frame,
    )
    trace = Trace()

    def encode_index(source_frame):
        trace.transformed_frames.append(source_frame.frame)
        return divmod(source_frame.frame, 256)

    writer = WindowWriter(timeline, preprocessing, encode_index)
    aggregator = RowAggregator()
    for frame in Resampler(timeline).resample_frames(create_source_frames(frame_count, fps)):
        assert writer.buffer.free_slot_count > 0
        window = writer.add_frame(frame)
        if window is None:
            continue
        aggregator.add_window(window)
        for clip in writer.buffer.gather_clips(window.new_clips):
            aggregator.add_output((clip.reshape(-1, 2) @ [256, 1]).mean(keepdims=True))
            trace.clip_count += 1
        writer.release_expired_slots()
        trace.rows += [row.item() for row in aggregator.pop_rows()]
        retained_count = aggregator.retained_output_count
        trace.max_retained_outputs = max(trace.max_retained_outputs, retained_count)
    return trace


@settings(max_examples=300)
@given(
    window=st.integers(1, 40),
    stride=st.integers(1, 50),
    frame_count=st.integers(1, 200),
    sample_count=st.integers(1, 8),
    frame_by_frame=st.booleans(),
    fps=SOURCE_RATES,
)
def test_rows_match_reference(window, stride, frame_count, sample_count, frame_by_frame, fps):
    timeline = Timeline(window=window, stride=stride)
    trace = trace_video(
        timeline, frame_count, sample_count=sample_count, frame_by_frame=frame_by_frame, fps=fps
    )
    resampled_count = timeline.count_frames_before(Fraction(frame_count) / fps)
    row_count = -(-max(resampled_count - window, 0) // stride) + 1
    expected = []
    for start in range(0, row_count * stride, stride):
        offsets = timeline.compute_sample_offsets(sample_count)
        midpoints = [Fraction(2 * (start + offset) + 1, 60) for offset in offsets]
        expected.append(
            np.mean([min(int(seconds * fps), frame_count - 1) for seconds in midpoints])
        )
    assert trace.rows == pytest.approx(expected)
    assert len(trace.transformed_frames) == len(set(trace.transformed_frames))


def test_image_model_computes_each_frame_once():
    trace = trace_video(Timeline(), 320)
    assert trace.transformed_frames == list(range(4, 320, 8))
    assert trace.clip_count == 40


def test_repeated_frame_is_computed_once():
    trace = trace_video(Timeline(), 3, fps=Fraction(1, 10))
    assert len(trace.rows) == 56
    assert trace.clip_count == 3


@pytest.mark.parametrize("frame_by_frame", [False, True])
@pytest.mark.parametrize("stride", [3, 16, 50])
def test_slots_and_retained_outputs_are_independent_of_video_length(stride, frame_by_frame):
    """`trace_video` asserts that its fixed buffer always has a free slot."""
    short_trace, long_trace = (
        trace_video(Timeline(stride=stride), frame_count, frame_by_frame=frame_by_frame)
        for frame_count in (300, 6000)
    )
    assert long_trace.max_retained_outputs == short_trace.max_retained_outputs <= 32


@given(st.integers(1, 40), st.integers(1, 50), st.integers(1, 100), SOURCE_RATES)
def test_resampling_without_lookahead_gives_the_same_frames(window, stride, frame_count, fps):
    resampler = Resampler(Timeline(window=window, stride=stride))
    source_frames = create_source_frames(frame_count, fps)
    expected = [frame.frame for frame in resampler.resample_frames(source_frames)]
    actual = [frame.frame for frame in resampler.resample_contiguous_frames(source_frames)]
    assert actual == expected
