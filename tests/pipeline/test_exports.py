"""What exports contain, and which files they may overwrite."""

import errno
import json
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

import pipeline
from detect.formats import WRITERS, get_detections_writer, read_detections
from detect.formats.labels import read_annotations
from detect.labels.records import Detections
from extract.common.errors import CommandError
from extract.features.training_videos import hash_video_name
from pipeline.commands.export import export
from pipeline.commands.export_labels import export_labels
from pipeline.commands.read import read_labels
from pipeline.stages import tool_exports
from pipeline.stages.label_inputs import load_annotations
from tests.pipeline.export_helpers import (
    DETECTIONS,
    LABELS_CSV,
    OUTPUT_NAMES,
    SEGMENTS,
    build_run_detections,
    delete_segments,
    get_labels,
    write_export,
    write_input_files,
)

VERSION_1_EXPORTS = Path(__file__).parents[1] / "stored" / "1" / "exports"


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_input_files()


@pytest.mark.parametrize("name", ["detections.csv", "a.vtt", "a.eaf", "tasks.json"])
def test_version_1_export_is_model_labelled(name):
    labels = read_annotations([Path(shutil.copy(VERSION_1_EXPORTS / name, "."))])
    assert labels.model_labelled == labels.subsets.keys()
    assert any("my a" in video for video in labels.model_labelled)


def test_edited_version_1_export_is_a_correction():
    directory = Path(shutil.copytree(VERSION_1_EXPORTS, "exports"))
    for name, original, replacement in [
        ("a.eaf", "2000-01", "2027-01"),
        ("detections.csv", "a,5.5", "a,5"),
    ]:
        (directory / name).write_text((directory / name).read_text().replace(original, replacement))
    assert not read_annotations([directory / "a.eaf"]).model_labelled
    assert read_annotations([directory / "detections.csv"]).model_labelled == {"b"}


def test_version_1_results_are_classified_as_full_or_filtered():
    assert not read_detections(VERSION_1_EXPORTS / "confident.json").is_full_ranking
    assert read_detections(VERSION_1_EXPORTS / "detections.json").is_full_ranking
    assert len(read_detections(VERSION_1_EXPORTS / "detections.csv").segments) == 6


def test_version_1_results_export_without_training_video_names():
    (path,) = export(VERSION_1_EXPORTS, "shared.json", format="json")
    assert "patient" not in path.read_text()
    assert read_detections(path).trained_on == ("b",)
    assert read_detections(path).training_name_hashes == (hash_video_name("patient 17"),)


def test_json_export_preserves_scoring_metadata():
    expected = build_run_detections()
    actual = read_detections(write_export("json", expected, "out.json"))
    assert not actual.is_full_ranking
    assert actual.failures == expected.failures
    assert actual.training_name_hashes == expected.training_name_hashes
    assert actual.human_labels.subsets == {"a": "val", "b": "train"}
    assert get_labels(actual.human_labels, "b") == ["rear"]
    with pytest.raises(CommandError, match="lack those with scores below"):
        export("out.json", "lower.csv", format="csv", threshold=0.05)


def test_csv_is_a_full_ranking_only_with_matching_json():
    path = write_export("csv")
    assert not read_detections(path).is_full_ranking
    WRITERS[".json"](build_run_detections(), path.with_suffix(".json"))
    actual = read_detections(path)
    assert len(actual.segments) == 9
    assert actual.is_full_ranking
    assert actual.trained_on == ("b",)
    delete_segments("csv", path, "a", count=1)
    assert not read_detections(path).is_full_ranking
    DETECTIONS.segments.to_csv("third_party.csv", index=False)
    assert read_detections(Path("third_party.csv")).is_full_ranking


@pytest.mark.parametrize("format_name", ["elan", "label-studio"])
@pytest.mark.parametrize("is_stored", [True, False])
def test_labelling_tool_export_includes_human_labels_and_subsets(format_name, is_stored):
    if is_stored:
        path = write_export(format_name, build_run_detections())
    else:
        path = write_export(format_name, annotations="labels.csv")
    labels = read_annotations([path])
    assert labels.subsets == {"a": "val", "b": "train", "c": "train"}
    assert labels.model_labelled == {"c"}
    assert get_labels(labels, "a") == ["groom"]
    assert get_labels(labels, "b") == ["rear"]
    Path("labels.csv").write_text(LABELS_CSV.replace("groom", "sniff"))
    assert get_labels(read_annotations([Path("labels.csv"), path]), "a") == ["sniff"]


def test_export_skips_training_video_without_labels(caplog):
    directory = write_export("elan", replace(DETECTIONS, trained_on=("b",)))
    assert sorted(path.stem for path in directory.glob("*.eaf")) == ["a", "c"]
    assert "trained on b" in caplog.text


@pytest.mark.parametrize("format_name", ["vtt", "elan", "label-studio"])
def test_export_succeeds_after_disk_full_error(format_name, monkeypatch):
    def write_then_fail(path, data):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(tool_exports, "write_output", write_then_fail)
        with pytest.raises(OSError, match="No space"):
            write_export(format_name)
    assert read_annotations([write_export(format_name)]).subsets.keys() == {"a", "b", "c"}


def test_detections_writer_rejects_existing_user_files():
    Path("notes.txt").write_text("My notes")
    for path in (Path("notes.txt"), export_labels("labels.csv", "converted.csv")):
        with pytest.raises(CommandError, match="overwrite"):
            get_detections_writer(path)


def test_export_does_not_overwrite_full_ranking():
    WRITERS[".json"](DETECTIONS, Path("ranking.json"))
    for format_name in ("json", "label-studio"):
        with pytest.raises(CommandError, match="full ranking"):
            write_export(format_name, output_name="ranking.json")


def test_subtitle_export_stays_inside_output_directory():
    detections = Detections.from_tables({"../a": SEGMENTS}, 0)
    assert write_export("vtt", detections).joinpath("a.vtt").exists()
    assert not Path("a.vtt").exists()


def test_subtitle_export_rejects_ids_with_equal_paths():
    detections = Detections.from_tables(dict.fromkeys(["../a", "a"], SEGMENTS), 0)
    with pytest.raises(CommandError, match="would both be written"):
        write_export("vtt", detections)


def test_export_backs_up_edited_csv():
    path = write_export("csv")
    delete_segments("csv", path, "a", count=1)
    edited_text = path.read_text()
    write_export("csv")
    assert Path("export-earlier-1.csv").read_text() == edited_text


@pytest.mark.parametrize("format_name", OUTPUT_NAMES)
def test_export_preserves_special_characters_and_letter_case(format_name):
    names = ["a\\b", " =1+1", "100%20 #1"]
    for name in names:
        Path("videos", f"{name}.mp4").write_text(name)
    segments = SEGMENTS.assign(label=["Rear", "bell\x07", "rear"])
    path = write_export(format_name, Detections.from_tables(dict.fromkeys(names, segments), 0))
    labels = read_annotations([path])
    assert {video.strip() for video in labels.model_labelled} == {name.strip() for name in names}
    assert {"Rear", "rear"} < set(labels.segments["label"])
    assert not Path("export/a").exists()
    if format_name == "label-studio":
        assert len(ElementTree.parse("export.xml").findall(".//Label")) == 3
    if format_name == "elan":
        elan_text = (path / "100%20 #1.eaf").read_text()
        assert 'RELATIVE_MEDIA_URL="../videos/100%20 #1.mp4"' in elan_text
    if format_name == "csv":
        assert "\n' =1+1," in path.read_text()


def test_export_labels_writes_normalised_csv():
    text = "Note;File;Behaviour;Onset;Stop\n"
    text += "=Odd;A.mp4;groom;2;1:02,1\n;zz;rear;0,123456;900\n;A.mp4;x;3;4"
    Path("human.csv").write_text(text)
    assert export_labels("human.csv", "out.csv", videos="videos").read_text().splitlines() == [
        "video,start,end,label,note",
        "a,2,62.1,groom,'=Odd",
        "zz,0.123456,900,rear,",
        "a,3,4,x,",
    ]
    for name in ("human.csv", "labels.csv"):
        with pytest.raises(CommandError, match="overwrite"):
            export_labels("human.csv", name)


@pytest.mark.parametrize("convert", [read_labels, lambda paths: export_labels(paths, "out.csv")])
def test_converted_labels_preserve_model_origin_and_letter_case(convert):
    segments = SEGMENTS.assign(label=["Rear", "groom", "rear"])
    path = write_export("vtt", Detections.from_tables({"c": segments}, 0))
    labels = load_annotations(convert(["labels.csv", path]))
    assert labels.model_labelled == {"c"}
    assert labels.subsets == {"a.mp4": "val", "b.mp4": "train", "c": "train"}
    assert get_labels(labels, "c") == ["Rear", "groom", "rear"]


def test_data_frame_preserves_empty_videos():
    entries = [{"label": "x", "segment": [1, 2]}]
    database = {"a": {"annotations": entries}, "empty": {"annotations": []}}
    Path("ground_truth.json").write_text(json.dumps({"database": database}))
    assert load_annotations(read_labels("ground_truth.json")).subsets == {"a": "", "empty": ""}


def test_data_frame_preserves_verb_noun_pairs():
    header = "video_id,start_timestamp,stop_timestamp,verb_class,noun_class"
    Path("epic.csv").write_text(f"{header}\nP1,1,2,3,4")
    labels = load_annotations(read_labels("epic.csv"))
    assert labels.labels.encode_classes(labels.segments).tolist() == [[3, 4]]


def test_data_frame_of_detections_is_model_labelled():
    assert load_annotations(DETECTIONS.confident).model_labelled == {"a", "b", "c"}


def test_data_frame_requires_label_columns():
    with pytest.raises(CommandError, match="needs the columns"):
        load_annotations(SEGMENTS)


def test_json_export_hides_directories_in_failures():
    detections = replace(DETECTIONS, failures={"d": f"{Path.cwd()}/videos/d.mp4 is truncated"})
    assert str(Path.cwd()) not in write_export("json", detections, "out.json").read_text()


@pytest.mark.parametrize(
    "name", ["detections", "out", "format", "videos", "threshold", "annotations"]
)
def test_export_rejects_wrong_type_by_parameter_name(name):
    arguments = {"detections": DETECTIONS, "out": "export", "format": "elan", name: object()}
    with pytest.raises(CommandError, match=f"^{name} must be"):
        pipeline.export(**arguments)
