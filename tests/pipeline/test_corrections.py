"""Exports as labels: unchanged model output is recognised, and corrections replace labels."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from detect.formats import WRITERS, get_detections_writer
from detect.formats.labels import read_annotations
from detect.labels.name_matching import match_videos
from detect.labels.records import Detections
from extract.common.errors import CommandError
from pipeline.commands.export import export
from pipeline.commands.read import read_labels
from pipeline.stages.label_inputs import load_annotations
from tests.pipeline.export_helpers import (
    DETECTIONS,
    OUTPUT_NAMES,
    SEGMENTS,
    delete_segments,
    get_labels,
    write_export,
    write_input_files,
)


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_input_files()


@pytest.mark.parametrize("format_name", OUTPUT_NAMES)
def test_unchanged_export_is_model_labelled_and_replaces_no_labels(format_name):
    path = write_export(format_name)
    path = path.rename(path.with_stem("renamed"))
    assert read_annotations([path]).model_labelled == {"a", "b", "c"}
    labels = read_annotations([path, Path("labels.csv")])
    assert labels.model_labelled == {"c"}
    assert labels.subsets == {"a.mp4": "val", "b.mp4": "train", "c": "train"}
    assert get_labels(labels, "a") == ["groom"]


@pytest.mark.parametrize("format_name", OUTPUT_NAMES)
def test_deleting_a_segment_corrects_only_its_video(format_name):
    path = write_export(format_name)
    delete_segments(format_name, path, "a", count=1)
    labels = read_annotations([Path("labels.csv"), path])
    assert labels.model_labelled <= {"c"}
    assert labels.subsets["a.mp4"] == "val"
    assert labels.segments.query("video == 'a.mp4'").to_numpy().tolist() == [
        ["a.mp4", 5.5, 7.777, "rear"]
    ]
    assert get_labels(labels, "b") == ["rear"]


@pytest.mark.parametrize("format_name", ["vtt", "elan", "label-studio"])
def test_deleting_all_segments_leaves_an_empty_labelled_video(format_name):
    path = write_export(format_name)
    delete_segments(format_name, path, "a", count=2)
    labels = read_annotations([Path("labels.csv"), path])
    assert get_labels(labels, "a") == []
    assert labels.subsets["a.mp4"] == "val"


def test_csv_stays_model_labelled_after_spreadsheet_round_trip():
    segments = SEGMENTS.assign(label=["01", "true", "x"], score=[1.0, 0.5, 0.1])
    path = write_export("csv", Detections.from_tables({"007": segments}, 0))
    table = pd.read_csv(path, dtype=str)
    table = table.assign(video="7", label=["TRUE", "1", "x"], note="")[::-1]
    table = table.replace(r"\.", ",", regex=True)
    table.to_csv("saved.csv", sep=";", index=False, encoding="utf-16", lineterminator="\r\n")
    assert read_annotations([Path("saved.csv")]).model_labelled == {"7"}


@pytest.mark.parametrize(
    ("original", "replacement"),
    [("a,5.5,", "a,5.4,"), ("4.5,groom", "4.5,rear"), ("\nb,", "\na,9,10,rear,\nb,")],
)
def test_csv_edit_corrects_only_its_video(original, replacement):
    path = write_export("csv")
    path.write_text(path.read_text().replace(original, replacement, 1))
    assert read_annotations([path]).model_labelled == {"b", "c"}


def test_label_studio_prediction_submitted_unchanged_stays_model_labelled():
    path = write_export("label-studio")
    delete_segments("label-studio", path, "a", count=0)
    path.write_text(path.read_text().replace('"meta"', '"dropped"'))
    labels = read_annotations([path])
    assert labels.model_labelled == labels.subsets.keys() == {"a"}


@pytest.mark.parametrize(
    ("column", "value"),
    [("score", "3"), ("score", "0.75"), ("confidence", "0.123"), ("scorer", "Ann")],
)
def test_human_csv_with_score_column_is_not_model_output(column, value):
    Path("human.csv").write_text(f"video,start,end,label,{column}\na,1,2,groom,{value}\n")
    assert not read_annotations([Path("human.csv")]).model_labelled
    with pytest.raises(CommandError, match="overwrite"):
        write_export("csv", output_name="human.csv")


@pytest.mark.parametrize("name", ["a.json", "a.txt", "summary.csv"])
def test_read_annotations_rejects_result_files(name):
    detections = Detections.from_tables({"a": SEGMENTS.assign(label="Diving")}, 0)
    export(detections, "summary.csv", format="summary")
    for path in (Path("a.json"), Path("a.txt")):
        get_detections_writer(path)(detections, path)
    with pytest.raises(CommandError, match="model's output"):
        read_annotations([Path(name)])


def test_second_correction_supersedes_the_first():
    first = write_export("elan", output_name="first")
    delete_segments("elan", first, "a", count=1)
    second = write_export("elan", output_name="second", annotations=["labels.csv", first])
    delete_segments("elan", second, "a", count=1)
    labels = read_annotations([Path("labels.csv"), second, first])
    assert get_labels(labels, "a") == []
    assert labels.subsets["a.mp4"] == "val"


def test_conflicting_corrections_are_rejected():
    first = write_export("elan", output_name="first")
    delete_segments("elan", first, "a", count=1)
    conflicting = write_export("elan", output_name="conflicting")
    delete_segments("elan", conflicting, "a", count=2)
    with pytest.raises(CommandError, match="corrected in different ways"):
        read_annotations([first, conflicting])


def test_read_annotations_merges_ordinary_label_files():
    Path("more.csv").write_text("video,start,end,label\na.mp4,6,7,rear\n")
    labels = read_annotations([Path("labels.csv"), Path("more.csv")])
    assert get_labels(labels, "a") == ["groom", "rear"]
    assert labels.subsets["a.mp4"] == "val"


@pytest.mark.parametrize("format_name", ["csv", "elan", "label-studio"])
def test_correction_ignores_other_video_with_same_name(format_name):
    path = write_export(format_name)
    delete_segments(format_name, path, "a", count=1)
    Path("day2").mkdir()
    Path("day2/a.mp4").write_text("another recording")
    Path("labels.csv").write_text("video,start,end,label\nday2/a.mp4,1,2,dig")
    paths = {"a": Path("videos/a.mp4").absolute(), "day2/a": Path("day2/a.mp4").absolute()}
    labels = load_annotations(["labels.csv", path], ids=paths, paths=paths)
    assert get_labels(labels, "a") == ["rear"]
    assert get_labels(labels, "day2/a") == ["dig"]
    del paths["a"]  # the video was archived
    labels = load_annotations(["labels.csv", path], ids=paths, paths=paths)
    assert get_labels(labels, "a") == []
    assert get_labels(labels, "day2/a") == ["dig"]


def test_correction_follows_fingerprint_to_another_id():
    path = write_export("elan")
    delete_segments("elan", path, "a", count=1)
    paths = {"videos/a": Path("videos/a.mp4").absolute(), "a": Path("videos/b.mp4").absolute()}
    assert get_labels(load_annotations(path, ids=paths, paths=paths), "videos/a") == ["rear"]
    del paths["videos/a"]
    with pytest.raises(CommandError, match="made on another file"):
        load_annotations(path, ids=paths, paths=paths)


@pytest.mark.parametrize("format_name", ["elan", "label-studio"])
def test_unchanged_second_export_preserves_first_correction(format_name):
    path = write_export(format_name)
    delete_segments(format_name, path, "a", count=1)
    labels = match_videos(load_annotations(["labels.csv", path]), DETECTIONS.videos)
    WRITERS[".json"](replace(DETECTIONS, human_labels=labels), Path("run.json"))
    second_path = write_export(format_name, "run.json", output_name=path.with_stem("second"))
    for sources in (["labels.csv", second_path], ["labels.csv", path, second_path]):
        assert get_labels(load_annotations(sources), "a") == ["rear"]


def test_filtered_model_output_stays_model_labelled():
    data_frame = read_labels(write_export("csv"))
    assert load_annotations(data_frame[data_frame["label"] == "rear"]).model_labelled == {
        "a",
        "b",
        "c",
    }


def test_corrected_export_preserves_verb_and_noun_classes():
    rows = [
        "video_id,start_timestamp,stop_timestamp,verb_class,noun_class",
        "a,1,2,3,4",
        "a,5,6,7,8",
    ]
    Path("EPIC_100_train.csv").write_text("\n".join(rows))
    detections = Detections.from_tables({"a": SEGMENTS}, 0.5)
    path = write_export("elan", detections, annotations="EPIC_100_train.csv")
    delete_segments("elan", path, "a", count=1)
    segments = load_annotations(["EPIC_100_train.csv", path]).segments
    assert segments[["verb", "noun"]].to_numpy().tolist() == [[7, 8]]
