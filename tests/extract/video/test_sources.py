"""Videos whose frame rate, stream, levels or timestamps need more than FFmpeg's defaults."""

import re
from pathlib import Path

import numpy as np
import pytest

from extract.common.errors import CommandError, InputError
from extract.features.preprocessing import Preprocessing
from extract.features.timeline import Timeline
from extract.video.clips import read_clip
from extract.video.decoding import DecodeRequest, decode_video, read_duration
from extract.video.discovery import find_videos
from extract.video.legacy_reader_errors import describe_legacy_read_error
from extract.video.previews import render_contact_sheet
from extract.video.scanning import scan_video
from tests.videos import (
    make_flat_image,
    read_source_frames,
    render_displayed_frame,
    write_grey16,
    write_images,
    write_mjpeg,
    write_streams,
    write_video,
)

# At 10 fps, white from 6 s to 9 s of 12 s.
FLASH_IMAGES = [make_flat_image(255 if 60 <= index < 90 else 0) for index in range(120)]
PREPROCESSING = Preprocessing(resize=(8, 8), crop=(8, 8), mean=(0,) * 3, std=(1,) * 3, frames=4)
TIMELINE = Timeline(window=4, stride=4, fps=10)
WRAPPED_WEBM_PATH = Path(__file__).with_name("fixtures") / "wrapped-timestamps.webm"


def assert_flash_times(path, expected_seconds, *, source_fps=None):
    """`expected_seconds` is the start and end of the white frames, and the video's duration."""
    frames = read_source_frames(path, source_fps)
    white_frames = [frame for frame in frames if render_displayed_frame(frame).mean() > 200]
    actual = [white_frames[0].start_seconds, white_frames[-1].end_seconds, frames[-1].end_seconds]
    assert [float(seconds) for seconds in actual] == pytest.approx(expected_seconds, abs=0.01)


def read_clip_pixels(path, *, first_frame, source_fps=None):
    request = DecodeRequest(path, TIMELINE, (PREPROCESSING,), source_fps=source_fps)
    *_, pixels = read_clip(request, first_frame, None)
    return pixels


def remove_h264_timing(match):
    """Return the matched sequence parameter set without its timing information."""
    bits = "".join(f"{byte:08b}" for byte in match[1].replace(b"\0\0\3", b"\0\0"))
    flag_index = bits.index(f"1{1:032b}")  # timing_info_present_flag, then num_units_in_tick
    bits = (bits[:flag_index] + "0" + bits[flag_index + 66 :]).rstrip("0")
    bits += "0" * (-len(bits) % 8)
    payload = int(bits, 2).to_bytes(len(bits) // 8)
    return b"\0\0\1\x67" + re.sub(rb"\x00\x00(?=[\x00-\x03])", b"\0\0\3", payload)


def remove_hevc_timing(stream):
    options = {"x265-params": "vui-timing-info=0:log-level=none", "preset": "ultrafast"}
    stream.cctx.options.update(options)


def write_without_frame_rate(path):
    match path.suffix:
        case ".h264":
            data = write_video(path, FLASH_IMAGES).read_bytes()
            sps_pattern = rb"(?s)\0\0\x01\x67(.+?)(?=\0{2,3}\x01)"
            path.write_bytes(re.sub(sps_pattern, remove_h264_timing, data))
        case ".hevc":
            write_video(path, FLASH_IMAGES, codec="libx265", prepare=remove_hevc_timing)
        case ".mjpeg":
            write_mjpeg(path, FLASH_IMAGES)
        case _:
            write_images(path, FLASH_IMAGES)
    return path


@pytest.mark.parametrize("name", ["v.h264", "v.hevc", "v.mjpeg", "images"])
def test_video_without_frame_rate_requires_and_uses_source_fps(tmp_path, name):
    path = write_without_frame_rate(tmp_path / name)
    with pytest.raises(InputError, match="--source-fps"):
        read_source_frames(path)
    assert len(read_source_frames(path, 10)) == 120
    assert_flash_times(path, [6, 9, 12], source_fps=10)
    clip = read_clip_pixels(path, first_frame=58, source_fps=10)
    assert (clip.mean(axis=(0, 2, 3, 4)) > 200).tolist() == [False, False, True, True]
    *_, contact_sheet = render_contact_sheet(path, 12, 1, source_fps=10)
    assert contact_sheet.startswith(b"\xff\xd8")


def test_reader_accepts_mjpeg_with_large_images(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (3, 480, 640, 3), np.uint8)
    assert len(read_source_frames(write_mjpeg(tmp_path / "v.mjpeg", noise), 10)) == 3


@pytest.mark.parametrize("name", ["v.h264", "v.mp4", "v.avi"])
def test_source_fps_does_not_override_stated_frame_rate(tmp_path, name):
    path = write_video(tmp_path / name, FLASH_IMAGES, 10)
    assert_flash_times(path, [6, 9, 12], source_fps=50)
    assert list(describe_legacy_read_error(path)) == [""]


def test_find_videos_includes_image_directories_only_with_source_fps(tmp_path, caplog):
    directory = write_images(tmp_path / "clip.1", FLASH_IMAGES[:3])
    with pytest.raises(CommandError, match="--source-fps"):
        find_videos(tmp_path)
    assert [video.id for video in find_videos(directory, 5)] == ["clip.1"]
    write_video(write_images(tmp_path, FLASH_IMAGES[:2]) / "v.mp4", FLASH_IMAGES[:2])
    assert [video.id for video in find_videos(tmp_path, 5)] == ["clip.1", "v"]
    assert [video.id for video in find_videos(tmp_path)] == ["v"]
    assert str(directory) in caplog.text


@pytest.mark.parametrize(
    ("indices", "expected_starts"),
    [
        ([8, 9, 10, 12], [0, 1, 2, 4]),
        ([0, 5, 10, 15], [0, 1, 2, 3]),
        ([0, 33, 67, 100], [0, 1, 2, 3]),
    ],
)
def test_image_reader_derives_timestamps_from_file_names(tmp_path, indices, expected_starts):
    write_images(tmp_path, FLASH_IMAGES[:4], indices)
    assert [frame.start_seconds for frame in read_source_frames(tmp_path, 1)] == expected_starts


def test_image_reader_rejects_damaged_image(tmp_path):
    write_images(tmp_path, FLASH_IMAGES[:3])
    (tmp_path / "img_2.png").write_bytes(b"not an image")
    with pytest.raises(InputError, match=r"img_2\.png"):
        read_source_frames(tmp_path, 1)


def test_image_reader_rejects_multiple_sequences(tmp_path):
    write_images(tmp_path, FLASH_IMAGES[:3])
    for index in (1, 2):
        (tmp_path / f"flow_{index}.png").touch()
    with pytest.raises(InputError, match="several image sequences"):
        read_source_frames(tmp_path, 1)


@pytest.mark.parametrize(
    ("name", "larger_stream"),
    [
        ("stills.mp4", ("libx264", "yuv420p", 1, [make_flat_image(128, 96, 128)] * 2)),
        ("stills.mkv", ("libx264", "yuv420p", 1, [make_flat_image(128, 96, 128)] * 2)),
        ("depth.mkv", ("ffv1", "gray16le", 10, [make_flat_image(6, 96, 128)] * 120)),
    ],
)
def test_reader_ignores_larger_stills_or_depth_stream(tmp_path, name, larger_stream):
    path = write_streams(tmp_path / name, ("libx264", "yuv420p", 10, FLASH_IMAGES), larger_stream)
    assert_flash_times(path, [6, 9, 12])
    assert "stills or depth" in next(describe_legacy_read_error(path))


@pytest.mark.parametrize("name", ["v.mkv", "images"])
def test_narrow_grey_range_is_scaled_uniformly_across_video(tmp_path, name):
    images = np.array([np.full((16, 18), level) for level in [100] * 30 + [152] * 30 + [230] * 30])
    images[:, 3, 3] = 65535  # a stuck pixel
    if name == "images":
        path = write_images(tmp_path / name, images.astype(np.uint16))
    else:
        path = write_grey16(tmp_path / name, images)
    frames = read_source_frames(path, 30)[::30]
    assert [render_displayed_frame(frame)[8, 8, 0] for frame in frames] == [0, 102, 255]
    clip = read_clip_pixels(path, first_frame=14, source_fps=30)
    assert np.median(clip) == 102


def test_wide_grey_range_is_not_scaled(tmp_path):
    path = write_grey16(tmp_path / "v.mkv", [np.full((16, 16), 257 * level) for level in (50, 200)])
    levels = [render_displayed_frame(frame).mean() for frame in read_source_frames(path)]
    assert levels == pytest.approx([50, 200], abs=1)
    assert list(describe_legacy_read_error(path)) == [""]


@pytest.mark.parametrize("offset_seconds", [5, 47, 300_000])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("v.mp4", {"movflags": "frag_keyframe+empty_moov+frag_discont", "use_editlist": "0"}),
        ("v.mp4", {}),
        ("v.mkv", {}),
    ],
)
def test_duration_excludes_start_time_offset(tmp_path, name, options, offset_seconds):
    options = options | {"output_ts_offset": str(offset_seconds), "avoid_negative_ts": "disabled"}
    path = write_video(tmp_path / name, FLASH_IMAGES, 10, **options)
    assert next(read_duration(path)) == pytest.approx(12, abs=0.21)
    assert read_source_frames(path)[-1].end_seconds == pytest.approx(12, abs=0.21)


def test_reader_corrects_wrapped_webm_timestamps():
    assert_flash_times(WRAPPED_WEBM_PATH, [50, 55, 80])
    for first_frame, is_white in [(100, False), (520, True), (700, False)]:
        clip = read_clip_pixels(WRAPPED_WEBM_PATH, first_frame=first_frame)
        assert (clip.mean() > 200) == is_white


def accumulate_intervals(*intervals):
    return np.cumsum(np.concatenate([[0], *intervals]))


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize(
    ("timestamps", "expected_gaps"),
    [
        (accumulate_intervals([0.1] * 29, [600.1], [0.1] * 30), [(3, 603)]),
        (accumulate_intervals([0.1] * 29, [5], [0.1] * 30), []),
        (accumulate_intervals([0.1, 0.1, 0.1, 2] * 8, [600], [0.1] * 9), []),
        (accumulate_intervals([0.1, 0.1, 60] * 5), []),
        (accumulate_intervals([30] * 20), []),
    ],
    ids=["dropout", "short dropout", "screen recording", "slides", "time-lapse"],
)
def test_scan_finds_gaps_only_at_constant_frame_rate(tmp_path, suffix, timestamps, expected_gaps):
    images = [make_flat_image(0, 16, 16)] * len(timestamps)
    path = write_video(tmp_path / f"v.{suffix}", images, 10, timestamps)
    *_, scan = scan_video(path, None)
    assert list(scan.gaps) == [pytest.approx(gap, abs=0.11) for gap in expected_gaps]


def test_row_limit_applies_to_video_without_declared_duration(tmp_path):
    path = write_mjpeg(tmp_path / "v.mjpeg", FLASH_IMAGES)
    timeline = Timeline(stride=1, fps=1000)
    request = DecodeRequest(path, timeline, (PREPROCESSING,), source_fps=1 / 60, should_scan=True)
    with pytest.raises(InputError, match="limit is 3,000,000"):
        next(decode_video(request))
