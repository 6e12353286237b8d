import numpy as np
import pytest

from extract.common.errors import InputError
from extract.runtime.runner import MIN_COSINE, compute_min_cosine
from pipeline import extract
from tests.videos import make_moving_images, read_source_frames, render_displayed_frame, write_video

decord = pytest.importorskip("decord")

from extract.video.decord_reader import DecordReader  # noqa: E402


@pytest.fixture
def video_path(tmp_path):
    return write_video(tmp_path / "v.mp4", make_moving_images(50), fps=25)


def read_decord_frames(path):
    with DecordReader(path) as reader:
        return list(reader.iterate_frames())


def test_decord_reader_returns_decord_pixels(video_path):
    frames = read_decord_frames(video_path)
    actual = np.stack([source_frame.frame.to_ndarray() for source_frame in frames])
    assert np.array_equal(actual, decord.VideoReader(str(video_path))[:].asnumpy())


def test_decord_features_match_pyav_in_separate_cache(video_path, tmp_path, tiny_backbone):
    pyav_result = extract(video_path, tmp_path, decoder="pyav", **tiny_backbone)
    decord_result = extract(video_path, tmp_path, decoder="decord", **tiny_backbone)
    assert decord_result.caches != pyav_result.caches
    actual = decord_result.features.read("v").features
    expected = pyav_result.features.read("v").features
    assert compute_min_cosine(actual, expected) > MIN_COSINE


def test_decord_reader_matches_pyav_or_raises_on_real_videos(real_data):
    accepted_names = set()
    for path in (real_data / "awkward-videos").iterdir():
        try:
            actual_frames = read_decord_frames(path)
        except InputError:
            continue
        accepted_names.add(path.name)
        expected_frames = read_source_frames(path)
        actual_starts = [frame.start_seconds for frame in actual_frames]
        assert actual_starts == [frame.start_seconds for frame in expected_frames]
        actual_pixels = render_displayed_frame(actual_frames[-1])
        expected_pixels = render_displayed_frame(expected_frames[-1]).astype(int)
        assert np.abs(actual_pixels - expected_pixels).mean() < 8
    assert {"rot90_phone.mov", "one_frame.mp4"} <= accepted_names
    assert not accepted_names & {"midgop_start.ts", "derived_timestamp_reset.ts", "sar_2x1.mp4"}
