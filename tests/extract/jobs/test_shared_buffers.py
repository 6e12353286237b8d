"""Frames cross from the decoders in a bounded amount of shared memory."""

import pickle
import shutil
import sys
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch

from extract.backbones.backbone import Backbone
from extract.common import shared_memory
from extract.common.worker_pool import WorkerProcess
from extract.encoder import Encoder
from extract.jobs import buffer_pool, encoder_stage, executor
from extract.jobs.extractor import Extractor
from extract.runtime.rows import RowStream
from extract.settings import ExtractSettings
from extract.video.discovery import find_videos
from pipeline import extract
from tests.extract import faulty_decoder
from tests.videos import make_moving_images, write_lossless

IMAGES = make_moving_images(100)


@pytest.fixture
def options(tiny_backbone):
    return {"precision": "fp32", **tiny_backbone}


@pytest.fixture
def allocations(monkeypatch):
    """The path of each block of shared memory that has been created."""
    paths = []

    @contextmanager
    def record_allocation(byte_count):
        with shared_memory.create_shared_memory(byte_count) as path:
            paths.append(path)
            yield path

    monkeypatch.setattr(buffer_pool, "create_shared_memory", record_allocation)
    return paths


def encode_images(**options):
    encoder = Encoder(ExtractSettings(**options), torch.device("cpu"))
    return list(encoder.encode_frames(IMAGES, 25))


@pytest.mark.parametrize(("window", "stride"), [(1, 1), (9, 2), (3, 40)])
def test_minimum_buffers_are_not_overwritten_before_a_slow_copy(
    tmp_path, options, monkeypatch, window, stride
):
    apply_settings = Backbone.apply_settings

    def vary_sampling(backbone, settings):
        """Give the two encoders different slots and clips."""
        frame_count = 3 if settings.crop == "whole" else 4
        preprocessing = backbone.preprocessing.apply_overrides(frames=frame_count)
        return apply_settings(replace(backbone, preprocessing=preprocessing), settings)

    monkeypatch.setattr(Backbone, "apply_settings", vary_sampling)
    options |= {"window": window, "stride": stride, "pooling": "mean"}
    crops = ("center", "whole")
    expected = [encode_images(crop=crop, **options) for crop in crops]
    video = write_lossless(tmp_path / "v.mkv", IMAGES, 25)
    submit_window = RowStream.submit_window

    def delay_copy(stream, window):
        time.sleep(0.002)
        submit_window(stream, window)

    monkeypatch.setattr(RowStream, "submit_window", delay_copy)
    monkeypatch.setattr(encoder_stage, "_SPARE_BUFFER_BYTES", 0)
    monkeypatch.setattr(executor, "_count_decoders", lambda _: 2)
    monkeypatch.setattr(executor, "compute_chunk_seconds", lambda *_: 1)
    with Extractor([ExtractSettings(crop=crop, **options) for crop in crops], "cpu") as extractor:
        result = extractor.extract_features(find_videos(video), tmp_path / "out")
    for cache, expected_rows in zip(result.caches, expected, strict=True):
        assert np.array_equal(cache.read("v").features, expected_rows)


def test_pipes_carry_no_pixels(tmp_path, options, monkeypatch):
    message_sizes = []
    run_call = WorkerProcess.run_call

    def record_sizes(worker, call):
        message_sizes.append(len(pickle.dumps(call)))
        for item in run_call(worker, call):
            message_sizes.append(len(pickle.dumps(item)))
            yield item

    monkeypatch.setattr(WorkerProcess, "run_call", record_sizes)
    assert not extract(write_lossless(tmp_path / "v.mkv", IMAGES), tmp_path, **options).failures
    assert max(message_sizes) < 2000


def test_decoder_crashes_leak_no_buffer(tmp_path, options, allocations, monkeypatch):
    video = write_lossless(tmp_path / "videos" / "valid.mkv", IMAGES, 25)
    crashing_ids = {f"crash-after-window-{index}" for index in range(5)}
    for video_id in crashing_ids:
        shutil.copy(video, video.with_stem(video_id))
    monkeypatch.setattr(executor, "_count_decoders", lambda _: 1)
    monkeypatch.setattr(executor, "decode_video", faulty_decoder.decode_video)
    result = extract(video.parent, tmp_path / "out", device="cpu", **options)
    assert result.failures.keys() == crashing_ids
    assert np.array_equal(result.features.read("valid").features, encode_images(**options))
    assert 1 <= len(allocations) <= 3


def test_temporary_file_replaces_missing_memfd(tmp_path, options, allocations, monkeypatch):
    monkeypatch.setattr(shared_memory, "_create_memfd", lambda: None)
    video = write_lossless(tmp_path / "v.mkv", IMAGES, 25)
    result = extract(video, tmp_path, device="cpu", **options)
    assert np.array_equal(result.features.read("v").features, encode_images(**options))
    (path,) = allocations
    assert not path.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs memfd_create")
def test_shared_memory_is_a_memfd_on_linux():
    with shared_memory.create_shared_memory(4096) as path:
        assert path.readlink().name.startswith("memfd:")
        assert path.stat().st_size == 4096
    assert not path.exists()
