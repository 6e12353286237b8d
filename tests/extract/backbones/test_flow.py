import io

import cv2
import numpy as np
import pytest
import torch
from torchvision.models.optical_flow import Raft_Large_Weights, raft_large

from extract.backbones import raft
from extract.backbones.backbone import create_square_preprocessing
from extract.common.errors import CommandError
from extract.encoder import Encoder
from extract.features.timeline import Timeline
from extract.settings import ExtractSettings
from extract.video import flow
from extract.video.decoding import DecodeRequest
from pipeline import extract
from tests.videos import decode_windows, make_scene_image, write_lossless

needs_tvl1 = pytest.mark.skipif(not hasattr(cv2, "optflow"), reason="needs OpenCV's contrib build")
TEXTURE = np.tile(make_scene_image(0, 48, 64) // 2, (2, 2, 1)) + make_scene_image(1, 96, 128) // 2
PAN_PIXELS_PER_SECOND = 150


def measure_flow(path, method="dis"):
    """Return the mean displacement, in pixels, of each frame of the first window."""
    preprocessing = create_square_preprocessing(96, 64, 0.5, 0.5, frames=32)
    preprocessing = preprocessing.apply_overrides(flow=method, mean=(0.5,) * 5)
    first_clip = decode_windows(DecodeRequest(path, Timeline(), (preprocessing,)))[0, 0]
    return (first_clip[..., 3:].mean((1, 2)) - 128) * 20 / 127.5


def make_panning_images(fps, frame_count):
    step_pixels = PAN_PIXELS_PER_SECOND // fps
    return [np.roll(TEXTURE, step_pixels * index, 1) for index in range(frame_count)]


def write_panning_video(path, fps, *, duration_seconds=2):
    return write_lossless(path, make_panning_images(fps, duration_seconds * fps), fps)


@pytest.mark.parametrize(
    ("fps", "method"),
    [(25, "dis"), (30, "dis"), (50, "dis"), pytest.param(25, "tvl1", marks=needs_tvl1)],
)
def test_flow_is_per_resampled_frame_at_any_source_rate(tmp_path, fps, method):
    displacements = measure_flow(write_panning_video(tmp_path / "v.mkv", fps), method)
    assert displacements == pytest.approx(np.tile([5, 0], (32, 1)), abs=0.3)


def test_flow_is_estimated_once_for_each_frame_pair(tmp_path, monkeypatch):
    pairs = []
    estimate_flow = flow.create_flow_estimator("dis", "cpu")

    def record_pair(*images):
        pairs.append(images)
        return estimate_flow(*images)

    monkeypatch.setattr(flow, "create_flow_estimator", lambda *_: record_pair)
    measure_flow(write_panning_video(tmp_path / "v.mkv", 25))
    assert len(pairs) == 49


def test_flow_is_zero_from_the_last_frame(tmp_path):
    displacements = measure_flow(write_panning_video(tmp_path / "v.mkv", 25, duration_seconds=1))
    assert not displacements[29:].any()


def test_raft_matches_torchvision(server, monkeypatch):
    weights = Raft_Large_Weights.C_T_SKHT_V1
    assert weights.url == raft.URL
    model = raft_large().eval()
    weights_file = io.BytesIO()
    torch.save(model.state_dict(), weights_file)
    server.files["/raft.pth"] = weights_file.getvalue()
    monkeypatch.setattr(raft, "URL", f"{server.url}/raft.pth")
    estimate_flow = flow.create_flow_estimator("raft", "cpu")
    images = [make_scene_image(seed, 128, 136) for seed in (0, 1)]
    batches = [torch.tensor(image).permute(2, 0, 1)[None] for image in images]
    expected = model(*weights.transforms()(*batches))[-1][0].permute(1, 2, 0)
    assert estimate_flow(*images) == pytest.approx(expected.numpy(), abs=0.01)
    unaligned_images = [make_scene_image(seed, 130, 141) for seed in (0, 1)]
    assert estimate_flow(*unaligned_images).shape == (130, 141, 2)


@needs_tvl1
def test_flow_method_changes_only_the_flow_stream(tmp_path, parity_file):
    video = write_lossless(tmp_path / "v.mkv", [TEXTURE, np.roll(TEXTURE, 3, 1)])
    options = {"backbone": "i3d", "weights": f"{parity_file('i3d-rgb')}+{parity_file('i3d-flow')}"}
    with pytest.raises(CommandError, match="at least 9 frames"):
        extract(video, tmp_path, window=8, **options)
    dis_source = extract(video, tmp_path, window=9, flow="dis", **options).features
    tvl1_source = extract(video, tmp_path, window=9, flow="tvl1", **options).features
    differences = dis_source.recipes[0].list_differences(tvl1_source.recipes[0])
    assert differences == ["flow is dis, not tvl1"]
    dis_rows = dis_source.read("v").features
    tvl1_rows = tvl1_source.read("v").features
    assert np.array_equal(dis_rows[:, :1024], tvl1_rows[:, :1024])
    assert not np.array_equal(dis_rows[:, 1024:], tvl1_rows[:, 1024:])


def test_encode_frames_with_flow_matches_lossless_file(tmp_path, parity_file):
    images = make_panning_images(25, 10)
    options = {
        "backbone": "i3d-flow",
        "weights": str(parity_file("i3d-flow")),
        "window": 9,
        "stride": 3,
        "precision": "fp32",
    }
    video = write_lossless(tmp_path / "v.mkv", images, 25)
    expected = extract(video, tmp_path, device="cpu", **options).features.read("v").features

    def overwrite_one_array():
        frame = np.empty_like(TEXTURE)
        for image in images:
            frame[:] = image
            yield frame

    encoder = Encoder(ExtractSettings(**options), torch.device("cpu"))
    assert np.array_equal(list(encoder.encode_frames(overwrite_one_array(), 25)), expected)


def test_tvl1_without_contrib_raises_with_install_command(tmp_path, parity_file, monkeypatch):
    monkeypatch.delattr(cv2, "optflow", raising=False)
    video = write_lossless(tmp_path / "v.mkv", [TEXTURE])
    with pytest.raises(CommandError, match=r"pip install .*opencv-contrib-python-headless"):
        extract(video, tmp_path, backbone="i3d-flow", weights=parity_file("i3d-flow"), flow="tvl1")
