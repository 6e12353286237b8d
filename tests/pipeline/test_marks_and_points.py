"""Marks and point events in exports, corrections and fine-tuning."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch.nn import functional

import pipeline
from detect.formats import WRITERS, read_detections
from detect.formats.labels import read_annotations
from detect.labels.records import Detections
from extract.features.timeline import Timeline
from pipeline.finetuning.loop import compute_cross_entropy
from pipeline.finetuning.samples import Sampler
from pipeline.finetuning.settings import FinetuneSettings
from tests.pipeline.export_helpers import (
    DETECTIONS,
    OUTPUT_NAMES,
    delete_segments,
    write_export,
    write_input_files,
)

HEADER = "video,start,end,label\n"
MARKED_CSV = (
    HEADER
    + 'a,2,3,groom\na,4,4,rear\nb,1,2,groom\na,0,5,"[labelled: groom, rear]"\nb,0,99,[labelled]\n'
)
POINTS = pd.DataFrame({"start": [2.0, 6.0], "end": [2.0, 6.0], "label": "peck", "score": 0.9})
POINT_DETECTIONS = Detections.from_tables({"a": POINTS}, threshold=0.5)


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_input_files()
    Path("marked.csv").write_text(MARKED_CSV)


def list_video_rows(table, video_id):
    return table[table["video"] == video_id].to_numpy()[:, 1:].tolist()


def test_export_labels_writes_marks_and_points():
    pipeline.export_labels("marked.csv", out="checked.csv")
    assert Path("checked.csv").read_text() == MARKED_CSV


@pytest.mark.parametrize("format_name", ["elan", "label-studio"])
def test_partly_labelled_video_keeps_marks_through_results_and_review(format_name):
    labels = read_annotations([Path("marked.csv")])
    detections = replace(DETECTIONS, human_labels=labels, durations={"b": 10})
    WRITERS[".json"](detections, Path("detections.json"))
    path = write_export(format_name, read_detections(Path("detections.json")))
    actual = read_annotations([path])
    assert not actual.corrected
    assert list_video_rows(actual.segments, "a") == [[2, 3, "groom"], [4, 4, "rear"]]
    assert list_video_rows(actual.marks, "a") == [[0, 5, "groom"], [0, 5, "rear"]]
    assert list_video_rows(actual.marks, "b") == [[0, 10, ""]]

    delete_segments(format_name, path, "a", count=1)  # the mark starts first
    actual = read_annotations([Path("marked.csv"), path])
    assert actual.corrected == {"a"}
    assert set(actual.marks["video"]) == {"b"}


@pytest.mark.parametrize("format_name", OUTPUT_NAMES)
def test_corrected_detections_keep_marks_of_replaced_labels(format_name, caplog):
    path = write_export(format_name)
    delete_segments(format_name, path, "a", count=1)
    labels = read_annotations([Path("marked.csv"), path])
    assert list_video_rows(labels.marks, "a") == [[0, 5, "groom"], [0, 5, "rear"]]
    assert list_video_rows(labels.segments, "a") == []
    assert "1 action outside the [labelled] marks" in caplog.text


@pytest.mark.parametrize("format_name", OUTPUT_NAMES)
def test_exported_points_are_model_labelled_until_one_is_moved(format_name):
    path = write_export(format_name, POINT_DETECTIONS)
    labels = read_annotations([path])
    assert labels.model_labelled == {"a"}
    assert list_video_rows(labels.segments, "a") == [[2, 2, "peck"], [6, 6, "peck"]]

    if format_name == "label-studio":
        (task,) = json.loads(path.read_text())
        task["annotations"] = task.pop("predictions")
        task["annotations"][0]["result"][1]["value"]["ranges"] = [{"start": 126, "end": 140}]
        path.write_text(json.dumps([task]))
    else:
        file_path = next(path.glob("a.*")) if path.is_dir() else path
        edits = {"csv": ("6.0,6.0", "5,5"), "vtt": ("06.000", "05.000"), "elan": ('"6000', '"5000')}
        file_path.write_text(file_path.read_text().replace(*edits[format_name]))
    labels = read_annotations([path])
    assert labels.corrected == {"a"}
    assert list_video_rows(labels.segments, "a") == [[2, 2, "peck"], [5, 5, "peck"]]


def test_segment_added_to_empty_export_becomes_point():
    path = write_export("vtt", replace(POINT_DETECTIONS, threshold=1)) / "a.vtt"
    path.write_text(path.read_text() + "\n00:03.000 --> 00:04.000\nPeck\n")
    assert list_video_rows(read_annotations([path]).segments, "a") == [[3, 3, "Peck"]]


def test_sampler_uses_only_labelled_time_and_centres_points():
    rows = "a,10,30,[labelled]\na,20,20,peck\na,28,50,sit\nb,0,99,[labelled: sit]\nb,5,9,sit\n"
    Path("sampled.csv").write_text(HEADER + rows)
    labels = read_annotations([Path("sampled.csv")])
    timeline = Timeline(window=20, stride=10, fps=10)
    settings = FinetuneSettings(batch_size=200)
    sampler = Sampler(labels, labels.labels, {"a": 60, "b": 60}, timeline, settings)
    centres = {}
    for sample in sampler.sample_batch(0):
        key = (sample.video, *sample.classes, sample.unlabelled_classes)
        centres.setdefault(key, []).append(sample.first_frame / 10 + 1)
    assert centres.keys() == {("a", 0, ()), ("a", 1, ()), ("a", 2, ()), ("b", 1, (0,))}
    assert set(centres["a", 0, ()]) == {20}
    assert all(28 <= centre <= 30 for centre in centres["a", 1, ()])
    assert all(11 <= centre <= 19 or 21 <= centre <= 27 for centre in centres["a", 2, ()])


def test_cross_entropy_ignores_unlabelled_classes():
    logits = torch.tensor([[3.0, 1, 2], [3, 1, 2]], requires_grad=True)
    targets = torch.tensor([1, 1])
    loss = compute_cross_entropy(logits, targets, [(0,), ()], 0.1)
    masked_loss = functional.cross_entropy(logits[:1, 1:], targets[:1] - 1, label_smoothing=0.1)
    full_loss = functional.cross_entropy(logits[1:], targets[1:], label_smoothing=0.1)
    torch.testing.assert_close(loss, masked_loss + full_loss)
    loss.backward()
    assert logits.grad[0, 0] == 0
    assert logits.grad.isfinite().all()
