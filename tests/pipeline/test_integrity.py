"""Scores use only held-out labels, and outputs neither leak names nor overwrite a user's files."""

import json
import shutil
import stat
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pytest
import safetensors

import pipeline
from detect.checkpoint import load_checkpoint
from extract.common.errors import CommandError
from extract.features.storage import FeatureFile, read_header, write_features
from pipeline.stages.results import RunResult
from tests.features import QUICK_RECIPE
from tests.videos import make_flat_image, write_video

BACKBONE = "timm:test_resnet"
LABEL_ROWS = [
    "patient0,2.0,5.0,red,train",
    "patient1,2.5,5.5,red,train",
    "patient2,3.0,6.0,red,train",
    "patient3,3.5,6.5,red,val",
    "patient4,4.0,7.0,red,val",
]


class FinishedRun(NamedTuple):
    home_directory: Path
    result: RunResult


def write_action_video(path, index):
    """Write 10 s of video, which is red for 3 s from 2 + index / 2 s."""
    images = [make_flat_image(120 + index)] * 100
    start_frame = 20 + 5 * index
    images[start_frame : start_frame + 30] = [make_flat_image((220, 30, 30))] * 30
    return write_video(path, images, fps=10)


def write_label_rows(path, rows):
    Path(path).write_text("\n".join(["video,start,end,label,subset", *rows]))


def run_with_training(home_directory, **overrides):
    options = {
        "annotations": home_directory / "labels.csv",
        "recipe": home_directory / "quick.toml",
        "backbone": BACKBONE,
        "weights": home_directory / "weights.pt",
    }
    return pipeline.run(home_directory / "videos", home_directory / "out", **options | overrides)


def read_safetensors_header(path):
    with safetensors.safe_open(path, "np") as file:
        return json.dumps(file.metadata())


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory, tiny_backbone):
    """A run in the home directory of the user alice. The held-out video patient4 is truncated."""
    directory = tmp_path_factory.mktemp("alice")
    for index in range(len(LABEL_ROWS)):
        write_action_video(directory / "videos" / f"patient{index}.mp4", index)
    truncated_path = directory / "videos" / "patient4.mp4"
    truncated_path.write_bytes(truncated_path.read_bytes()[:1000])
    shutil.copy(tiny_backbone["weights"], directory / "weights.pt")
    write_label_rows(directory / "labels.csv", LABEL_ROWS)
    recipe = QUICK_RECIPE.replace("members = 2", "members = 1")
    recipe = recipe.replace("epochs = 40", "epochs = 20")
    (directory / "quick.toml").write_text(recipe)
    return FinishedRun(directory, run_with_training(directory))


@pytest.fixture(autouse=True)
def home_directory(finished_run, tmp_path, monkeypatch):
    """A copy of the finished run, as both HOME and the working directory."""
    directory = shutil.copytree(finished_run.home_directory, tmp_path / "alice")
    monkeypatch.setenv("HOME", str(directory))
    monkeypatch.chdir(directory)
    return directory


def test_commands_agree_on_score_with_failed_video(finished_run):
    expected_scores = finished_run.result.scores
    assert list(finished_run.result.failures) == ["patient4"]
    assert list(pipeline.read_detections("out").failures) == ["patient4"]
    assert pipeline.evaluate("out", "labels.csv") == expected_scores
    assert pipeline.evaluate("out/detections.csv", "labels.csv") == expected_scores
    pipeline.detect("out", "out", "staged.json")
    assert pipeline.evaluate("staged.json", "labels.csv") == expected_scores
    page = pipeline.report("out", "page.html", annotations="labels.csv").read_text()
    assert f"<dd>{100 * expected_scores['action']['average']:.1f}</dd>" in page
    assert "truncated" in page


@pytest.mark.parametrize("format_name", ["json", "csv"])
def test_evaluate_rejects_thresholded_export(format_name):
    file_name = f"exported.{format_name}"
    pipeline.export("out", file_name, format=format_name)
    with pytest.raises(CommandError, match="full ranking"):
        pipeline.evaluate(file_name, "labels.csv")


def test_unchanged_detections_are_rejected_as_labels():
    shutil.copy("out/detections.csv", "copy.csv")
    with pytest.raises(CommandError, match="unchanged output"):
        pipeline.evaluate("out", "copy.csv")
    with pytest.raises(CommandError, match="--accept-model-labels"):
        pipeline.train("out", "copy.csv", "model")
    options = {"recipe": "quick.toml", "accept_model_labels": True}
    assert pipeline.train("out", "copy.csv", "model", **options).scores == {}


def test_training_videos_are_identified_by_content(home_directory, caplog):
    write_action_video(home_directory / "new" / "patient0.mp4", 7)
    shutil.copy("videos/patient1.mp4", "new/renamed.mp4")
    assert pipeline.run("new", "second", checkpoint="out").detections.trained_on == ("renamed",)
    assert "Not counting as trained on patient0" in caplog.text
    for file_name in ("detections.json", "report.html"):
        text = Path("second", file_name).read_text()
        assert "patient1" not in text
        assert "patient2" not in text
        assert str(home_directory) not in text


def test_shared_files_omit_home_directory_and_training_video_names(finished_run):
    # The cache records the weights' path in the original directory.
    export_directory = finished_run.home_directory / "exported"
    pipeline.export_features("out", export_directory)
    checkpoint_header = read_safetensors_header("out/checkpoint.safetensors")
    assert "patient" not in checkpoint_header
    assert "alice" not in checkpoint_header
    for path in ("out/detections.json", "out/report.html", export_directory / "features.json"):
        assert "alice" not in Path(path).read_text()


@pytest.mark.parametrize("row", ["patient3,100,101,red,val", "patient3,8,21,red,val"])
def test_train_rejects_held_out_label_after_end_of_video(row):
    write_label_rows("invalid.csv", [*LABEL_ROWS[:4], row])
    with pytest.raises(CommandError, match=r"patient3 lasts 10\.0 s"):
        pipeline.train("out", "invalid.csv", "model", recipe="quick.toml")


def test_train_warns_about_class_that_is_only_held_out(caplog):
    write_label_rows("rare.csv", [*LABEL_ROWS[:4], "patient3,8,9,blue,val"])
    pipeline.train("out", "rare.csv", "out", recipe="quick.toml")
    assert "only in held-out videos" in caplog.text


def test_run_with_checkpoint_backs_up_scored_results_once():
    detections_path = Path("out/detections.json")
    scored_text = detections_path.read_text()
    detections_path.chmod(0o600)
    for _ in range(2):
        pipeline.run("videos/patient0.mp4", "out", checkpoint="out")
    backup_texts = [path.read_text() for path in Path("out").glob("detections-*.json")]
    assert backup_texts == [scored_text]
    assert Path("out/report-earlier-1.html").exists()
    assert stat.S_IMODE(detections_path.stat().st_mode) == 0o600


def test_rerun_backs_up_edited_result_and_deletes_unused_thumbnail(home_directory):
    Path("out/detections.csv").write_text("user corrections")
    thumbnail_path = Path("out/report-thumbnails", f"9-{'0' * 32}.jpg")
    thumbnail_path.parent.mkdir(exist_ok=True)
    thumbnail_path.touch()
    run_with_training(home_directory)
    (recipe,) = load_checkpoint(Path("out")).metadata.recipes
    assert recipe.weights == str(home_directory / "weights.pt")
    assert Path("out/detections-earlier-1.csv").read_text() == "user corrections"
    assert not thumbnail_path.exists()


@pytest.mark.parametrize(
    ("file_name", "write_results"),
    [
        ("page.html", lambda: pipeline.report("out", "page.html")),
        ("notes.txt", lambda: pipeline.detect("out", "out", "notes.txt")),
        ("other/report.html", lambda: pipeline.run("videos", "other", checkpoint="out")),
    ],
)
def test_user_file_is_not_overwritten(file_name, write_results):
    path = Path(file_name)
    path.parent.mkdir(exist_ok=True)
    path.write_text("user content")
    with pytest.raises(CommandError, match=path.name):
        write_results()
    assert path.read_text() == "user content"


def test_finetuned_weights_store_stride_and_training_videos_without_names(home_directory):
    options = {"backbone": BACKBONE, "weights": "weights.pt", "window": 8, "stride": 6, "epochs": 1}
    weights_path = pipeline.finetune("videos", "labels.csv", "finetuned", **options).weights
    assert "patient" not in read_safetensors_header(weights_path)
    assert list(weights_path.parent.iterdir()) == [weights_path]
    with pytest.raises(CommandError, match="fine-tune within each fold"):
        run_with_training(home_directory, weights=weights_path, cross_validate=2)
    assert len(list(Path("out/features").glob("timm*"))) == 1  # only the original cache

    video_paths = ["videos/patient0.mp4", Path("videos/patient3.mp4")]
    features = pipeline.extract(video_paths, "finetuned-features", weights=weights_path).features
    assert features.recipes[0].stride == 6
    pipeline.export_features(features, "arrays")
    assert "alice" not in Path("arrays/features.json").read_text()
    imported = pipeline.import_features("arrays", "imported", window=8, stride=6, fps=30).features
    assert imported.ids == ("patient0", "patient3")
    assert imported.get_metadata("patient0").is_finetuned_on
    assert not imported.get_metadata("patient3").is_finetuned_on


def test_detect_and_train_reject_features_of_replaced_video(home_directory):
    pipeline.extract("videos", "out/features", backbone=BACKBONE, weights="weights.pt")
    write_action_video(home_directory / "videos" / "patient3.mp4", 8)
    assert list(pipeline.detect("out", "out").failures) == ["patient3"]
    with pytest.raises(CommandError, match=r"patient3\.mp4 has changed"):
        pipeline.train("out", "labels.csv", "model", recipe="quick.toml", skip_missing=True)


def test_commands_accept_objects_from_read_functions(finished_run):
    expected_scores = finished_run.result.scores
    labels = pipeline.read_labels("labels.csv")
    features = pipeline.read_features("out")
    assert pipeline.evaluate(pipeline.read_detections("out"), labels) == expected_scores
    assert pipeline.detect(features.select_videos(["patient3"]), "out").videos == ("patient3",)
    result = pipeline.train(features, labels, "out", recipe="quick.toml", skip_missing=True)
    assert result.scores == expected_scores


def test_evaluate_rejects_labels_of_sibling_directory_without_cache():
    detections = pipeline.detect("out", "out")
    assert detections.path_suffixes["patient3"] == "videos/patient3.mp4"
    detections = replace(detections, path_suffixes={"patient3": "day1/patient3.mp4"})
    write_label_rows("day2.csv", ["day2/patient3.mp4,3.5,6.5,red,val"])
    with pytest.raises(CommandError, match="None of the videos"):
        pipeline.evaluate(detections, "day2.csv")


@pytest.fixture
def gap_seconds():
    """Add a gap around the action in patient3's feature file, and return its span."""
    span = (3.0, 7.0)
    (path,) = Path("out/features").glob("*/patient3.h5")
    header = read_header(path)
    feature_file = FeatureFile(
        pipeline.read_features("out").read("patient3").features,
        header.duration_seconds,
        header.timeline,
        header.recipe,
        header.provenance,
        gaps=(span,),
    )
    write_features(path, feature_file)
    return span


def test_detections_do_not_overlap_gap(gap_seconds):
    gap_start, gap_end = gap_seconds
    segments = pipeline.detect("out", "out").segments.query("video == 'patient3'")
    assert not segments.empty
    assert ((segments["end"] <= gap_start) | (segments["start"] >= gap_end)).all()


def test_export_and_import_preserve_gaps(gap_seconds):
    pipeline.export_features("out", "arrays")
    imported = pipeline.import_features("arrays", "imported", window=32, stride=16, fps=30).features
    assert imported.get_metadata("patient3").gaps == (gap_seconds,)
