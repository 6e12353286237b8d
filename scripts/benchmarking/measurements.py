"""Timing extraction end to end, and its decoding and its network separately."""

import copy
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarking.timing import time_call
from benchmarking.workspace import create_temporary_directory
from extract.encoder import Encoder
from extract.jobs.extractor import Extractor
from extract.runtime.factory import ExecutionMode, create_runner
from extract.runtime.network import Network
from extract.runtime.runner import Runner
from extract.video.decoding import DecodedWindow, DecodeRequest, DecodeResult, decode_video
from extract.video.discovery import find_videos
from extract.video.frame_buffer import FrameBuffer


@dataclass(frozen=True)
class ExtractionTiming:
    seconds_per_window: float
    rows: np.ndarray  # of all videos, concatenated


@dataclass(frozen=True)
class DecodingTiming:
    seconds_per_window: float
    clips_per_window: float  # the network inputs of the first encoder


def time_extraction(extractor: Extractor, videos_path: Path) -> ExtractionTiming:
    """Extract a video, or a directory of videos, into an empty cache."""
    with create_temporary_directory() as cache_root:
        timing = time_call(lambda: extractor.extract_features(find_videos(videos_path), cache_root))
        if timing.value.failures:
            raise RuntimeError(f"extraction of {videos_path} failed: {timing.value.failures}")
        feature_set = timing.value.features
        rows = np.concatenate([feature_set.read(video_id).features for video_id in feature_set.ids])
    return ExtractionTiming(timing.seconds / len(rows), rows)


def time_decoding(encoders: list[Encoder], video_path: Path) -> DecodingTiming:
    """Decode and transform the frames for `encoders` in this process, without the networks."""
    preprocessings = tuple(encoder.backbone.preprocessing for encoder in encoders)
    timeline = encoders[0].settings.timeline
    request = DecodeRequest(video_path, timeline, preprocessings, may_skip=True)
    timing = time_call(lambda: list(decode_video(request)))
    *messages, result = timing.value
    if not isinstance(result, DecodeResult):
        raise RuntimeError(f"{video_path} cannot be decoded with may_skip=True")
    clip_count = sum(
        len(message.window.new_clips)
        for message in messages
        if isinstance(message, DecodedWindow) and message.buffer_index == 0
    )
    return DecodingTiming(timing.seconds / result.row_count, clip_count / result.row_count)


def measure_seconds_per_clip(runner: Runner, network: Network, *, min_seconds: float) -> float:
    """Run `network` repeatedly on one clip that is already on the device."""
    buffer = FrameBuffer(network.input_shape)
    buffer.frames[:] = network.create_example()[0].numpy()
    slots = tuple(range(len(buffer.frames)))
    clip = runner.copy_clips(buffer, [slots], {})[0]
    batches = [[clip] * runner.batch_size] * runner.thread_count
    with ThreadPoolExecutor(runner.thread_count) as executor:

        def run_batches() -> int:
            return sum(len(outputs) for outputs in executor.map(runner, batches))

        run_batches()  # warm-up
        start_time = time.perf_counter()
        clip_count = run_batches()
        while time.perf_counter() - start_time < min_seconds:
            clip_count += run_batches()
        return (time.perf_counter() - start_time) / clip_count


def count_gflop_per_clip(network: Network) -> float:
    with FlopCounterMode(display=False) as counter, torch.enable_grad():
        module = copy.deepcopy(network.module).to("meta")
        module(network.create_example().to("meta"))
    return counter.get_total_flops() / 1e9


class _WideConvolutions(nn.Sequential):
    def forward(self, pixels: Tensor) -> Tensor:
        images = pixels.flatten(0, 1).permute(0, 3, 1, 2) / 255
        return super().forward(images).mean((2, 3))


@cache
def measure_peak_gflop_per_second(device: torch.device, precision: str) -> float:
    """Return the throughput of the fastest runtime on 3x3 convolutions with 512 channels."""
    torch.manual_seed(0)
    layers = [nn.Conv2d(512, 512, 3, padding=1) for _ in range(6)]
    network = Network(_WideConvolutions(*layers).eval(), (1, 56, 56, 512), "wide convolutions")
    gflop_per_clip = count_gflop_per_clip(network)
    runner = create_runner(network, device, ExecutionMode(precision))
    return gflop_per_clip / measure_seconds_per_clip(runner, network, min_seconds=2)
