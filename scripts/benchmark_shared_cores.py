"""Time `pipeline run` while a busy loop competes for each core, under three thread settings."""

import os
import subprocess
import sys
import time
from pathlib import Path

from cyclopts import App

from benchmarking.processes import build_pipeline_command
from benchmarking.workspace import create_temporary_directory
from extract.common.cpu import count_cpus
from pipeline.stages.synthetic_videos import draw_video

app = App(help=__doc__)

_VIDEO_COUNT = 4
_THREAD_VARIABLES = {
    "default": {},
    "one thread": {"OMP_NUM_THREADS": "1"},
    "OpenMP's default spin count": {"GOMP_SPINCOUNT": "300000"},
}


def _write_project(directory: Path, width: int) -> None:
    lines = ["video,start,end,label"]
    for index in range(_VIDEO_COUNT):
        actions = draw_video(directory / "videos" / f"{index}.mp4", seconds=15, seed=index)
        lines += [f"{index},{start},{end},{label}" for start, end, label in actions]
    (directory / "labels.csv").write_text("\n".join(lines))
    recipe = f"[model]\nmembers = 1\nwidth = {width}\n[training]\nepochs = 50"
    (directory / "recipe.toml").write_text(recipe)


def _time_run(directory: Path, variables: dict[str, str]) -> float:
    with create_temporary_directory() as output_directory:
        options = {
            "videos": "videos",
            "annotations": "labels.csv",
            "recipe": "recipe.toml",
            "backbone": "timm:resnet18.a1_in1k",
            "out": output_directory,
        }
        command = build_pipeline_command("run", options)
        environment = os.environ | variables
        start_time = time.perf_counter()
        subprocess.run(command, cwd=directory, env=environment, check=True, capture_output=True)
        return time.perf_counter() - start_time


@app.default
def main(width: int = 128) -> None:
    """WIDTH is the detector's width. Up to 64, training uses one thread under every setting."""
    with create_temporary_directory() as directory:
        _write_project(directory, width)
        _time_run(directory, {})  # converts the network
        print(f"idle, default: {_time_run(directory, {}):.1f} s", flush=True)
        busy_loop_command = [sys.executable, "-c", "while True: pass"]
        processes = [subprocess.Popen(busy_loop_command) for _ in range(count_cpus())]
        try:
            for title, variables in _THREAD_VARIABLES.items():
                print(f"busy, {title}: {_time_run(directory, variables):.1f} s", flush=True)
        finally:
            for process in processes:
                process.kill()


if __name__ == "__main__":
    app()
