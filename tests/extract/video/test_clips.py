import numpy as np
import pandas as pd
import pytest

from extract.backbones.backbone import create_square_preprocessing
from extract.features.timeline import Timeline
from extract.video.clips import AugmentationParams, read_clip
from extract.video.decoding import DecodeRequest
from tests.videos import decode_windows, make_moving_images, write_video

RGB = create_square_preprocessing(32, 24, 0.5, 0.5, frames=8)
FLOW = RGB.apply_overrides(flow="dis", mean=(0.5,) * 5)
TIMELINE = Timeline(window=8, stride=7)


def assert_clips_match_extraction(path, preprocessing=RGB, *, clip_count=14):
    request = DecodeRequest(path, TIMELINE, (preprocessing,))
    expected_windows = decode_windows(request)
    for row in np.unique(np.linspace(0, len(expected_windows) - 1, clip_count).astype(int)):
        *_, actual = read_clip(request, int(row) * TIMELINE.stride, None)
        assert np.array_equal(actual, expected_windows[row]), (path.name, row)


@pytest.mark.parametrize(
    ("name", "fps", "preprocessing"),
    [("v.mp4", 59.94, RGB), ("v.mkv", 12, FLOW), ("v.ts", 25, RGB), ("v.avi", 50, RGB)],
)
def test_read_clip_matches_extraction(tmp_path, name, fps, preprocessing):
    path = write_video(tmp_path / name, make_moving_images(int(7 * fps)), fps)
    assert_clips_match_extraction(path, preprocessing)


def test_read_clip_matches_extraction_with_variable_rate_and_gaps(tmp_path):
    intervals = np.random.default_rng(0).choice([0.02, 0.05, 0.9], 90, p=[0.5, 0.45, 0.05])
    path = write_video(tmp_path / "v.mkv", make_moving_images(90), times=np.cumsum(intervals))
    assert_clips_match_extraction(path)


def test_read_clip_matches_extraction_in_irregular_files(real_data):
    directory = real_data / "awkward-videos"
    table = pd.read_csv(directory / "expected.csv")
    frame_counts = pd.to_numeric(table["frames"], errors="coerce")
    for name in table["file"][frame_counts > 0]:
        assert_clips_match_extraction(directory / name, clip_count=4)


def test_mirroring_negates_horizontal_flow(tmp_path):
    path = write_video(tmp_path / "v.mp4", make_moving_images(20))
    request = DecodeRequest(path, TIMELINE, (FLOW,))

    def read_augmented_clip(*, mirror):
        *_, clip = read_clip(request, 2, AugmentationParams(0.8, (0.3, 0.6), mirror, 1, 0))
        return clip.astype(int)

    original = read_augmented_clip(mirror=False)
    mirrored = read_augmented_clip(mirror=True)
    assert original.shape == (1, 8, 24, 24, 5)
    assert original[..., 3].mean() > 129
    assert np.array_equal(mirrored[..., ::-1, :], original * [1, 1, 1, -1, 1] + [0, 0, 0, 256, 0])


def test_read_clip_seeks_past_the_first_hour(tmp_path):
    path = write_video(tmp_path / "v.mp4", make_moving_images(80), times=np.arange(80) * 50)
    # Sequential decoding would yield heartbeats before the clip.
    (clip,) = read_clip(DecodeRequest(path, TIMELINE, (RGB,)), 30 * 3910, None)
    assert clip.shape == (1, 8, 24, 24, 3)
