"""Compare extraction with a baseline script. Run it from the repository, on an idle machine."""

import statistics
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from cyclopts import App, Parameter

from benchmarking import baseline
from benchmarking.baseline_timer import BaselineTimer
from benchmarking.measurements import (
    count_gflop_per_clip,
    measure_peak_gflop_per_second,
    measure_seconds_per_clip,
    time_decoding,
    time_extraction,
)
from benchmarking.processes import ProcessUsage, build_pipeline_command, measure_process
from benchmarking.videos import VideoGenerator
from benchmarking.weights import BACKBONES, TIMM_BACKBONE, create_pretrained_settings
from benchmarking.workspace import create_temporary_directory, create_workspace
from extract.jobs.extractor import Extractor
from extract.runtime.devices import get_device_name, resolve_device
from extract.runtime.runner import compute_min_cosine
from extract.settings import ExtractSettings

app = App(help=__doc__)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class BenchmarkOptions:
    video: Path | None = None
    "A video to loop. By default, one of stick figures is generated."
    size: str = "456x256"
    fps: float = 30
    seconds: float = 5
    "The duration of each timing in a round."
    rounds: int = 3


_DEFAULT_OPTIONS = BenchmarkOptions()


@dataclass(frozen=True)
class _Workspace:
    directory: Path
    videos: VideoGenerator


@app.command(name="backbones")
def benchmark_backbones(
    *names: str, precisions: str = "auto", options: BenchmarkOptions = _DEFAULT_OPTIONS
) -> None:
    """Time each backbone end to end. With --precisions auto,fp32, also print their cosine."""
    with _open_workspace(options) as workspace:
        for name in names or BACKBONES:
            settings = create_pretrained_settings(name, workspace.directory)
            _benchmark_startup(settings, workspace.videos)
            _benchmark_precisions(settings, precisions.split(","), workspace.videos, options)


@app.command(name="together")
def benchmark_shared_decoding(
    *names: str,
    window_count: Annotated[int, Parameter(name="--windows")] = 24,
    options: BenchmarkOptions = _DEFAULT_OPTIONS,
) -> None:
    """Time several backbones separately, and then in one pass."""
    names = names or ("slowfast", "r2plus1d-18", TIMM_BACKBONE)
    with _open_workspace(options) as workspace:
        all_settings = [create_pretrained_settings(name, workspace.directory) for name in names]
        single_groups = [[settings] for settings in all_settings]
        for group in [*single_groups, all_settings]:
            with Extractor(group) as extractor:
                time_extraction(extractor, workspace.videos.write_windows(4))  # warm-up
                video_path = workspace.videos.write_windows(window_count)
                extraction = time_extraction(extractor, video_path)
                decoding = time_decoding(extractor.encoders, video_path)
            title = " + ".join(settings.backbone for settings in group)
            print(
                f"{title}: {extraction.seconds_per_window:.3f} s per window; "
                f"decoding alone {decoding.seconds_per_window:.3f}",
                flush=True,
            )


@app.command(name="short")
def benchmark_short_videos(
    name: str = "slowfast",
    video_count: Annotated[int, Parameter(name="--videos")] = 200,
    options: BenchmarkOptions = _DEFAULT_OPTIONS,
) -> None:
    """Compare many five-second videos with a long one, which runs before and after them."""
    with _open_workspace(options) as workspace:
        short_path = workspace.videos.write_video(5)
        long_path = workspace.videos.write_video(video_count / 2)
        short_directory = workspace.directory / "short"
        short_directory.mkdir()
        for index in range(video_count):
            (short_directory / f"{index}.mp4").hardlink_to(short_path)
        with Extractor([create_pretrained_settings(name, workspace.directory)]) as extractor:
            time_extraction(extractor, short_path)  # warm-up
            before_seconds = time_extraction(extractor, long_path).seconds_per_window
            short_seconds = time_extraction(extractor, short_directory).seconds_per_window
            after_seconds = time_extraction(extractor, long_path).seconds_per_window
    relative_rate = (before_seconds + after_seconds) / 2 / short_seconds
    print(f"{relative_rate:.0%} of the long video's rate ({short_seconds:.4f} s per window)")


@app.command(name="process")
def benchmark_process(options: BenchmarkOptions = _DEFAULT_OPTIONS) -> None:
    """Time whole processes that run SlowFast on one ten-second video, with warm caches."""
    with _open_workspace(options) as workspace:
        settings = create_pretrained_settings("slowfast", workspace.directory)
        video_path = workspace.videos.write_video(10)
        baseline_command = [sys.executable, "-P", baseline.__file__]
        baseline_command += [str(video_path), str(settings.weights)]
        _run_extract_process(settings, video_path)  # converts the network
        for _ in range(options.rounds):
            baseline_seconds = measure_process(baseline_command).seconds
            actionspan_seconds = _run_extract_process(settings, video_path).seconds
            print(
                f"baseline {baseline_seconds:.1f} s, actionspan {actionspan_seconds:.1f} s, "
                f"{baseline_seconds / actionspan_seconds:.2f}x",
                flush=True,
            )


@app.command(name="memory")
def benchmark_memory(
    *minutes: float, stride: int = 16, options: BenchmarkOptions = _DEFAULT_OPTIONS
) -> None:
    """Measure SlowFast's peak memory on a first run, and then for videos of MINUTES each."""
    minutes = minutes or (2, 20)
    with _open_workspace(options) as workspace:
        settings = create_pretrained_settings("slowfast", workspace.directory)
        settings = settings.apply_overrides(stride=stride)
        for duration_minutes in (0.5, *minutes):
            video_path = workspace.videos.write_video(60 * duration_minutes)
            usage = _run_extract_process(settings, video_path)
            print(f"{duration_minutes:g} minutes: {usage.peak_gigabytes:.2f} GB", flush=True)


@contextmanager
def _open_workspace(options: BenchmarkOptions) -> Iterator[_Workspace]:
    with create_workspace() as directory:
        print(
            f"{get_device_name(resolve_device())}, {torch.get_num_threads()} threads; "
            f"{options.size} at {options.fps:g} fps",
            flush=True,
        )
        videos = VideoGenerator(
            directory, size=options.size, fps=options.fps, source_path=options.video
        )
        yield _Workspace(directory, videos)


def _benchmark_startup(settings: ExtractSettings, videos: VideoGenerator) -> None:
    cold_start = _run_extract_process(settings, videos.write_windows(4))
    warm_start = _run_extract_process(settings, videos.write_windows(1))
    print(
        f"{settings.backbone}: start-up {cold_start.seconds:.0f} s, "
        f"then {warm_start.seconds:.1f} s; {warm_start.peak_gigabytes:.1f} GB"
    )


def _benchmark_precisions(
    settings: ExtractSettings,
    precisions: list[str],
    videos: VideoGenerator,
    options: BenchmarkOptions,
) -> None:
    baseline_timer = None
    rows_per_precision = []
    for precision in precisions:
        with Extractor([settings.apply_overrides(precision=precision)]) as extractor:
            rows_per_precision.append(time_extraction(extractor, videos.write_windows(8)).rows)
            if baseline_timer is None:
                (encoder,) = extractor.encoders
                baseline_timer = BaselineTimer(encoder, videos, target_seconds=options.seconds)
            _benchmark_throughput(extractor, baseline_timer, videos, options)
    if len(rows_per_precision) == 2:
        print(f"  lowest cosine {compute_min_cosine(*rows_per_precision):.5f}", flush=True)


def _benchmark_throughput(
    extractor: Extractor,
    baseline_timer: BaselineTimer,
    videos: VideoGenerator,
    options: BenchmarkOptions,
) -> None:
    """`extractor` has already selected its runner. Times and GFLOP are per window."""
    (encoder,) = extractor.encoders
    runner = encoder.get_runner(tuple)
    clip_seconds = measure_seconds_per_clip(
        runner, encoder.network, min_seconds=options.seconds / 3
    )
    decoding = time_decoding([encoder], videos.write_windows(12))
    model_seconds = clip_seconds * decoding.clips_per_window
    estimated_seconds = model_seconds + decoding.seconds_per_window
    window_pair_count = max(round(options.seconds / estimated_seconds / 2), 3)
    video_path = videos.write_windows(2 * window_pair_count)

    baseline_times = []
    actionspan_times = []
    for _ in range(options.rounds):  # interleaved, so that background load affects both
        baseline_times.append(baseline_timer.measure_seconds_per_window())
        actionspan_times.append(time_extraction(extractor, video_path).seconds_per_window)
    speedups = np.divide(baseline_times, actionspan_times)
    baseline_seconds = statistics.median(baseline_times)
    actionspan_seconds = statistics.median(actionspan_times)

    gflop = count_gflop_per_clip(encoder.network) * decoding.clips_per_window
    peak_rate = measure_peak_gflop_per_second(encoder.device, runner.precision)
    print(
        f"  {runner.precision}, {runner.name}: {baseline_seconds / actionspan_seconds:.2f}x "
        f"({speedups.min():.2f} to {speedups.max():.2f}). Seconds per window: "
        f"baseline {baseline_seconds:.3f} (batch {baseline_timer.batch_size}), "
        f"actionspan {actionspan_seconds:.3f}, model {model_seconds:.3f}, "
        f"decoding {decoding.seconds_per_window:.3f}. "
        f"{gflop:.0f} GFLOP at {gflop / actionspan_seconds / peak_rate:.0%} of {peak_rate:.0f}/s",
        flush=True,
    )


def _run_extract_process(settings: ExtractSettings, video_path: Path) -> ProcessUsage:
    overrides = settings.model_dump(exclude_unset=True, exclude_none=True)
    with create_temporary_directory() as cache_root:
        options = {"videos": video_path, "out": cache_root, **overrides}
        return measure_process(build_pipeline_command("extract", options))


if __name__ == "__main__":
    app()
