"""Measure the last stages at EPIC's full size: ensembling, submitting, scoring and the report."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from cyclopts import App, Parameter

import pipeline
from benchmarking.timing import get_peak_gigabytes, time_call
from benchmarking.workspace import create_temporary_directory
from detect.evaluation.scoring import score_detections
from detect.evaluation.settings import EvaluationSettings
from detect.formats import read_video_info
from detect.formats.labels import read_annotations
from detect.labels.records import Annotations, Detections
from extract.features.timeline import Timeline

app = App(help=__doc__)

_LABELS_NAME = "EPIC_100_validation.csv"
_VERB_COUNT = 97
_NOUN_COUNT = 300
_TIMELINE = Timeline()
_TRAINING_RECIPE = "[model]\nwidth = 128\nmembers = 1\n[training]\nepochs = 6\n"
_RUNNER_UP_PENALTIES = (0, 3)
_LARGE_DETECTION_COUNT = 4_000_000
_REPORT_ACTIONS = {  # each is a selector and the event to dispatch to its element
    "select the last video": ["#video-list > li:last-child button", "click"],
    "apply the threshold": ["#threshold", "input"],
    "zoom in": ["#zoom-in", "click"],
}
_TIME_EVENT_SCRIPT = """([selector, eventType]) => {
  const element = document.querySelector(selector);
  const startTime = performance.now();
  element.dispatchEvent(new Event(eventType));
  return performance.now() - startTime;
}"""

DataDirectory = Annotated[Path, Parameter(name="--data")]


@app.command(name="entry")
def benchmark_challenge_entry(
    data_directory: DataDirectory,
    output_directory: Annotated[Path, Parameter(name="--out")],
    dimension: int = 256,
    noise: float = 4,
) -> None:
    """Train on two noisy feature sets made from the validation labels, ensemble, and submit."""
    source_path = data_directory / _LABELS_NAME
    video_info_path = data_directory / "EPIC_100_video_info.csv"
    arrays_directory = output_directory / "arrays"
    arrays_directory.mkdir(parents=True)
    cache_root = output_directory / "features"
    ground_truth = read_annotations([source_path])
    label_paths = _split_labels(source_path, sorted(ground_truth.subsets)[::5], output_directory)
    recipe_path = output_directory / "recipe.toml"
    recipe_path.write_text(_TRAINING_RECIPE)
    checkpoint_paths = [output_directory / "a", output_directory / "b"]
    for seed, checkpoint_path in enumerate(checkpoint_paths):
        _write_noisy_features(
            arrays_directory,
            ground_truth,
            video_info_path,
            dimension=dimension,
            noise=noise,
            seed=seed,
        )
        extraction = pipeline.import_features(
            arrays_directory,
            cache_root,
            name=checkpoint_path.name,
            video_info=video_info_path,
            **_TIMELINE.model_dump(),
        )
        (cache,) = extraction.caches
        pipeline.train(cache.folder, label_paths, checkpoint_path, recipe=recipe_path)

    for checkpoint_path in checkpoint_paths:
        _print_map(checkpoint_path.name, pipeline.detect(cache_root, checkpoint_path), label_paths)
    detections_path = output_directory / "detections.json"
    _print_map("a + b", pipeline.detect(cache_root, checkpoint_paths, detections_path), label_paths)
    inference_path = output_directory / "inference.toml"
    for penalty in _RUNNER_UP_PENALTIES:
        setting = f"runner_up_penalty = {penalty}"
        inference_path.write_text(f"[inference]\n{setting}\n")
        detections = pipeline.detect(cache_root, checkpoint_paths, recipe=inference_path)
        _print_map(f"a + b, {setting}", detections, label_paths)
        del detections  # or it would count towards the peak memory of the next step
    archive_path = output_directory / "submission.zip"
    pipeline.submit(detections_path, archive_path, videos=source_path, sls_pt=0, sls_tl=3, sls_td=3)
    print(f"peak {get_peak_gigabytes():.2f} GB")


@app.command(name="scoring")
def benchmark_scoring(data_directory: DataDirectory) -> None:
    """Time verb, noun and action scoring of noisy_detections.json, and of 4 million detections."""
    ground_truth = read_annotations([data_directory / _LABELS_NAME])
    small_table = pipeline.read_detections(data_directory / "noisy_detections.json").segments
    large_table = _resample_detections(small_table, _LARGE_DETECTION_COUNT)
    for table in (small_table, large_table):
        detections = Detections(table, tuple(ground_truth.subsets))
        timing = time_call(score_detections, detections, ground_truth, EvaluationSettings())
        print(f"{len(table):,} detections: {timing.seconds:.2f} s")


@app.command(name="report")
def benchmark_report(
    video_count: Annotated[int, Parameter(name="--videos")] = 700,
    detections_per_video: Annotated[int, Parameter(name="--each")] = 2000,
) -> None:
    """Time the report in headless Chromium, with every detection above the threshold."""
    from playwright.sync_api import sync_playwright

    detections = _create_random_detections(video_count, detections_per_video)
    with create_temporary_directory() as directory, sync_playwright() as playwright:
        labels_path = directory / "labels.csv"
        detections.segments[::20].drop(columns="score").to_csv(labels_path, index=False)
        timing = time_call(pipeline.report, detections, directory, annotations=labels_path)
        report_path = timing.value
        print(f"written in {timing.seconds:.1f} s, {report_path.stat().st_size / 1e6:.0f} MB")
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        print(f"opened in {time_call(page.goto, report_path.as_uri()).seconds:.2f} s")
        for title, arguments in _REPORT_ACTIONS.items():
            print(f"{title}: {page.evaluate(_TIME_EVENT_SCRIPT, arguments):.0f} ms")


def _split_labels(source_path: Path, validation_ids: list[str], directory: Path) -> list[Path]:
    """Write the training and the validation labels, and return their paths."""
    table = pd.read_csv(source_path)
    is_validation = table["video_id"].isin(validation_ids)
    train_path = directory / "train.csv"
    validation_path = directory / "validation.csv"
    table[~is_validation].to_csv(train_path, index=False)
    table[is_validation].to_csv(validation_path, index=False)
    return [train_path, validation_path]


def _write_noisy_features(
    directory: Path,
    ground_truth: Annotations,
    video_info_path: Path,
    *,
    dimension: int,
    noise: float,
    seed: int,
) -> None:
    """Each row is Gaussian noise plus the embeddings of the verbs and nouns at its time."""
    video_info = read_video_info(video_info_path)
    rng = np.random.default_rng(seed)
    verb_embeddings = rng.normal(size=(_VERB_COUNT, dimension))
    noun_embeddings = rng.normal(size=(_NOUN_COUNT, dimension))
    for video_id, actions in ground_truth.segments.groupby("video"):
        frame_count = int(video_info[video_id]["duration"] * _TIMELINE.fps)
        row_count = _TIMELINE.count_rows(frame_count)
        times_seconds = _TIMELINE.to_seconds(np.arange(row_count))
        features = rng.normal(0, noise, (row_count, dimension))
        for action in actions.itertuples():
            is_active = (times_seconds > action.start) & (times_seconds < action.end)
            features[is_active] += verb_embeddings[action.verb] + noun_embeddings[action.noun]
        np.save(directory / f"{video_id}.npy", features.astype(np.float32))


def _print_map(title: str, detections: Detections, label_paths: list[Path]) -> None:
    scores = pipeline.score_frame(pipeline.evaluate(detections, label_paths))
    percentages = (100 * scores["average"]).round(1)
    print(f"{title}: {percentages.to_dict()}", flush=True)


def _resample_detections(table: pd.DataFrame, detection_count: int) -> pd.DataFrame:
    """Sample with replacement, shift the times, redraw the scores, and shuffle 70% of the nouns."""
    rng = np.random.default_rng(0)
    samples = table.sample(detection_count, replace=True, random_state=0, ignore_index=True)
    shifts_seconds = rng.normal(0, 2, detection_count)
    is_shuffled = rng.random(detection_count) < 0.7
    samples = samples.assign(
        start=samples["start"] + shifts_seconds,
        end=samples["end"] + shifts_seconds,
        score=rng.random(detection_count),
    )
    samples.loc[is_shuffled, "noun"] = rng.permutation(samples["noun"])[is_shuffled]
    return samples


def _create_random_detections(video_count: int, detections_per_video: int) -> Detections:
    rng = np.random.default_rng(0)
    tables = {}
    for video_index in range(video_count):
        starts_seconds = rng.uniform(0, 600, detections_per_video)
        class_indices = rng.integers(300, size=detections_per_video)
        columns = {
            "start": starts_seconds,
            "end": starts_seconds + rng.uniform(1, 9, detections_per_video),
            "label": [f"class {index}" for index in class_indices],
            "score": rng.random(detections_per_video),
        }
        tables[f"video {video_index}"] = pd.DataFrame(columns)
    return replace(Detections.from_tables(tables, 0), durations=dict.fromkeys(tables, 610.0))


if __name__ == "__main__":
    app()
