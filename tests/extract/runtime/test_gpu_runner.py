"""The GPU runners' logic, on the CPU."""

import threading
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torchvision.models.video import r2plus1d_18

from extract import encoder
from extract.common.errors import CommandError
from extract.jobs import encoder_stage
from extract.runtime import gpu_runner
from extract.runtime.gpu_runner import CompiledRunner, GpuRunner
from extract.runtime.runner import TorchRunner
from extract.video.frame_buffer import FrameBuffer
from extract.video.nvdec import diagnose_nvdec
from pipeline import extract
from tests.extract.runtime.test_runtime import CPU, INPUT_SHAPE, WINDOWS, build_network
from tests.videos import make_moving_images, write_video


def test_batches_span_videos_and_each_frame_is_uploaded_once(tmp_path, monkeypatch):
    upload_sizes = []
    batch_sizes = []

    class ReferenceRunner(TorchRunner):
        def _run_module(self, pixels):
            batch_sizes.append(len(pixels))
            return pixels[:, :, :8, :8].float().mean((2, 3)).flatten(1)

    class RecordingRunner(ReferenceRunner, GpuRunner):
        def _upload_frames(self, buffer, slots):
            upload_sizes.append(len(slots))
            return super()._upload_frames(buffer, slots)

    for seed in range(3):
        write_video(tmp_path / "videos" / f"{seed}.mp4", make_moving_images(64, seed))
    torch.save(r2plus1d_18().state_dict(), tmp_path / "w.pt")
    options = {"backbone": "r2plus1d-18", "weights": tmp_path / "w.pt", "precision": "fp32"}
    # A batch then has more frames than the buffer has slots.
    monkeypatch.setattr(encoder_stage, "_SPARE_BUFFER_BYTES", 0)

    def extract_features(runner_type):
        monkeypatch.setattr(
            encoder, "create_runner", lambda network, *_: runner_type(network, CPU, "fp32")
        )
        return extract(tmp_path / "videos", tmp_path / runner_type.__name__, **options).features

    actual = extract_features(RecordingRunner)
    expected = extract_features(ReferenceRunner)
    assert batch_sizes == [1, 9] + [1] * 9  # the first is the warm-up call
    assert upload_sizes == [16, 8, 8] * 3
    for video_id in "012":
        assert np.array_equal(actual.read(video_id).features, expected.read(video_id).features)


@pytest.mark.parametrize("is_out_of_memory", [False, True])
def test_copied_clips_are_independent_of_their_slots(monkeypatch, is_out_of_memory):
    def raise_out_of_memory(*_, **__):
        raise torch.OutOfMemoryError

    runner = GpuRunner(build_network(), CPU, "fp32")
    buffer = FrameBuffer((8, *INPUT_SHAPE[1:]))
    buffer.frames[:] = np.concatenate(WINDOWS)[:, 0]
    clip_slots = [(6,), (0,), (1,), (6,), (3,)]
    expected = runner(buffer.gather_clips(clip_slots))
    with monkeypatch.context() as patch:
        if is_out_of_memory:
            patch.setattr(torch, "empty", raise_out_of_memory)
        clips = runner.copy_clips(buffer, clip_slots, {})
    buffer.frames[:] = 0
    assert np.array_equal(runner(clips), expected)


@pytest.mark.parametrize(
    ("status", "expected"), [(0, ["register", "unregister"]), (1, ["register"])]
)
def test_pinning_is_undone_if_it_succeeded_and_runs_in_another_thread(
    monkeypatch, status, expected
):
    array = np.zeros(4096, np.uint8)
    calls = []

    def record_call(name, address, *_):
        assert address == array.ctypes.data
        assert threading.current_thread() is not threading.main_thread()
        calls.append(name)
        return status

    cudart = SimpleNamespace(
        cudaHostRegister=partial(record_call, "register"),
        cudaHostUnregister=partial(record_call, "unregister"),
    )
    monkeypatch.setattr(torch.cuda, "cudart", lambda: cudart)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    with gpu_runner._pin_array(array, torch.device("cuda")):
        assert calls == ["register"]
    assert calls == expected


def test_gpu_runner_overlaps_two_batches():
    assert GpuRunner(build_network(), CPU, "fp32").thread_count == 2


def test_compiled_runner_uses_one_graph_for_any_batch_size(monkeypatch):
    graphs = []

    def record_graph(graph, _example_inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=record_graph))
    runner = CompiledRunner(build_network(), CPU, "fp32")
    for batch_size in (8, 3):
        batch = np.concatenate(WINDOWS)[:batch_size]
        expected = TorchRunner(build_network(), CPU, "fp32")(batch)
        assert runner(batch) == pytest.approx(expected, abs=1e-5)
    assert len(graphs) == 1
    assert runner.name.endswith("compiled")


@pytest.mark.parametrize("compiled", [lambda pixels: pixels.flatten(1)[:, :32], lambda _: 1 / 0])
def test_compiled_runner_falls_back_on_wrong_output_or_exception(monkeypatch, caplog, compiled):
    monkeypatch.setattr(torch, "compile", lambda *_, **__: compiled)
    expected = TorchRunner(build_network(), CPU, "fp32")(WINDOWS[0])
    actual = CompiledRunner(build_network(), CPU, "fp32")(WINDOWS[0])
    assert actual == pytest.approx(expected, abs=1e-5)
    assert "Not using the compiled network" in caplog.text


@pytest.mark.parametrize("flag", ["nvdec", "compile"])
def test_extract_rejects_gpu_options_on_cpu(tmp_path, tiny_backbone, flag):
    video = write_video(tmp_path / "v.mp4", make_moving_images(5))
    with pytest.raises(CommandError, match="need an NVIDIA GPU"):
        extract(video, tmp_path, device="cpu", **{flag: True}, **tiny_backbone)
    assert diagnose_nvdec("cuda:99")
