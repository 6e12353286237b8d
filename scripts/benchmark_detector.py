"""Measure the gain from fine-tuning and ensembles, and the detectors' speed and memory."""

import json
import logging
import re
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from cyclopts import App, Parameter
from torch import Tensor
from torch.nn import functional

import pipeline
from benchmarking.detector_accuracy import (
    score_finetuned_ensembles,
)
from benchmarking.timing import get_peak_gigabytes, time_call
from benchmarking.workspace import create_temporary_directory
from detect.checkpoint import load_checkpoint
from detect.inference.predictor import Predictor
from detect.models.detector import Detector, Predictions
from detect.training.loop import Trainer
from extract.features.cache import open_features

app = App(help=__doc__)

_WINDOW = 32
_STRIDE = 16
_FPS = 30
_SLOWFAST_DIMENSION = 2304
_PADDED_ROW_COUNT = 2304

DataDirectory = Annotated[Path, Parameter(name="--data")]


@app.command(name="tuned")
def benchmark_finetuning(
    data_directory: DataDirectory,
    output_directory: Annotated[Path, Parameter(name="--out")],
    frozen_paths: Annotated[list[Path], Parameter(name="--frozen")],
    seeds: str = "0,1,2",
) -> None:
    """Score fir-rgb with ResNet-18 fine-tuned once within each fold.

    Also score the FROZEN features of other backbones, and every ensemble of the detectors.
    """
    for seed in _parse_seeds(seeds):
        score_finetuned_ensembles(
            data_directory / "videos",
            data_directory / "annotations.json",
            output_directory,
            frozen_paths=frozen_paths,
            seed=seed,
        )


@app.command(name="epic")
def benchmark_epic(
    data_directory: DataDirectory, video_count: Annotated[int, Parameter(name="--videos")] = 12
) -> None:
    """Time `oadt-epic100` against the same model in float32, padded to 2304 rows."""
    labels = pd.read_csv(data_directory / "EPIC_100_validation.csv")
    video_info = pd.read_csv(data_directory / "EPIC_100_video_info.csv", index_col="video_id")
    all_durations = video_info["duration"][labels["video_id"].unique()].sort_values()
    quantile_indices = (np.arange(video_count) + 0.5) * len(all_durations) / video_count
    durations_seconds = all_durations.iloc[quantile_indices.astype(int)].to_dict()
    variants: dict[str, Callable[[Detector, list[Tensor]], Predictions]] = {
        "actionspan": Detector.predict_videos,
        "padded": _predict_padded_float32,
    }
    step_seconds = {}
    detection_seconds = {}
    with create_temporary_directory() as directory:
        labels_path = directory / "labels.csv"
        labels[labels["video_id"].isin(durations_seconds)].to_csv(labels_path, index=False)
        cache_root = _create_random_features(directory, durations_seconds)
        recipe_path = _write_one_epoch_recipe(directory, "oadt-epic100")
        for variant, predict in variants.items():
            with patch.object(Detector, "predict_videos", predict):
                step_seconds[variant] = _time_training_step(
                    cache_root, labels_path, directory / variant, recipe_path=recipe_path
                )
                # One checkpoint for both variants, so that they rank the same candidates.
                total_seconds = _time_detection(cache_root, directory / "actionspan")
                detection_seconds[variant] = total_seconds / video_count
    for task, seconds in {"step": step_seconds, "detection": detection_seconds}.items():
        speedup = seconds["padded"] / seconds["actionspan"]
        print(
            f"{task}: {seconds['actionspan']:.3f} s, padded {seconds['padded']:.3f} s, "
            f"{speedup:.2f}x"
        )
    print(f"peak {get_peak_gigabytes():.2f} GB")


@app.command(name="long")
def benchmark_long_video(recipe: str, hours: float = 10) -> None:
    """Measure time and peak memory of detection in one video, with a built-in recipe's model."""
    with create_temporary_directory() as directory:
        cache_root = _create_random_features(directory, {"short": 60, "long": hours * 3600})
        actions = [
            {"label": f"class{index}", "segment": [2 * index, 2 * index + 3]} for index in range(20)
        ]
        labels_path = directory / "labels.json"
        labels_path.write_text(json.dumps({"database": {"short": {"annotations": actions}}}))
        recipe_path = _write_one_epoch_recipe(directory, recipe)
        pipeline.train(cache_root, labels_path, directory, recipe=recipe_path, subset="all")
        timing = time_call(pipeline.detect, cache_root, directory, directory / "detections.json")
    print(
        f"{recipe}, {hours:g} h: {timing.seconds:.1f} s, "
        f"{get_peak_gigabytes():.2f} GB including feature generation"
    )


def _parse_seeds(seeds: str) -> list[int]:
    return [int(seed) for seed in seeds.split(",")]


def _predict_padded_float32(model: Detector, videos: list[Tensor]) -> Predictions:
    row_counts = [len(video) for video in videos]
    padded_row_count = max(_PADDED_ROW_COUNT, *row_counts)
    padded_videos = [
        functional.pad(video, (0, 0, 0, padded_row_count - len(video))) for video in videos
    ]
    return model(torch.stack(padded_videos), torch.tensor(row_counts))


def _time_training_step(
    cache_root: Path, labels_path: Path, output_directory: Path, *, recipe_path: Path
) -> float:
    """Train, and return the mean seconds per step. The first step is a warm-up."""
    train_step = Trainer._train_step
    step_times = []

    def record_step(trainer: Trainer) -> float:
        timing = time_call(train_step, trainer)
        step_times.append(timing.seconds)
        return timing.value

    with patch.object(Trainer, "_train_step", record_step):
        pipeline.train(cache_root, labels_path, output_directory, recipe=recipe_path, subset="all")
    if len(step_times) < 2:
        sys.exit("Training had no step after the warm-up. Increase --videos.")
    return statistics.mean(step_times[1:])


def _time_detection(cache_root: Path, checkpoint_path: Path) -> float:
    """Return the seconds for all videos, without loading the checkpoint."""
    checkpoint = load_checkpoint(checkpoint_path)
    features = open_features([cache_root])
    device = torch.device("cpu")
    return time_call(lambda: Predictor([checkpoint], device).detect_actions(features)).seconds


def _create_random_features(directory: Path, durations_seconds: dict[str, float]) -> Path:
    rng = np.random.default_rng(0)
    for video_id, duration_seconds in durations_seconds.items():
        shape = (max(round(duration_seconds * _FPS / _STRIDE), 1), _SLOWFAST_DIMENSION)
        np.save(directory / f"{video_id}.npy", rng.random(shape, np.float32))
    return _import_arrays(directory, fps=_FPS)


def _import_arrays(directory: Path, *, fps: float) -> Path:
    """Import the .npy files of `directory`, and return the cache root."""
    cache_root = directory / "cache"
    pipeline.import_features(directory, cache_root, window=_WINDOW, stride=_STRIDE, fps=fps)
    return cache_root


def _write_one_epoch_recipe(directory: Path, name: str) -> Path:
    """Copy a built-in recipe, with one epoch and without its [subsets] table."""
    text = (Path(pipeline.__file__).with_name("recipes") / f"{name}.toml").read_text()
    text = text[: text.index("[subsets]")] + text[text.index("[model]") :]
    path = directory / "recipe.toml"
    path.write_text(re.sub(r"^epochs = .*", "epochs = 1", text, flags=re.MULTILINE))
    return path


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    app()
