import shutil
from functools import partial

import av
import numpy as np
import pytest

from extract.common.worker_pool import WorkerProcess
from extract.jobs.extractor import Extractor
from extract.jobs.precision_samples import sample_windows
from extract.runtime.runner import MIN_COSINE, compute_min_cosine
from extract.settings import ExtractSettings
from extract.video.decoding import decode_video
from extract.video.discovery import find_videos
from pipeline import extract, status
from tests.videos import (
    make_flat_image,
    make_moving_images,
    make_scene_image,
    read_source_frames,
    render_displayed_frame,
    write_lossless,
    write_video,
)

RESNET = "timm:resnet18.a1_in1k"
UNSPECIFIED_TRANSFER = 2


@pytest.fixture
def videos(tmp_path):
    for seed, name in enumerate("abc"):
        write_video(tmp_path / "videos" / f"{name}.mp4", make_moving_images(40 + 20 * seed, seed))
    return tmp_path / "videos"


def test_extract_recomputes_only_stale_and_damaged_files(videos, tmp_path, tiny_backbone):
    (cache,) = extract(videos, tmp_path, **tiny_backbone).caches
    original_rows = {video_id: cache.read(video_id).features for video_id in "abc"}
    original_mtime_ns = cache.path("a").stat().st_mtime_ns
    assert [len(rows) for rows in original_rows.values()] == [2, 3, 4]
    moved_videos = shutil.copytree(videos, tmp_path / "moved")
    write_video(moved_videos / "b.mp4", make_moving_images(60, seed=9))
    cache.path("c").write_bytes(cache.path("c").read_bytes()[:-100])

    result = extract(moved_videos, tmp_path, **tiny_backbone)
    assert result.reused == 1
    assert cache.path("a").stat().st_mtime_ns == original_mtime_ns
    assert not np.allclose(result.features.read("b").features, original_rows["b"])
    assert np.array_equal(result.features.read("c").features, original_rows["c"])
    for overrides in ({"stride": 8}, {"crop": "center"}):
        assert extract(moved_videos, tmp_path, **overrides, **tiny_backbone).caches != result.caches


def test_extract_gives_a_different_video_a_different_id(videos, tmp_path, tiny_backbone):
    output_directory = tmp_path / "out"
    (cache,) = extract(videos / "a.mp4", output_directory, **tiny_backbone).caches
    original_bytes = cache.path("a").read_bytes()
    other_video = write_video(tmp_path / "later" / "a.mp4", make_moving_images(50, seed=7))
    with Extractor([ExtractSettings(**tiny_backbone)]) as extractor:  # with an unresolved id
        result = extractor.extract_features(find_videos(other_video), output_directory)
    assert "another video" in result.failures["a"]
    assert extract(other_video, output_directory, **tiny_backbone).features.ids == ("later/a",)
    result = extract([videos / "a.mp4", other_video], output_directory, **tiny_backbone)
    assert result.reused == 2
    assert result.features.ids == ("a", "later/a")
    assert cache.path("a").read_bytes() == original_bytes
    assert status(output_directory)[0].done == ["a", "later/a"]


def test_higher_precision_makes_files_stale(videos, tmp_path, tiny_backbone):
    reused_counts = [
        extract(videos / "a.mp4", tmp_path, precision=precision, **tiny_backbone).reused
        for precision in ("bf16", "auto", "fp32", "bf16")
    ]
    assert reused_counts == [0, 1, 0, 1]


def test_invalid_videos_leave_no_file_and_affect_no_other(videos, tmp_path, tiny_backbone):
    output_directory = tmp_path / "out"
    expected = extract(videos, output_directory, **tiny_backbone).features.read("c").features
    shutil.rmtree(output_directory)
    extract(videos / "a.mp4", output_directory, **tiny_backbone)
    (videos / "a.mp4").write_bytes(b"")
    (videos / "a2.mp4").symlink_to("missing")
    # This one fails only at the end of decoding.
    truncated_video = write_video(videos / "b2.mkv", make_moving_images(150))
    data = truncated_video.read_bytes()
    truncated_video.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    result = extract(videos, output_directory, **tiny_backbone)
    assert sorted(result.failures) == ["a", "a2", "b2"]
    assert sorted(path.name for path in result.caches[0].folder.iterdir()) == ["b.h5", "c.h5"]
    assert np.array_equal(result.features.read("c").features, expected)


def test_backbones_share_one_decoder_call(videos, tmp_path, tiny_backbone, monkeypatch):
    tiny_rows = extract(videos / "a.mp4", tmp_path, **tiny_backbone).features.read("a").features
    decoded_names = []
    run_call = WorkerProcess.run_call

    def record_call(worker, call):
        if call.func is decode_video:
            decoded_names.append(call.args[0].path.stem)
        return run_call(worker, call)

    monkeypatch.setattr(WorkerProcess, "run_call", record_call)
    result = extract(
        videos,
        tmp_path,
        backbone=f"{tiny_backbone['backbone']},{RESNET}",
        weights=f"{tiny_backbone['weights']},",
        precision="fp32",
    )
    assert decoded_names == ["a", "b", "c"]
    assert result.features.read("a").features.shape == (2, tiny_rows.shape[1] + 896)
    assert compute_min_cosine(result.caches[0].read("a").features, tiny_rows) > MIN_COSINE
    expected = extract(videos, tmp_path / "resnet", backbone=RESNET, precision="fp32").features
    assert np.array_equal(result.caches[1].read("c").features, expected.read("c").features)


def test_precision_samples_are_distinct_and_not_blank(tmp_path, tiny_backbone):
    black_images = [make_flat_image(0, 96, 128)] * 100
    scene_images = [make_scene_image(index // 20) for index in range(300)]
    write_video(tmp_path / "v.mp4", black_images + scene_images)
    (tmp_path / "invalid.mp4").write_text("not a video")
    with Extractor([ExtractSettings(**tiny_backbone)]) as extractor:
        (encoder,) = extractor.encoders
        decoder = extractor.decoders.get_first_worker()
        windows = sample_windows(
            encoder, encoder.backbone.preprocessing, find_videos(tmp_path), decoder
        )
    assert len({window.tobytes() for window in windows}) == len(windows) >= 3
    assert all(window.shape[0] == 4 and window.std() > 10 for window in windows)


def test_auto_precision_is_within_the_cosine_limit(real_data, tmp_path):
    video = real_data / "awkward-videos" / "packed_bframes.avi"

    def extract_rows(precision):
        result = extract(video, tmp_path / precision, backbone=RESNET, precision=precision)
        return result.features.read(video.stem).features

    assert compute_min_cosine(extract_rows("auto"), extract_rows("fp32")) >= MIN_COSINE


def convert_to_hdr(image, transfer_name):
    """Apply BT.2408's mapping: SDR white becomes 203 cd/m2, in 10-bit BT.2020 PQ or HLG."""
    bt709_to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    luma_weights = np.array([0.2627, 0.6780, 0.0593])
    nits = 203 * (image / 255) ** 2.4 @ np.transpose(bt709_to_bt2020) + 1e-6
    if transfer_name == "pq":
        power = (nits / 10000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        light = nits / 1000 * (nits @ luma_weights / 1000)[..., None] ** (-0.2 / 1.2)
        log_signal = 0.17883277 * np.log(np.maximum(12 * light - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(light <= 1 / 12, np.sqrt(3 * light), log_signal)
    luma = signal @ luma_weights
    blue_chroma = (signal[..., 2] - luma) / 1.8814
    red_chroma = (signal[..., 0] - luma) / 1.4746
    planes = np.stack([64 + 876 * luma, 512 + 896 * blue_chroma, 512 + 896 * red_chroma]).round()
    frame = av.VideoFrame(image.shape[1], image.shape[0], "yuv444p10le")
    for plane, values in zip(frame.planes, planes.astype("<u2"), strict=True):
        plane.update(values)
    return frame


def set_bt2020_tags(transfer_tag, stream):
    stream.cctx.pix_fmt = "yuv444p10le"
    stream.cctx.colorspace = 9
    stream.cctx.color_range = 1
    stream.cctx.color_trc = transfer_tag
    stream.cctx.color_primaries = 9


@pytest.mark.parametrize(("transfer_name", "transfer_tag"), [("pq", 16), ("hlg", 18)])
def test_hdr_copy_matches_sdr_features(real_data, tmp_path, transfer_name, transfer_tag):
    source_frames = read_source_frames(real_data / "awkward-videos" / "packed_bframes.avi")
    image = render_displayed_frame(source_frames[50])
    write_lossless(tmp_path / "sdr.mkv", [image])
    for name, tag in (("hdr", transfer_tag), ("untagged", UNSPECIFIED_TRANSFER)):
        frames = [convert_to_hdr(image, transfer_name)]
        prepare = partial(set_bt2020_tags, tag)
        write_video(tmp_path / f"{name}.mkv", frames, codec="ffv1", prepare=prepare)
    options = {"backbone": RESNET, "pooling": "mean", "precision": "fp32"}
    source = extract(tmp_path, tmp_path / "out", **options).features
    expected = source.read("sdr").features
    assert compute_min_cosine(source.read("hdr").features, expected) > 0.99
    assert compute_min_cosine(source.read("untagged").features, expected) < 0.99
