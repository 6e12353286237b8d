"""Checking on the user's videos whether a reduced precision is accurate enough."""

import json
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from itertools import batched
from pathlib import Path

import numpy as np
import torch

from extract.common.files import write_text
from extract.common.watchdog import report_progress
from extract.features.recipe import hash_json
from extract.runtime.devices import get_cache_directory, get_device_name, get_runtime_versions
from extract.runtime.factory import ExecutionMode, create_runner, list_reduced_modes
from extract.runtime.network import Network
from extract.runtime.pooling import ForegroundPooler
from extract.runtime.runner import MIN_COSINE, Runner, compute_min_cosine

logger = logging.getLogger(__name__)

# Half the allowed error, because a few samples do not include a video's worst window.
_MIN_SAMPLED_COSINE = (1 + MIN_COSINE) / 2
_MIN_WINDOWS_TO_STORE_RESULT = 3
WINDOWS_PER_BACKGROUND = 3  # consecutive samples that foreground pooling takes as one video

type Window = np.ndarray  # the clips whose mean output is one row: [clips, *input_shape]
type SampleLoader = Callable[[], Sequence[Window]]


def select_runner(
    network: Network,
    device: torch.device,
    load_samples: SampleLoader | None,
    *,
    compiled: bool = False,
) -> Runner:
    """Return a runner for the first reduced mode that meets the accuracy limit, or else for fp32.

    `load_samples` is called only for a mode with no stored result. If it is None, that means fp32.
    """
    samples = _Samples(network, device, load_samples or tuple)
    for mode in list_reduced_modes(device, compiled):
        result_path = _get_result_path(network, device, mode)
        cosine = _read_cosine(result_path)
        runner = None
        if cosine is None:
            if not samples.windows:
                reason = "the sampled frames are blank" if load_samples else "there are no samples"
                logger.info("Using fp32: %s, so %s cannot be checked.", reason, mode)
                break
            expected_rows = samples.reference_rows  # first, so that the fp32 runner is freed
            runner = create_runner(network, device, mode)
            cosine = _measure_cosine(runner, samples.windows, expected_rows)
            if len(samples.windows) >= _MIN_WINDOWS_TO_STORE_RESULT:
                _write_cosine(result_path, cosine)
        if cosine >= _MIN_SAMPLED_COSINE:
            return runner or create_runner(network, device, mode)
        logger.info(
            "Not using %s: with these weights its cosine to fp32 is %.4f, under the limit of %s.",
            mode,
            cosine,
            _MIN_SAMPLED_COSINE,
        )
    return create_runner(network, device, ExecutionMode("fp32", compiled=compiled))


def compute_rows(runner: Runner, windows: Sequence[Window]) -> np.ndarray:
    def compute_outputs(window: Window) -> list[np.ndarray]:
        report_progress()
        return [runner(clip[None])[0] for clip in window]

    rows = []
    with ThreadPoolExecutor(runner.thread_count) as executor:
        window_outputs = executor.map(compute_outputs, windows)
        for video_outputs in batched(window_outputs, WINDOWS_PER_BACKGROUND, strict=False):
            pooler = ForegroundPooler(runner.map_shapes)
            for outputs in video_outputs:
                if runner.map_shapes:
                    outputs = [pooler.pool_maps(output, clip_seconds=0) for output in outputs]
                rows.append(np.mean(outputs, axis=0))
    return np.stack(rows)


class _Samples:
    """The sample windows and their fp32 rows, both computed on first use."""

    def __init__(self, network: Network, device: torch.device, load_samples: SampleLoader) -> None:
        self._network = network
        self._device = device
        self._load_samples = load_samples

    @cached_property
    def windows(self) -> Sequence[Window]:
        return self._load_samples()

    @cached_property
    def reference_rows(self) -> np.ndarray:
        runner = create_runner(self._network, self._device, ExecutionMode("fp32"))
        return compute_rows(runner, self.windows)


def _measure_cosine(runner: Runner, windows: Sequence[Window], expected_rows: np.ndarray) -> float:
    rows = compute_rows(runner, windows)
    if runner.has_overflowed:  # it recomputed those rows in fp32, which hides the error
        return 0.0
    return compute_min_cosine(rows, expected_rows)


def _get_result_path(network: Network, device: torch.device, mode: ExecutionMode) -> Path:
    key = hash_json([network.key, get_device_name(device), get_runtime_versions(), asdict(mode)])
    return get_cache_directory() / "precision" / f"{key}.json"


def _read_cosine(result_path: Path) -> float | None:
    try:
        return float(json.loads(result_path.read_bytes())["worst_cosine"])
    except OSError, ValueError, KeyError:
        return None


def _write_cosine(result_path: Path, cosine: float) -> None:
    with suppress(OSError):  # the next run measures it again
        write_text(result_path, json.dumps({"worst_cosine": cosine}))
