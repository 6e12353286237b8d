"""Stress-test the feature cache with randomly killed processes, or with very many videos."""

import random
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
import timm
import torch
from cyclopts import App, Parameter

import pipeline
from benchmarking.processes import build_pipeline_command, time_process
from benchmarking.workspace import create_temporary_directory
from extract.features.cache import Cache
from extract.features.id_registry import get_source_paths
from extract.features.storage import FeatureFile, read_header, write_features
from pipeline.options.keywords import ExtractOptions
from pipeline.stages.synthetic_videos import draw_video

app = App(help=__doc__)

_PROCESS_COUNT = 2
_VIDEOS_PER_KILL = 20
_WAIT_FOR_OUTPUT_PROBABILITY = 0.8  # otherwise the kill tends to arrive during start-up
_OUTPUT_TIMEOUT_SECONDS = 120
_MAX_STARTUP_DELAY_SECONDS = 4
_MAX_KILL_DELAY_SECONDS = 0.2
_POLL_INTERVAL_SECONDS = 0.005


@dataclass(frozen=True)
class _Project:
    """Identical videos with the ids 0, 1, 2 ... Only video 0 starts in the cache."""

    videos_directory: Path
    cache_root: Path
    cache: Cache
    extract_command: list[str]


class _ProcessKiller:
    """Starts and kills extraction processes, and checks their cache while they run."""

    def __init__(self, project: _Project, *, seed: int) -> None:
        self.attempt_count = 0
        self.kill_count = 0  # without the processes that had already exited
        self.temporary_file_count = 0
        self.feature_paths = {project.cache.path("0")}
        self._project = project
        self._rng = random.Random(seed)

    def run_round(self) -> None:
        command = self._project.extract_command
        processes = [
            subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(_PROCESS_COUNT)
        ]
        try:
            if self._rng.random() < _WAIT_FOR_OUTPUT_PROBABILITY:
                self._poll_cache(_OUTPUT_TIMEOUT_SECONDS, stop_at_new_file=True)
                max_delay_seconds = _MAX_KILL_DELAY_SECONDS
            else:
                max_delay_seconds = _MAX_STARTUP_DELAY_SECONDS
            for process in reversed(processes):
                self._poll_cache(self._rng.uniform(0, max_delay_seconds))
                self._kill_process(process)
                max_delay_seconds = _MAX_KILL_DELAY_SECONDS
        finally:  # a failed check must not leave a process running
            for process in processes:
                process.kill()
        self.temporary_file_count += len(list(self._project.cache.folder.glob(".*")))

    def _kill_process(self, process: subprocess.Popen[bytes]) -> None:
        self.attempt_count += 1
        if process.poll() is None:
            self.kill_count += 1
        process.kill()
        process.wait()

    def _poll_cache(self, duration_seconds: float, *, stop_at_new_file: bool = False) -> None:
        deadline = time.monotonic() + duration_seconds
        initial_count = len(self.feature_paths)
        while True:
            self._check_cache()
            has_new_file = len(self.feature_paths) > initial_count
            if time.monotonic() > deadline or (stop_at_new_file and has_new_file):
                return
            time.sleep(_POLL_INTERVAL_SECONDS)

    def _check_cache(self) -> None:
        paths = set(self._project.cache.folder.glob("*.h5"))
        missing_paths = self.feature_paths - paths
        if missing_paths:
            sys.exit(f"Feature files were deleted from the cache: {missing_paths}")
        for path in paths - self.feature_paths:
            read_header(path)  # raises for a partial file
        self.feature_paths = paths


@app.command(name="kills")
def kill_extractions(count: int = 100, seed: int = 0) -> None:
    """Send COUNT SIGKILLs at random times to pairs of runs on one cache, while reading it."""
    video_count = _VIDEOS_PER_KILL * count
    with create_temporary_directory() as directory:
        project = _create_project(directory, video_count)
        cache = project.cache
        expected_rows = cache.read("0").features
        killer = _ProcessKiller(project, seed=seed)
        while killer.attempt_count < count:
            killer.run_round()
        subprocess.run(project.extract_command, check=True, capture_output=True)
        paths = list(cache.folder.iterdir())
        correct_paths = [
            path for path in paths if np.array_equal(cache.read(path.stem).features, expected_rows)
        ]
    print(
        f"{killer.kill_count} kills left {len(killer.feature_paths)} complete files and "
        f"{killer.temporary_file_count} temporary files."
    )
    print(
        f"After one more run, {len(correct_paths)} of {video_count} videos have correct features, "
        f"and the cache has {len(paths)} files."
    )
    sys.exit(0 if len(correct_paths) == len(paths) == video_count else 1)


@app.command(name="many")
def benchmark_large_cache(video_count: Annotated[int, Parameter(name="--videos")] = 20_000) -> None:
    """On a full cache, time `status` without journal entries, a rerun, and `status` again."""
    with create_temporary_directory() as directory:
        project = _create_project(directory, video_count)
        _copy_features(project, video_count)
        status_options = {"features": project.cache_root, "videos": project.videos_directory}
        status_command = build_pipeline_command("status", status_options)
        commands = {
            "status without journal entries": status_command,
            "rerun": project.extract_command,
            "status": status_command,
        }
        for title, command in commands.items():
            print(f"{title}: {time_process(command):.1f} s", flush=True)


def _create_project(directory: Path, video_count: int) -> _Project:
    weights_path = directory / "weights.pt"
    torch.save(timm.create_model("test_resnet").state_dict(), weights_path)
    videos_directory = directory / "videos"
    first_video_path = videos_directory / "0.mp4"
    draw_video(first_video_path, seconds=2, seed=0)
    for index in range(1, video_count):
        shutil.copy(first_video_path, videos_directory / f"{index}.mp4")
    options: ExtractOptions = {
        "backbone": "timm:test_resnet",
        "weights": weights_path,
        "precision": "fp32",
    }
    cache_root = directory / "features"
    (cache,) = pipeline.extract(first_video_path, cache_root, **options).caches
    extract_command = build_pipeline_command(
        "extract", {"videos": videos_directory, "out": cache_root, **options}
    )
    return _Project(videos_directory, cache_root, cache, extract_command)


def _copy_features(project: _Project, video_count: int) -> None:
    """Write the features of video 0 for every other video, without running the backbone."""
    cache = project.cache
    first_provenance = cache.read_header("0").provenance
    features = cache.read("0")
    for index in range(1, video_count):
        video_path = project.videos_directory / f"{index}.mp4"
        source, relative_source = get_source_paths(video_path, project.cache_root)
        provenance = replace(first_provenance, source=source, relative_source=relative_source)
        file = FeatureFile(**vars(features), recipe=cache.recipe, provenance=provenance)
        write_features(cache.path(str(index)), file)


if __name__ == "__main__":
    app()
