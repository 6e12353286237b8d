import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, repeat

import numpy as np
import pandas as pd
import pytest
import torch

from detect.checkpoint import load_checkpoint
from detect.inference.predictor import Predictor
from extract import encoder as encoder_module
from extract.common.errors import CommandError, InputError
from extract.encoder import Encoder, load_encoders
from extract.features.sources import InMemorySource
from extract.features.storage import VideoFeatures
from extract.runtime import precision
from extract.runtime.factory import ExecutionMode
from extract.runtime.runner import Runner
from extract.settings import ExtractSettings
from pipeline import extract, train
from tests.videos import make_moving_images, make_scene_image, write_lossless

CPU = torch.device("cpu")
IMAGE = make_scene_image(0)


class ConstantRunner(Runner):
    name = "constant"

    def __init__(self, precision="fp32", *, value=1.0, dimension=4):
        self.precision = precision
        self.batch_sizes = []
        self._output = np.full(dimension, value, np.float32)

    def __call__(self, batch):
        self.batch_sizes.append(len(batch))
        return np.tile(self._output, (len(batch), 1))


@pytest.fixture(scope="module")
def options(tiny_backbone):
    return {"precision": "fp32", **tiny_backbone}


@pytest.fixture(scope="module")
def encoder(options):
    return Encoder(ExtractSettings(**options), CPU)


def create_encoder(options, runner):
    encoder = Encoder(ExtractSettings(**options), CPU)
    encoder.set_runner(runner)
    return encoder


def overwrite_one_array(images):
    frame = np.empty_like(images[0])
    for image in images:
        frame[:] = image
        yield frame
    frame[:] = 0


@pytest.mark.parametrize(
    ("frame_count", "fps", "row_count"),
    [(70, 30, 4), (70, 25, 5), (150, 100, 2), (9, 2, 8), (5, 30, 1), (1, 100, 1)],
)
def test_encode_frames_matches_lossless_file(
    encoder, options, tmp_path, frame_count, fps, row_count
):
    images = make_moving_images(frame_count)
    video = write_lossless(tmp_path / "v.mkv", images, fps)
    source = extract(video, tmp_path, device="cpu", **options).features
    expected = source.read("v").features
    assert len(expected) == row_count
    assert source.recipes == (encoder.recipe,)
    channels_first = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).contiguous()
    inputs = {
        "list of arrays": images,
        "stacked array": np.stack(images),
        "non-contiguous tensor": channels_first.permute(0, 2, 3, 1),
        "iterator of tensors": map(torch.from_numpy, images),
        "reused array": overwrite_one_array(images),
    }
    for name, frames in inputs.items():
        actual = np.stack(list(encoder.encode_frames(frames, fps)))
        assert actual.dtype == np.float32
        assert np.array_equal(actual, expected), name


def test_encode_frames_gives_the_detections_of_the_file(encoder, options, tmp_path):
    images = [make_scene_image(index // 50 % 2) for index in range(300)]
    video = write_lossless(tmp_path / "v.mkv", images, 25)
    file_source = extract(video, tmp_path / "features", device="cpu", **options).features
    (tmp_path / "labels.csv").write_text("video,start,end,label\nv,2,4,a\nv,6,8,a\nv,10,12,a\n")
    (tmp_path / "recipe.toml").write_text("[model]\nwidth=32\nmembers=1\n[training]\nepochs=5\n")
    training = train(
        features=tmp_path / "features",
        annotations=tmp_path / "labels.csv",
        out=tmp_path / "model",
        recipe=tmp_path / "recipe.toml",
        subset="all",
    )
    predictor = Predictor([load_checkpoint(training.checkpoint)], CPU)
    rows = np.stack(list(encoder.encode_frames(images, 25)))
    video_features = VideoFeatures(rows, len(images) / 25, encoder.settings.timeline)
    memory_source = InMemorySource({"v": video_features}, (encoder.recipe,))
    expected = predictor.detect_actions(file_source).segments
    assert not expected.empty
    actual = predictor.detect_actions(memory_source).segments
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


@pytest.mark.parametrize("batch_size", [1, 16])
def test_encode_frames_yields_each_row_before_requesting_another_frame(options, batch_size):
    runner = ConstantRunner()
    runner.batch_size = batch_size
    requested_frames = []

    def record_requests():
        for index in range(1000):
            requested_frames.append(index)
            yield IMAGE

    rows = create_encoder(options, runner).encode_frames(record_requests(), 30)
    assert not requested_frames
    assert [len(requested_frames) for _ in islice(rows, 3)] == [32, 48, 64]


def test_encode_frames_fills_batches_from_a_sequence(options):
    runner = ConstantRunner()
    runner.batch_size = 16
    rows = list(create_encoder(options, runner).encode_frames([IMAGE] * 160, 30))
    assert len(rows) == 9
    assert runner.batch_sizes == [16, 4]


def test_encode_frames_uses_constant_memory(options):
    output_bytes = 40_000
    encoder = create_encoder(options, ConstantRunner(dimension=output_bytes // 4))
    rows = encoder.encode_frames(repeat(IMAGE), 30)
    next(rows)

    def measure_bytes_after(row_count):
        for _ in range(row_count):
            next(rows)
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        initial_bytes = measure_bytes_after(10)
        final_bytes = measure_bytes_after(200)
    finally:
        tracemalloc.stop()
    assert final_bytes - initial_bytes < 10 * output_bytes


def test_threads_share_one_encoder(encoder, options, monkeypatch):
    videos = [make_moving_images(200, seed) for seed in range(4)]
    expected = [list(encoder.encode_frames(images, 30)) for images in videos]
    loaded_names = []
    load_backbone = encoder_module.load_backbone

    def record_load(name, weights):
        loaded_names.append(name)
        return load_backbone(name, weights)

    monkeypatch.setattr(encoder_module, "load_backbone", record_load)
    shared_encoder = Encoder(encoder.settings, CPU)
    barrier = threading.Barrier(len(videos), timeout=60)

    def interleave_frames(images):
        for image in images:
            barrier.wait()
            yield image

    def encode_video(images):
        barrier.wait()
        assert shared_encoder.recipe == encoder.recipe
        return list(shared_encoder.encode_frames(interleave_frames(images), 30))

    with ThreadPoolExecutor(len(videos)) as executor:
        assert np.array_equal(list(executor.map(encode_video, videos)), expected)
    assert len(loaded_names) == 1


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ([], "frames is empty"),
        ([IMAGE, IMAGE / 255], "frame 1 has the dtype float64"),
        ([torch.zeros(8, 8, 3, dtype=torch.bfloat16)], "dtype torch.bfloat16"),
        ([torch.zeros(3, 8, 8, dtype=torch.uint8)], r"shape \(3, 8, 8\).*channels last"),
        (IMAGE, r"shape \(128, 3\)"),
        ([IMAGE[:0]], r"shape \(0, 128, 3\)"),
        ([IMAGE[:1]], "aspect ratio"),
        ("video.mp4", "type str"),
    ],
)
def test_encode_frames_rejects_invalid_frames(encoder, frames, message):
    with pytest.raises(InputError, match=message):
        list(encoder.encode_frames(frames, 30))


@pytest.mark.parametrize("fps", [0, -30, float("nan"), float("inf"), None, "30", True])
def test_encode_frames_rejects_invalid_fps_before_iteration(encoder, fps):
    with pytest.raises(CommandError, match="fps must be a number"):
        encoder.encode_frames([IMAGE], fps)


def test_encode_frames_rejects_non_finite_rows(options):
    encoder = create_encoder(options, ConstantRunner(value=np.inf))
    with pytest.raises(InputError, match="row 0 has NaN or infinity"):
        list(encoder.encode_frames([IMAGE], 30))


def test_encode_frames_uses_reduced_precision_only_after_a_check(
    tiny_backbone, tmp_path, monkeypatch
):
    values = {"fp32": 1, "bf16": 2}  # parallel outputs, so the check passes

    def create_runner(_network, _device, mode):
        return ConstantRunner(mode.precision, value=values[mode.precision])

    def encode_value(encoder):
        return next(encoder.encode_frames([IMAGE], 30))[0]

    monkeypatch.setenv("ACTIONSPAN_CACHE", str(tmp_path))
    monkeypatch.setattr(precision, "list_reduced_modes", lambda *_: [ExecutionMode("bf16")])
    monkeypatch.setattr(precision, "create_runner", create_runner)
    encoder = Encoder(ExtractSettings(**tiny_backbone), CPU)
    assert encode_value(encoder) == values["fp32"]
    windows = np.zeros((3, 1, *encoder.network.input_shape), np.uint8)
    assert encoder.get_runner(lambda: list(windows)).precision == "bf16"
    assert encode_value(encoder) == values["bf16"]
    assert encode_value(Encoder(encoder.settings, CPU)) == values["bf16"]


def test_encoder_loads_weights_on_first_use(tmp_path):
    settings = ExtractSettings(backbone="timm:test_resnet", weights=str(tmp_path / "missing.pt"))
    encoder = Encoder(settings, CPU)
    with pytest.raises(CommandError, match=r"missing\.pt"):
        _ = encoder.recipe


def test_load_encoders_rejects_duplicate_backbone(encoder):
    with pytest.raises(CommandError, match="named twice"):
        load_encoders([encoder.settings] * 2, CPU)
