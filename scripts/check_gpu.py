"""Check and time everything that runs on a GPU, with no downloads.

No part starts after seven minutes. The exit status is 1 if a check fails or a part is skipped.
`--device cpu` is a dry run.
"""

import sys
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from cyclopts import App

import pipeline
from benchmarking.baseline_timer import BaselineTimer
from benchmarking.gpu_utilization import sample_gpu_utilization
from benchmarking.measurements import time_extraction
from benchmarking.timing import time_call
from benchmarking.videos import VideoGenerator, read_rgb_frames, write_lossless_video
from benchmarking.weights import BACKBONES, TIMM_BACKBONE, create_synthetic_settings
from benchmarking.workspace import create_workspace
from extract.jobs.extractor import Extractor
from extract.runtime.devices import get_device_name, resolve_device
from extract.runtime.runner import MIN_COSINE, Batch, Frame, TorchRunner, compute_min_cosine
from extract.settings import ExtractSettings
from extract.video.frame_buffer import FrameBuffer, SharedFrameBuffer
from extract.video.reader import VideoReader
from extract.video.windows import ClipSlots

app = App(help=__doc__)

_DEADLINE_SECONDS = 420
_MAX_RELATIVE_ERROR = 0.01
_MAX_SCORE_DIFFERENCE = 0.02
_LOSSLESS_FPS = 25  # not the timeline's rate, so that frames are resampled


@dataclass(frozen=True)
class _Throughput:
    seconds_per_window: float
    utilization_percentages: list[float]

    def format_utilization(self) -> str:
        if not self.utilization_percentages:
            return "no GPU"
        return f"{np.mean(self.utilization_percentages):.0f}% utilization (target 80)"


@dataclass
class _DeviceChecker:
    directory: Path
    device: str
    min_timing_seconds: float
    videos: VideoGenerator
    failures: list[str] = field(default_factory=list)

    def record_check(self, has_passed: bool, description: str) -> None:
        print(f"  {'ok' if has_passed else 'FAILED'}: {description}", flush=True)
        if not has_passed:
            self.failures.append(description)

    def check_backbone(self, backbone: str, **overrides: Any) -> None:
        video_path = self.videos.write_windows(10)
        settings = self._create_settings(backbone, **overrides)
        with Extractor([settings], self.device) as extractor:
            actual_rows = time_extraction(extractor, video_path).rows
            throughput = self._measure_throughput(extractor, self.videos)
            (encoder,) = extractor.encoders
            runner = encoder.get_runner(tuple)
            timer = BaselineTimer(encoder, self.videos, target_seconds=self.min_timing_seconds / 2)
            encoder.set_runner(TorchRunner(encoder.network, encoder.device, "fp32"))
            expected_rows = time_extraction(extractor, video_path).rows
        speedup = timer.measure_seconds_per_window() / throughput.seconds_per_window
        print(
            f"  {runner.name}, {runner.precision}, batch {runner.batch_size}: "
            f"{speedup:.1f}x the baseline (target 4), {throughput.format_utilization()}"
        )
        if settings.compile:
            self.record_check(runner.name.endswith("compiled"), "the compiled network ran")
        cosine = compute_min_cosine(actual_rows, expected_rows)
        self.record_check(cosine >= MIN_COSINE, f"{backbone}'s cosine to float32 is {cosine:.5f}")

    def check_1080p_video(self) -> None:
        videos = VideoGenerator(self.directory, size="1920x1080", fps=59.94)
        software_rows = self._benchmark_decoder(videos, nvdec=False)
        if self.device == "cpu":
            return
        nvdec_rows = self._benchmark_decoder(videos, nvdec=True)
        with VideoReader(videos.write_windows(1), gpu=self.device) as reader:
            pixel_format = next(reader.iterate_frames()).frame.format.name
        self.record_check(pixel_format == "nv12", f"NVDEC decoded a frame, as {pixel_format}")
        self._compare_rows(nvdec_rows, software_rows, "NVDEC gives the rows of software decoding")

    def check_encode_frames(self) -> None:
        frames = read_rgb_frames(self.videos.write_video(5))
        video_path = self.directory / "lossless.mkv"
        write_lossless_video(video_path, frames, fps=_LOSSLESS_FPS)
        # In a reduced precision, the rounding error could depend on the batch size.
        settings = self._create_settings("slowfast", precision="fp32")
        with Extractor([settings], self.device) as extractor:
            expected_rows = time_extraction(extractor, video_path).rows
            (encoder,) = extractor.encoders
            device_frames = torch.from_numpy(frames).to(encoder.device)
            inputs: dict[str, Iterable[Frame]] = {
                "a list of arrays": list(frames),
                f"a tensor on {encoder.device}": device_frames,
                f"an iterator of tensors on {encoder.device}": iter(device_frames),
            }
            for name, input_frames in inputs.items():
                actual_rows = np.stack(list(encoder.encode_frames(input_frames, _LOSSLESS_FPS)))
                self._compare_rows(actual_rows, expected_rows, f"{name} gives the file's rows")
            self._check_pinned_buffers(extractor, video_path)

    def check_detectors(self) -> None:
        video_path = self.videos.write_video(32)
        cache_root = self.directory / "features"
        options = self._create_settings(TIMM_BACKBONE).model_dump(exclude_unset=True)
        pipeline.extract(video_path, cache_root, device=self.device, **options)
        labels_path = self._write_labels(video_path)
        for detector in ("convnet", "oadt", "glformer"):
            self._check_detector(detector, cache_root, labels_path)

    def check_finetuning(self) -> None:
        video_path = self.videos.write_video(32)
        output_directory = self.directory / "finetuned"
        step_count = 2 if self.device == "cpu" else 20
        timing = time_call(
            pipeline.finetune,
            video_path,
            self._write_labels(video_path),
            output_directory,
            device=self.device,
            epochs=step_count,
            subset="all",
            **self._create_settings("slowfast").model_dump(exclude_unset=True),
        )
        print(f"  {step_count} steps of SlowFast in {timing.seconds:.1f} s")
        extraction = pipeline.extract(
            self.videos.write_windows(2),
            output_directory,
            weights=timing.value.weights,
            device=self.device,
        )
        has_failures = bool(timing.value.failures or extraction.failures)
        self.record_check(not has_failures, "extraction runs with the fine-tuned weights")

    def _create_settings(self, backbone: str, **overrides: Any) -> ExtractSettings:
        return create_synthetic_settings(backbone, self.directory).apply_overrides(**overrides)

    def _benchmark_decoder(self, videos: VideoGenerator, *, nvdec: bool) -> np.ndarray:
        """Print the speed, and return the rows of a short video."""
        settings = self._create_settings("slowfast", nvdec=nvdec)
        with Extractor([settings], self.device) as extractor:
            rows = time_extraction(extractor, videos.write_windows(14)).rows
            throughput = self._measure_throughput(extractor, videos)
        speed = settings.stride / settings.fps / throughput.seconds_per_window
        decoder = "NVDEC" if nvdec else "software"
        utilization = throughput.format_utilization()
        print(f"  {decoder}: {speed:.0f}x real time (target 100), {utilization}")
        return rows

    def _measure_throughput(self, extractor: Extractor, videos: VideoGenerator) -> _Throughput:
        """Lengthen the video until it takes `min_timing_seconds`, which starts every decoder."""
        window_count = 32
        while True:
            video_path = videos.write_windows(window_count)
            with sample_gpu_utilization(self.device) as percentages:
                seconds_per_window = time_extraction(extractor, video_path).seconds_per_window
            if seconds_per_window * window_count >= self.min_timing_seconds:
                return _Throughput(seconds_per_window, percentages)
            window_count *= 4

    def _compare_rows(self, actual: np.ndarray, expected: np.ndarray, description: str) -> None:
        """The error is relative to the change between rows, which misaligned frames approach."""
        if actual.shape != expected.shape:
            self.record_check(False, f"{description}: shape {actual.shape}, not {expected.shape}")
            return
        row_change = np.abs(np.diff(expected, axis=0)).mean()
        relative_error = np.abs(actual - expected).mean() / row_change
        self.record_check(
            relative_error <= _MAX_RELATIVE_ERROR,
            f"{description} (relative error {relative_error:.1e})",
        )

    def _check_pinned_buffers(self, extractor: Extractor, video_path: Path) -> None:
        """Query CUDA at every copy of an extraction, because a failure to pin is only logged."""
        (encoder,) = extractor.encoders
        runner = encoder.get_runner(tuple)
        copy_clips = runner.copy_clips
        buffers: set[FrameBuffer] = set()
        pinned_states: set[bool] = set()

        def record_copy(
            buffer: FrameBuffer, clips: Sequence[ClipSlots], uploaded_frames: dict[int, Frame]
        ) -> Batch:
            buffers.add(buffer)
            pinned_states.add(_is_pinned(buffer))
            return copy_clips(buffer, clips, uploaded_frames)

        with patch.object(runner, "copy_clips", record_copy):
            time_extraction(extractor, video_path)
        buffer_types = {type(buffer) for buffer in buffers}
        self.record_check(buffer_types == {SharedFrameBuffer}, "frames arrive in shared memory")
        if encoder.device.type == "cuda":
            self.record_check(pinned_states == {True}, "the shared frame buffer is pinned")
            self.record_check(not any(map(_is_pinned, buffers)), "it is unpinned after extraction")

    def _check_detector(self, detector: str, cache_root: Path, labels_path: Path) -> None:
        recipe_path = self.directory / "short.toml"
        recipe_path.write_text("[model]\nmembers = 1\nwidth = 256\n[training]\nepochs = 40")
        tables = []
        for run_index in range(2):
            output_directory = self.directory / f"{detector}-{run_index}"
            timing = time_call(
                pipeline.train,
                cache_root,
                labels_path,
                output_directory,
                detector=detector,
                subset="all",
                recipe=recipe_path,
                device=self.device,
            )
            detections = pipeline.detect(cache_root, output_directory, device=self.device)
            tables.append(detections.segments)
        cpu_table = pipeline.detect(cache_root, output_directory, device="cpu").segments
        print(f"  {detector}: 40 steps in {timing.seconds:.1f} s")
        self.record_check(tables[0].equals(tables[1]), f"training {detector} is deterministic")
        score_difference = abs(cpu_table["score"].max() - tables[1]["score"].max())
        self.record_check(
            score_difference < _MAX_SCORE_DIFFERENCE,
            f"{detector}'s highest score differs from a CPU's by {score_difference:.4f}",
        )

    def _write_labels(self, video_path: Path) -> Path:
        lines = ["video,start,end,label"]
        for start_seconds in range(0, 30, 5):
            label = f"class{start_seconds % 2}"
            lines.append(f"{video_path.stem},{start_seconds},{start_seconds + 2},{label}")
        path = self.directory / "labels.csv"
        path.write_text("\n".join(lines))
        return path


def _is_pinned(buffer: FrameBuffer) -> bool:
    return torch.from_numpy(buffer.frames).is_pinned()


def _build_checks(checker: _DeviceChecker) -> dict[str, Callable[[], None]]:
    """Return the check of each part, in the default order."""
    checks: dict[str, Callable[[], None]] = {
        "encode-frames": checker.check_encode_frames,
        "1080p": checker.check_1080p_video,
        "detectors": checker.check_detectors,
        "finetuning": checker.check_finetuning,
    }
    for backbone in BACKBONES:
        if backbone != "i3d":  # its optical flow runs on the CPU
            checks[backbone] = partial(checker.check_backbone, backbone)
    checks["compile"] = partial(checker.check_backbone, "slowfast", compile=True)
    return checks


@app.default
def main(*parts: str, device: str = "cuda", seconds: float = 2) -> None:
    """Run PARTS, or all: encode-frames, 1080p, detectors, finetuning, a backbone's name, compile.

    --seconds is the minimum duration of each timing.
    """
    start_time = time.monotonic()
    print(get_device_name(resolve_device(device)))
    with create_workspace() as directory:
        videos = VideoGenerator(directory, size="456x256", fps=30)
        checker = _DeviceChecker(directory, device, seconds, videos)
        checks = _build_checks(checker)
        for part in parts or checks:
            elapsed_seconds = time.monotonic() - start_time
            print(f"{part}, from {elapsed_seconds:.0f} s", flush=True)
            if part not in checks:
                checker.record_check(False, f"unknown part {part}; choose from {', '.join(checks)}")
            elif elapsed_seconds > _DEADLINE_SECONDS:
                checker.record_check(False, f"{part} missed the deadline; run this part alone")
            else:
                try:
                    checks[part]()
                except Exception as error:  # the remaining parts still run
                    traceback.print_exc()
                    checker.record_check(False, f"{part}: {error}")
    sys.exit(1 if checker.failures else 0)


if __name__ == "__main__":
    app()
