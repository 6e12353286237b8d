import csv
from fractions import Fraction

import av
import numpy as np
import pytest
from av.filter import Graph
from PIL import Image

from extract.common.errors import InputError
from extract.features.preprocessing import FrameGeometry
from extract.video.transforms import FrameTransform
from tests.videos import (
    make_flat_image,
    make_moving_images,
    make_scene_image,
    read_resampled_frames,
    read_source_frames,
    render_displayed_frame,
    write_video,
)

# The range of each video's delay from the container's start to the first frame. The duration
# includes it.
START_DELAYS_SECONDS = {
    "midgop_start.ts": (2.136, 2.137),
    "h264_no_pts.avi": (0, 0.067),
    "packed_bframes.avi": (0, 0.067),
    "partly_fragmented.mp4": (0, 0.067),
}


def encode_and_read_frame(directory, image, *, prepare=None):
    (frame,) = read_source_frames(write_video(directory / "v.mp4", [image], prepare=prepare))
    return frame


def compute_mean_difference(actual, expected):
    return np.abs(actual.astype(int) - expected).mean()


def make_binary_image(*, is_white):
    return make_flat_image(255 if is_white else 0, 16, 16)


def is_white_frame(source_frame):
    return source_frame.frame.to_ndarray()[0, 0] > 128


def test_reader_matches_reference_values_of_real_videos(real_data):
    directory = real_data / "awkward-videos"
    rows = list(csv.DictReader((directory / "expected.csv").read_text().splitlines()))
    assert len(rows) >= 23
    for row in rows:
        path = directory / row["file"]
        if row["frames"] == "0":
            with pytest.raises(InputError, match="audio only"):
                read_source_frames(path)
            continue
        frames = read_source_frames(path)
        assert len(frames) == int(row["frames"]), path
        _, duration_seconds = read_resampled_frames(path)
        delay_seconds = duration_seconds - float(row["duration_s"])
        min_delay_seconds, max_delay_seconds = START_DELAYS_SECONDS.get(path.name, (0, 0))
        assert min_delay_seconds - 0.001 <= delay_seconds <= max_delay_seconds + 0.001, path
        expected_shape = (int(row["display_height"]), int(row["display_width"]), 3)
        assert render_displayed_frame(frames[0]).shape == expected_shape, path
        assert render_displayed_frame(frames[-1]).dtype == np.uint8


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi"])
@pytest.mark.parametrize("fps", [12, 25, 50, 60000 / 1001])
def test_onset_is_accurate_to_one_frame_at_constant_rate(tmp_path, fps, suffix):
    frame_count = round(21 * fps)
    onset_index = round(19.3 * fps)
    images = (make_binary_image(is_white=index >= onset_index) for index in range(frame_count))
    path = write_video(tmp_path / f"v.{suffix}", images, fps)
    frames, duration_seconds = read_resampled_frames(path)
    first_white_index = next(index for index, frame in enumerate(frames) if is_white_frame(frame))
    assert abs(first_white_index / 30 - onset_index / fps) < 1 / 30
    assert duration_seconds == pytest.approx(frame_count / fps, abs=0.002)
    assert abs(len(frames) - duration_seconds * 30) <= 0.5


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_transitions_are_accurate_to_one_frame_at_variable_rate(tmp_path, suffix):
    intervals = np.random.default_rng(0).choice([0.008, 0.017, 0.04, 0.2, 1.5], 120)
    timestamps = np.cumsum(np.r_[0, intervals]).round(3)
    images = [make_binary_image(is_white=index % 20 >= 10) for index in range(len(timestamps))]
    path = write_video(tmp_path / f"v.{suffix}", images, times=timestamps)
    frames, _ = read_resampled_frames(path)
    is_white = np.array([is_white_frame(frame) for frame in frames])
    transition_indices = np.flatnonzero(np.diff(is_white)) + 1
    assert transition_indices / 30 == pytest.approx(timestamps[10::10], abs=1 / 30)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_matrix_rotates_and_mirrors_frame(tmp_path, degrees, is_mirrored):
    def configure_stream(stream):
        stream.set_display_rotation(degrees, hflip=is_mirrored)

    image = make_scene_image(0)
    frame = encode_and_read_frame(tmp_path, image, prepare=configure_stream)
    expected = np.rot90(image, degrees // 90)
    if is_mirrored:
        expected = np.fliplr(expected)
    assert compute_mean_difference(render_displayed_frame(frame), expected) < 4


def test_pixel_aspect_is_applied_before_rotation(tmp_path):
    def configure_stream(stream):
        stream.cctx.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(90)

    image = make_scene_image(0)
    frame = encode_and_read_frame(tmp_path, image, prepare=configure_stream)
    expected = np.rot90(np.array(Image.fromarray(image).resize((256, 96))))
    assert compute_mean_difference(render_displayed_frame(frame), expected) < 4


@pytest.mark.parametrize("is_full_range", [False, True])
@pytest.mark.parametrize(
    ("colorspace", "red_weight", "blue_weight"),
    [pytest.param(1, 0.2126, 0.0722, id="bt709"), pytest.param(6, 0.299, 0.114, id="bt601")],
)
def test_rgb_conversion_uses_tagged_matrix_and_range(
    tmp_path, colorspace, red_weight, blue_weight, is_full_range
):
    def configure_stream(stream):
        stream.cctx.colorspace = colorspace
        stream.cctx.color_range = 2 if is_full_range else 1

    expected_rgb = np.array([200, 40, 90])
    red, _, blue = expected_rgb
    luma = expected_rgb @ [red_weight, 1 - red_weight - blue_weight, blue_weight]
    blue_chroma = (blue - luma) / (2 - 2 * blue_weight)
    red_chroma = (red - luma) / (2 - 2 * red_weight)
    yuv = np.array([luma, blue_chroma, red_chroma])
    if is_full_range:
        yuv += [0, 128, 128]
    else:
        yuv = yuv * [219, 224, 224] / 255 + [16, 128, 128]
    planes = np.repeat(yuv.round().astype(np.uint8), [1024, 256, 256]).reshape(48, 32)
    image = av.VideoFrame.from_ndarray(planes, format="yuv420p")
    frame = encode_and_read_frame(tmp_path, image, prepare=configure_stream)
    assert render_displayed_frame(frame)[8, 8].astype(int) == pytest.approx(expected_rgb, abs=3)


def make_interlaced_image(index):
    """Draw a moving bar, which is 8 pixels further right in the bottom field."""
    image = make_flat_image(0, 64, 128)
    left = 16 * index
    image[0::2, left : left + 16] = 255
    image[1::2, left + 8 : left + 24] = 255
    return image


def measure_combing(pixels):
    return np.abs(np.diff(pixels.astype(int), axis=0)).mean()


def test_deinterlacing_removes_combing_and_keeps_timestamps(tmp_path):
    def configure_stream(stream):
        stream.cctx.options = {"flags": "+ildct+ilme", "crf": "5"}

    graph = Graph()
    source = graph.add_buffer(width=128, height=64, format="rgb24", time_base=Fraction(1, 30))
    graph.link_nodes(source, graph.add("setfield", "tff"), graph.add("buffersink")).configure()
    interlaced_frames = []
    for index in range(6):
        graph.vpush(av.VideoFrame.from_ndarray(make_interlaced_image(index)))
        interlaced_frames.append(graph.vpull())
    path = write_video(tmp_path / "v.mp4", interlaced_frames, prepare=configure_stream)
    frames = read_source_frames(path)
    assert [frame.start_seconds * 30 for frame in frames] == list(range(6))
    input_combing = measure_combing(make_interlaced_image(3))
    assert measure_combing(render_displayed_frame(frames[3])) < input_combing / 4


@pytest.mark.parametrize("size_fraction", [0.5, 0.97])
@pytest.mark.parametrize(
    ("name", "options"),
    [("v.mp4", {}), ("v.mp4", {"movflags": "faststart"}), ("v.mkv", {}), ("v.avi", {})],
)
def test_reader_rejects_truncated_file(tmp_path, name, options, size_fraction):
    path = write_video(tmp_path / name, make_moving_images(60), **options)
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * size_fraction)])
    with pytest.raises(InputError, match="truncated"):
        read_source_frames(path)


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.flv"])
def test_reader_rejects_preallocated_partial_download(tmp_path, name):
    path = write_video(tmp_path / name, make_moving_images(150), movflags="faststart")
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    with pytest.raises(InputError, match=r"truncated|damaged"):
        read_source_frames(path)


def test_reader_accepts_mp4_with_vendor_trailer(tmp_path):
    path = write_video(tmp_path / "v.mp4", make_moving_images(5))
    path.write_bytes(path.read_bytes() + b"proprietary trailer of a camera")
    assert len(read_source_frames(path)) == 5


def test_reader_rejects_empty_file(tmp_path):
    path = tmp_path / "v.mp4"
    path.touch()
    with pytest.raises(InputError, match="empty"):
        read_source_frames(path)


def test_reader_rejects_text_and_still_image(tmp_path):
    (tmp_path / "page.mp4").write_text("<html>" + "Sign in to download. " * 200)
    (tmp_path / "notes.txt").write_text("Some notes.\n" * 2000)
    Image.fromarray(make_scene_image(0)).save(tmp_path / "photo.mp4", "JPEG")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="not a video"):
            read_source_frames(path)


def test_reader_rejects_timestamp_jump_above_limit(tmp_path):
    path = write_video(tmp_path / "v.mkv", make_moving_images(3), times=[0, 1, 90_000])
    with pytest.raises(InputError, match="limit is 3600 s"):
        read_source_frames(path)


@pytest.mark.parametrize(
    ("size", "tolerance"),
    [pytest.param((120, 160), 0.7, id="scaled"), pytest.param((240, 320), 0.4, id="unscaled")],
)
def test_transform_preserves_brightness(tmp_path, size, tolerance):
    image = make_scene_image(0, 240, 320)
    transform = FrameTransform(FrameGeometry(resize=size, crop=size))
    pixels = transform(encode_and_read_frame(tmp_path, image))
    assert pixels.mean() == pytest.approx(image.mean(), abs=tolerance)


@pytest.mark.parametrize(
    ("tag", "value"),
    [("color_trc", 9), ("color_trc", 10), ("color_primaries", 3), ("colorspace", 3)],
)
def test_transform_ignores_logarithmic_and_reserved_colour_tags(tmp_path, tag, value):
    path = write_video(tmp_path / "v.mp4", [make_scene_image(0)])
    (untagged,) = read_source_frames(path)
    (tagged,) = read_source_frames(path)
    setattr(tagged.frame, tag, value)
    assert np.array_equal(render_displayed_frame(tagged), render_displayed_frame(untagged))


class FailingFlushContainer:
    """Fails after the first flush packet, as PyAV may on a stream that started mid-file."""

    def __init__(self, container):
        self._container = container

    def __getattr__(self, name):
        return getattr(self._container, name)

    def demux(self):
        for packet in self._container.demux():
            yield packet
            if not packet.size:
                raise IndexError("list index out of range")


def test_reader_accepts_second_stream_that_starts_mid_file(tmp_path, monkeypatch):
    first_path = write_video(tmp_path / "a.ts", make_moving_images(300))
    second_path = write_video(
        tmp_path / "b.ts", make_moving_images(5), mpegts_start_pid="900", mpegts_pmt_start_pid="901"
    )
    joined_path = tmp_path / "joined.ts"
    joined_path.write_bytes(first_path.read_bytes() + second_path.read_bytes())
    assert len(read_source_frames(joined_path)) >= 300
    # This file does not reliably trigger PyAV's failure, so inject it.
    open_container = av.open
    monkeypatch.setattr(
        av, "open", lambda *args, **kwargs: FailingFlushContainer(open_container(*args, **kwargs))
    )
    assert len(read_source_frames(joined_path)) >= 300
