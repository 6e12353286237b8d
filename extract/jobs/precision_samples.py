"""Sampling a few varied windows from videos, for the precision check."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from extract.common.errors import InputError
from extract.common.worker_pool import WorkerProcess
from extract.encoder import Encoder
from extract.features.preprocessing import Preprocessing
from extract.runtime.precision import WINDOWS_PER_BACKGROUND, Window
from extract.video.clips import read_window_near
from extract.video.decoding import DecodeRequest
from extract.video.discovery import Video

_SAMPLE_COUNT = 6
_DURATION_FRACTIONS = (0.5, 0.2, 0.8, 0.35, 0.65, 0.95, 0.1, 0.0)
_MAX_ATTEMPTS = 16
_MIN_CONTRAST = 4  # the standard deviation in 8-bit levels under which a frame is blank


def sample_windows(
    encoder: Encoder, preprocessing: Preprocessing, videos: Sequence[Video], decoder: WorkerProcess
) -> list[Window]:
    """Return up to `_SAMPLE_COUNT` windows that are distinct and not blank."""
    video_step = max(len(videos) // _SAMPLE_COUNT, 1)
    requests = [_create_request(encoder, preprocessing, video) for video in videos[::video_step]]
    attempts_per_video = WINDOWS_PER_BACKGROUND if preprocessing.pooling == "foreground" else 1
    windows: list[Window] = []
    for attempt_index in range(_MAX_ATTEMPTS):
        if not requests or len(windows) == _SAMPLE_COUNT:
            break
        request = requests[attempt_index // attempts_per_video % len(requests)]
        call = partial(read_window_near, request, _get_duration_fraction(attempt_index))
        try:
            (window,) = decoder.run_call(call)
        except InputError:
            if not decoder.is_running:  # do not repeat a crash or a timeout
                requests.remove(request)
            continue
        is_duplicate = any(np.array_equal(window, previous) for previous in windows)
        if not is_duplicate and not _is_blank(window):
            windows.append(window)
    return windows


def _create_request(encoder: Encoder, preprocessing: Preprocessing, video: Video) -> DecodeRequest:
    return DecodeRequest(
        video.path,
        encoder.settings.timeline,
        (preprocessing,),
        device=str(encoder.device),
        source_fps=video.source_fps,
    )


def _get_duration_fraction(attempt_index: int) -> float:
    """Each cycle starts one entry later, so that a video is sampled at different positions."""
    cycle_index = attempt_index // len(_DURATION_FRACTIONS)
    return _DURATION_FRACTIONS[(attempt_index + cycle_index) % len(_DURATION_FRACTIONS)]


def _is_blank(window: Window) -> bool:
    contrast = window[:, ::4, ::4, ::4].std(axis=(2, 3)).max()
    return contrast < _MIN_CONTRAST
