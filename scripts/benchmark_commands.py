"""Time the commands that follow extraction, on generated features of two-minute videos."""

import logging
import os
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cyclopts import App

import pipeline
from benchmarking.processes import build_pipeline_command, time_process
from benchmarking.timing import time_call
from benchmarking.workspace import create_temporary_directory
from extract.common.console import NO_PROGRESS_VARIABLE

app = App(help=__doc__)

_ROW_COUNT = 224
_DIMENSION = 512
_CLASS_COUNT = 20
_ACTIONS_PER_VIDEO = 10
_MAX_ACTION_ROWS = 20
_WINDOW = 32
_STRIDE = 16
_FPS = 30


def _write_inputs(directory: Path, video_count: int) -> None:
    rng = np.random.default_rng(1)
    class_embeddings = rng.normal(size=(_CLASS_COUNT, _DIMENSION))
    labels = []
    (directory / "arrays").mkdir()
    for video_index in range(video_count):
        video_id = f"video{video_index}"
        rows = rng.normal(size=(_ROW_COUNT, _DIMENSION)).astype(np.float32)
        for start_row in range(2, _ROW_COUNT - _MAX_ACTION_ROWS, _ROW_COUNT // _ACTIONS_PER_VIDEO):
            class_index = rng.integers(_CLASS_COUNT)
            stop_row = start_row + rng.integers(4, _MAX_ACTION_ROWS)
            rows[start_row:stop_row] += class_embeddings[class_index]
            label = {
                "video": video_id,
                "start": start_row * _STRIDE / _FPS,
                "end": stop_row * _STRIDE / _FPS,
                "label": f"class{class_index}",
            }
            labels.append(label)
        np.save(directory / "arrays" / f"{video_id}.npy", rows)
    pd.DataFrame(labels).to_csv(directory / "labels.csv", index=False)
    (directory / "recipe.toml").write_text("[training]\nepochs = 1")


def _build_options(input_directory: Path, output_directory: Path) -> dict[str, dict[str, Any]]:
    """Return the options of each command, in execution order."""
    labels_path = input_directory / "labels.csv"
    cache_root = output_directory / "cache"
    detections_path = output_directory / "detections.json"
    return {
        "import_features": {
            "features": input_directory / "arrays",
            "out": cache_root,
            "window": _WINDOW,
            "stride": _STRIDE,
            "fps": _FPS,
        },
        "status": {"features": cache_root},
        "export_features": {"features": cache_root, "out": output_directory / "arrays"},
        "train": {
            "features": cache_root,
            "annotations": labels_path,
            "out": output_directory,
            "recipe": input_directory / "recipe.toml",
        },
        "detect": {"features": cache_root, "checkpoint": output_directory, "out": detections_path},
        "evaluate": {"detections": detections_path, "annotations": labels_path},
        "export": {
            "detections": detections_path,
            "format": "vtt",
            "out": output_directory / "subtitles",
        },
        "report": {
            "detections": detections_path,
            "annotations": labels_path,
            "out": output_directory / "report.html",
        },
        "backbones": {},
    }


def _benchmark_commands(directory: Path, video_count: int) -> None:
    _write_inputs(directory, video_count)
    # Separate output directories, or the process would reuse the function's results.
    function_options = _build_options(directory, directory / "function")
    process_options = _build_options(directory, directory / "process")
    for name, options in function_options.items():
        function_seconds = time_call(getattr(pipeline, name), **options).seconds
        process_seconds = time_process(build_pipeline_command(name, process_options[name]))
        print(
            f"{video_count} videos, {name}: {function_seconds:.2f} s, {process_seconds:.2f} s",
            flush=True,
        )


@app.default
def main(*videos: int) -> None:
    """For each count of VIDEOS, time every command as a function call and as a whole process."""
    os.environ[NO_PROGRESS_VARIABLE] = "1"
    import_module("extract.encoder")  # so that no timing includes importing torch and PyAV
    for video_count in videos or (10, 100, 1000):
        with create_temporary_directory() as directory:
            _benchmark_commands(directory, video_count)


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    app()
