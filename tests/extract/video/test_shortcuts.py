"""Skipping frames and decoding in chunks must give the frames of sequential decoding."""

import shutil
import subprocess
from dataclasses import replace
from itertools import pairwise

import av
import numpy as np
import pandas as pd
import pytest

from extract.backbones.backbone import create_square_preprocessing
from extract.features.timeline import Timeline
from extract.jobs import executor
from extract.jobs.chunks import DecodeAttempt, DecodeChunk
from extract.jobs.feature_writer import FeatureWriter
from extract.video.decoding import DecodeRequest, SequentialRetry, decode_video
from extract.video.reader import VideoReader
from pipeline import extract
from tests.videos import decode_windows, make_moving_images, write_video

SPARSE = create_square_preprocessing(32, 24, 0.5, 0.5, frames=4).apply_overrides(
    frame_by_frame=True
)
DENSE = create_square_preprocessing(32, 24, 0.5, 0.5, frames=32)
FLOW = DENSE.apply_overrides(flow="dis", mean=(0.5,) * 5, frames=4)
JITTER_INTERVALS = np.random.default_rng(0).choice([0.01, 0.04, 0.7], 300, p=[0.5, 0.47, 0.03])


def remux_with_decoding_timestamps(source_path, target_path):
    """After 200 packets, replace pts with dts, as a faulty remuxer does."""
    with av.open(str(source_path)) as source, av.open(str(target_path), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        packets = (packet for packet in source.demux(video=0) if packet.size)
        for index, packet in enumerate(packets):
            if index > 200:
                packet.pts = packet.dts
            packet.stream = stream
            target.mux(packet)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("videos")
    write_video(directory / "fast.mp4", make_moving_images(500), 59.94)
    jitter_times = np.cumsum(JITTER_INTERVALS) + 2
    write_video(directory / "jitter.mkv", make_moving_images(300), times=jitter_times)
    write_video(directory / "hevc.mp4", make_moving_images(200), 25, codec="libx265")
    write_video(directory / "stream.ts", make_moving_images(200), 25)
    remux_with_decoding_timestamps(directory / "fast.mp4", directory / "shuffled.mp4")
    return directory


def check_skipping(path, preprocessing):
    """Assert that skipping is exact or is retried, and return whether it was exact."""
    request = DecodeRequest(path, Timeline(), (preprocessing,))
    actual = decode_windows(replace(request, may_skip=True))
    if actual is None:
        return False
    assert np.array_equal(actual, decode_windows(request)), path.name
    return True


@pytest.mark.parametrize("preprocessing", [SPARSE, DENSE, FLOW])
@pytest.mark.parametrize("name", ["fast.mp4", "jitter.mkv"])
def test_skipping_changes_no_frame(videos, name, preprocessing):
    assert check_skipping(videos / name, preprocessing)


def test_skipping_applies_only_to_seekable_h264(videos):
    def count_decoded_frames(name):
        with VideoReader(videos / name, is_used=lambda *_: False) as reader:
            return sum(1 for _ in reader.iterate_frames())

    assert count_decoded_frames("fast.mp4") < 400
    assert count_decoded_frames("hevc.mp4") == 200
    assert count_decoded_frames("stream.ts") == 200


def test_skipping_with_wrong_timestamps_requests_sequential_retry(videos):
    request = DecodeRequest(videos / "shuffled.mp4", Timeline(), (SPARSE,), may_skip=True)
    *_, last_message = decode_video(request)
    assert isinstance(last_message, SequentialRetry)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
def test_skipping_is_exact_after_stream_copy_trim(videos, tmp_path):
    trim_arguments = ["-ss", "0.4", "-i", videos / "fast.mp4", "-t", "6.1", "-c", "copy"]
    subprocess.run(["ffmpeg", "-v", "error", *trim_arguments, tmp_path / "v.mp4"], check=True)
    assert check_skipping(tmp_path / "v.mp4", SPARSE)


def test_skipping_is_exact_in_real_files(real_data):
    directory = real_data / "awkward-videos"
    table = pd.read_csv(directory / "expected.csv")
    frame_counts = pd.to_numeric(table["frames"], errors="coerce")
    paths = [directory / name for name in table["file"][frame_counts > 64]]
    paths.append(min(real_data.glob("fir-rgb/videos/*")))
    exact_paths = [path for path in paths if check_skipping(path, SPARSE)]
    assert len(exact_paths) > 1


@pytest.mark.parametrize("timeline", [Timeline(), Timeline(window=1, stride=9, fps=12.5)])
@pytest.mark.parametrize("name", ["fast.mp4", "jitter.mkv", "hevc.mp4"])
def test_chunks_concatenate_to_the_whole_video(videos, name, timeline):
    request = DecodeRequest(videos / name, timeline, (SPARSE,))
    expected = decode_windows(request)
    row_count = len(expected)
    boundaries = [0, 3, 4, row_count - 1, row_count, row_count + 50, None]
    chunk_requests = [
        replace(request, first_row=first_row, stop_row=stop_row, may_skip=True)
        for first_row, stop_row in pairwise(boundaries)
    ]
    actual = [window for chunk in chunk_requests for window in decode_windows(chunk)]
    assert np.array_equal(actual, expected)
    checksums = [list(decode_video(chunk))[-1].boundary_checksums for chunk in chunk_requests[:3]]
    assert checksums[0][3] == checksums[1][3] != checksums[1][4] == checksums[2][4]


def test_chunked_extraction_matches_one_decoder(videos, tmp_path, tiny_backbone, monkeypatch):
    chunk_counts = {}
    write_file = FeatureWriter.write_video

    def record_chunk_count(writer, attempt: DecodeAttempt):
        chunk_counts[attempt.job.video.id] = len(attempt.chunks)
        write_file(writer, attempt)

    def extract_videos(name):
        result = extract(videos, tmp_path / name, precision="fp32", pooling="mean", **tiny_backbone)
        assert not result.failures
        return [result.features.read(video_id) for video_id in result.features.ids]

    expected_videos = extract_videos("sequential")
    monkeypatch.setattr(executor, "_count_decoders", lambda _: 3)
    monkeypatch.setattr(executor, "compute_chunk_seconds", lambda *_: 2)
    monkeypatch.setattr(FeatureWriter, "write_video", record_chunk_count)
    for actual, expected in zip(extract_videos("chunked"), expected_videos, strict=True):
        assert np.array_equal(actual.features, expected.features)
        assert actual.duration_seconds == expected.duration_seconds
    chunked_ids = {video_id for video_id, count in chunk_counts.items() if count > 1}
    assert chunked_ids == {"fast", "hevc", "jitter"}

    monkeypatch.setattr(DecodeChunk, "get_boundary_checksum", lambda chunk, _: id(chunk))
    assert np.array_equal(extract_videos("mismatched")[0].features, expected_videos[0].features)
    assert set(chunk_counts.values()) == {1}


def test_flow_is_exact_in_chunk_that_starts_on_repeated_keyframe(tmp_path):
    path = write_video(tmp_path / "v.mp4", make_moving_images(40), 1)
    request = DecodeRequest(path, Timeline(), (FLOW,))
    actual = decode_windows(replace(request, first_row=29))
    assert np.array_equal(actual, decode_windows(request)[29:])


def test_skipping_in_damaged_video_requests_sequential_retry(videos, tmp_path):
    with av.open(str(videos / "fast.mp4")) as source:
        spans = [(packet.pos, packet.size) for packet in source.demux(video=0) if packet.size]
    data = bytearray((videos / "fast.mp4").read_bytes())
    for start, size in spans[-9:]:
        data[start : start + size] = bytes(size)
    (tmp_path / "v.mp4").write_bytes(data)
    request = DecodeRequest(tmp_path / "v.mp4", Timeline(), (SPARSE,))
    assert decode_windows(replace(request, may_skip=True)) is None
    assert len(decode_windows(request)) == 15
