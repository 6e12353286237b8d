"""Measure mAP, F1 and kappa with the default settings on the development sets.

DATA holds fir-rgb, golf and hapt-imu. Features and checkpoints are kept in OUT, so delete its
`models` directories after a change to training.
"""

import logging
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from cyclopts import App, Parameter

import pipeline
from benchmarking.detector_accuracy import FOLD_SPLITS, Split
from benchmarking.golf_variants import write_joined_clips, write_padded_clips
from benchmarking.processes import build_pipeline_command
from benchmarking.timing import time_call
from benchmarking.workspace import create_temporary_directory
from detect.evaluation.pooling import pool_detections
from detect.evaluation.scores import Score
from detect.labels.records import Detections
from extract.features.cache import open_features

app = App(help=__doc__)

type TaskName = Literal["fir", "golf", "golf-padded", "golf-joined", "hapt"]
DataDirectory = Annotated[Path, Parameter(name="--data")]
OutputDirectory = Annotated[Path, Parameter(name="--out")]

_BACKBONE = "timm:resnet18.a1_in1k"
_STRICT_TIOUS = "0.3,0.4,0.5,0.6,0.7"
_HAPT_WINDOW = 32
_HAPT_STRIDE = 16
_HAPT_SAMPLE_RATE = 50


@dataclass(frozen=True)
class _Task:
    training_features: Path
    training_labels: Path
    test_features: Path
    test_labels: Path
    tious: str | None = _STRICT_TIOUS
    splits: Sequence[Split] = FOLD_SPLITS


@dataclass(frozen=True)
class _TaskBuilder:
    data_directory: Path
    output_directory: Path
    backbone: str

    def build_task(self, name: TaskName) -> _Task:
        if name == "hapt":
            return self._build_hapt_task()
        if name == "fir":
            labels_path = self.data_directory / "fir-rgb" / "annotations.json"
            features = self._extract_features(name, labels_path.with_name("videos"), labels_path)
            return _Task(features, labels_path, features, labels_path, tious=None)
        labels_path = self.data_directory / "golf" / "annotations.csv"
        clip_directory = labels_path.with_name("videos")
        if name == "golf-joined":
            return self._build_joined_task(clip_directory, labels_path)
        if name == "golf-padded":
            write_padded_clips(clip_directory, self.output_directory / name / "videos")
            clip_directory = self.output_directory / name / "videos"
        features = self._extract_features(name, clip_directory, labels_path)
        return _Task(features, labels_path, features, labels_path)

    def _build_joined_task(self, clip_directory: Path, labels_path: Path) -> _Task:
        directory = self.output_directory / "golf-joined"
        labels = write_joined_clips(clip_directory, pd.read_csv(labels_path), directory / "videos")
        labels.to_csv(directory / "labels.csv", index=False)
        return _Task(
            self._extract_features("golf-joined", directory / "videos", directory / "labels.csv"),
            directory / "labels.csv",
            self._extract_features("golf", clip_directory, labels_path),
            labels_path,
        )

    def _build_hapt_task(self) -> _Task:
        """A row is a window of sensor samples."""
        labels_path = self.data_directory / "hapt-imu" / "annotations.json"
        features = self.output_directory / "hapt" / "features"
        with create_temporary_directory() as directory:
            for path in labels_path.with_name("features").glob("*.npy"):
                windows = np.lib.stride_tricks.sliding_window_view(
                    np.load(path), _HAPT_WINDOW, axis=0
                )[::_HAPT_STRIDE]
                np.save(directory / path.name, windows.mT.reshape(len(windows), -1))
            pipeline.import_features(
                directory, features, window=_HAPT_WINDOW, stride=_HAPT_STRIDE, fps=_HAPT_SAMPLE_RATE
            )
        return _Task(
            features, labels_path, features, labels_path, splits=[Split(["train"], "test")]
        )

    def _extract_features(self, name: str, video_directory: Path, labels_path: Path) -> Path:
        """Use `run`, which selects the windows, here from the first split's training labels."""
        directory = self.output_directory / name / self.backbone.replace("/", "-").replace(":", "-")
        if not (directory / "report.html").exists():
            pipeline.run(
                video_directory,
                directory,
                annotations=labels_path,
                backbone=self.backbone,
                **FOLD_SPLITS[0].options,
            )
        return directory / "features"


@app.command(name="score")
def benchmark_scores(
    data_directory: DataDirectory,
    output_directory: OutputDirectory,
    *names: TaskName,
    backbone: str = _BACKBONE,
    detector: str = "convnet",
    seeds: str = "0,1,2",
) -> None:
    """Score the pooled detections of each task's test subsets, for each seed."""
    builder = _TaskBuilder(data_directory, output_directory, backbone)
    for name in names or ("fir", "golf", "golf-padded", "golf-joined", "hapt"):
        task = builder.build_task(name)
        rows = []
        for seed in seeds.split(","):
            score = _score_task(task, detector=detector, seed=int(seed))
            rows.append(np.array([100 * score["average"], score["f1"], score["kappa"]], float))
            print(f"{name}, seed {seed}: {_format_scores(rows[-1])}", flush=True)
        print(f"{name}, mean: {_format_scores(np.mean(rows, axis=0))}", flush=True)


def _format_scores(values: np.ndarray) -> str:
    return "{:.1f} mAP, F1 {:.3f}, kappa {:.3f}".format(*values)


def _score_task(task: _Task, *, detector: str, seed: int) -> Score:
    subsets = pipeline.read_labels(task.test_labels).groupby("subset")["video"].unique()
    folds: list[Detections] = []
    for split in task.splits:
        directory = task.training_features.with_name("models")
        training = pipeline.train(
            task.training_features,
            task.training_labels,
            directory / f"{detector}-{seed}-{split.test_subset}",
            detector=detector,
            seed=seed,
            **split.options,
        )
        features = open_features([task.test_features]).select_videos(subsets[split.test_subset])
        folds.append(pipeline.detect(features, training.checkpoint))
    test_subsets = [split.test_subset for split in task.splits]
    scores = pipeline.evaluate(
        pool_detections(folds), task.test_labels, subset=test_subsets, tiou=task.tious
    )
    return scores["action"]


@app.command(name="speed")
def benchmark_training_speed(
    data_directory: DataDirectory,
    output_directory: OutputDirectory,
    baseline_directory: Annotated[Path, Parameter(name="--baseline")],
) -> None:
    """Time the `train` process on each fold of fir-rgb, here and in the checkout BASELINE.

    Each version trains on its own default features.
    """
    task = _TaskBuilder(data_directory, output_directory, _BACKBONE).build_task("fir")
    baseline_features = output_directory.absolute() / "fir" / "baseline-features"
    video_directory = task.training_labels.absolute().with_name("videos")
    options = {"videos": video_directory, "out": baseline_features, "backbone": _BACKBONE}
    _run_command(baseline_directory, "extract", options)
    versions = {
        baseline_directory: baseline_features,
        Path(__file__).parents[1]: task.training_features.absolute(),
    }
    for split in task.splits:
        seconds = []
        for checkout_directory, features in versions.items():
            with create_temporary_directory() as directory:
                options = {
                    "features": features,
                    "annotations": task.training_labels.absolute(),
                    "out": directory,
                    "subset": ",".join(split.train_subsets),
                    "test-subset": split.test_subset,
                }
                seconds.append(
                    time_call(_run_command, checkout_directory, "train", options).seconds
                )
        baseline_seconds, current_seconds = seconds
        print(
            f"{split.test_subset}: {current_seconds:.1f} s, baseline {baseline_seconds:.1f} s, "
            f"{baseline_seconds / current_seconds:.2f}x",
            flush=True,
        )


def _run_command(checkout_directory: Path, name: str, options: dict[str, object]) -> None:
    environment = os.environ | {"PYTHONPATH": str(checkout_directory.absolute())}
    process = subprocess.run(
        build_pipeline_command(name, options),
        cwd=checkout_directory,
        env=environment,
        capture_output=True,
        text=True,
    )
    if process.returncode:
        sys.exit(process.stderr)


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    app()
