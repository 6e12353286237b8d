"""Timing the baseline that corresponds to an encoder."""

import copy
import math
from typing import Any

from torch import Tensor, nn

from benchmarking.baseline import DECODED_HEIGHT, DECODED_WIDTH, Baseline, run_slowfast
from benchmarking.timing import time_call
from benchmarking.videos import VideoGenerator
from extract.encoder import Encoder
from extract.video.flow import create_flow_estimator

_BATCH_SIZES = (1, 2, 4, 8, 16)
_MAX_TIME_RATIO = 0.97  # a larger batch must be 3% faster to be selected


class BaselineTimer:
    """Runs the baseline at its fastest batch size, for about `target_seconds` per measurement.

    Each measurement covers a whole video, because decord decodes far ahead in the background.
    """

    def __init__(self, encoder: Encoder, videos: VideoGenerator, *, target_seconds: float) -> None:
        self._baseline = _build_baseline(encoder)
        self._videos = videos
        self._target_seconds = target_seconds
        self._estimated_seconds_per_window = self._time_batches(batch_size=1, batch_count=1)
        self.batch_size = self._select_batch_size()

    def measure_seconds_per_window(self) -> float:
        return self._time_baseline(self.batch_size, self._target_seconds)

    def _select_batch_size(self) -> int:
        best_batch_size = 1
        best_seconds = math.inf
        for batch_size in _BATCH_SIZES:
            seconds_per_window = self._time_baseline(batch_size, self._target_seconds / 2)
            if seconds_per_window > _MAX_TIME_RATIO * best_seconds:
                break
            best_batch_size = batch_size
            best_seconds = seconds_per_window
            self._estimated_seconds_per_window = seconds_per_window
        return best_batch_size

    def _time_baseline(self, batch_size: int, target_seconds: float) -> float:
        seconds_per_batch = self._estimated_seconds_per_window * batch_size
        batch_count = int(target_seconds / seconds_per_batch) + 1
        return self._time_batches(batch_size=batch_size, batch_count=batch_count)

    def _time_batches(self, *, batch_size: int, batch_count: int) -> float:
        """Return the seconds per window."""
        video_path = self._videos.write_windows(batch_size * batch_count)
        timing = time_call(self._baseline.process_video, video_path, batch_size=batch_size)
        window_count = timing.value
        return timing.seconds / window_count


def _build_baseline(encoder: Encoder) -> Baseline:
    backbone = encoder.backbone
    preprocessing = backbone.preprocessing
    network: Any = _copy_unoptimized_network(encoder)

    def run_model(clips: Tensor) -> Tensor:
        if backbone.name == "slowfast":
            return run_slowfast(nn.Sequential(*network.blocks), clips)
        if backbone.name == "timesformer":
            return network.model(clips.transpose(1, 2)).last_hidden_state[:, 0]
        if preprocessing.frame_by_frame:
            return network(clips.transpose(1, 2).flatten(0, 1).unsqueeze(2).contiguous())
        return network(clips)

    estimate_flow = None
    if preprocessing.flow:
        estimate_flow = create_flow_estimator(preprocessing.flow, str(encoder.device))
    return Baseline(
        model=run_model,
        sample_offsets=encoder.settings.timeline.compute_sample_offsets(preprocessing.frames),
        scaled_size=preprocessing.compute_scaled_size(DECODED_HEIGHT, DECODED_WIDTH),
        crop_size=preprocessing.crop,
        device=encoder.device,
        estimate_flow=estimate_flow,
    )


def _copy_unoptimized_network(encoder: Encoder) -> nn.Module:
    """Restore the library's attention classes and memory format.

    No library implements I3D or Motionformer, so their networks remain actionspan's.
    """
    network = copy.deepcopy(encoder.backbone.network).to(encoder.device)
    for layer in network.modules():
        if type(layer).__module__.endswith("_attention"):
            layer.__class__ = type(layer).__bases__[0]
    for parameter in network.parameters():
        parameter.data = parameter.data.contiguous()
    return network
