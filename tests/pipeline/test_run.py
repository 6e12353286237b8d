"""The `run` and `demo` commands, from videos to result files."""

import json
import re
import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import pipeline
from detect.inference.predictor import Predictor
from detect.training import defaults
from extract.common.errors import CommandError
from pipeline.stages import demo, run_execution
from tests.commands import run_cli
from tests.features import QUICK_RECIPE
from tests.videos import make_flat_image, write_video

COLOURS_BY_LABEL = {"<b>red</b>": (220, 30, 30), "=blue": (30, 30, 220)}
VIDEO_IDS = [f"clip {index}" for index in range(5)]
VIDEO_FPS = 10
ACTION_FRAME_COUNT = 40
EXTRACT_FLAGS = {"window": 16, "stride": 8, "crop": "center"}  # those of the `project` fixture


def write_labelled_videos(directory):
    """Write videos/ and labels.csv. Each action is an interval of one colour."""
    lines = ["video,start,end,label"]
    for index, video_id in enumerate(VIDEO_IDS):
        images = [make_flat_image(128)] * 200
        start_frames = np.roll([20, 110], index) + 9 * index
        for start, (label, colour) in zip(start_frames, COLOURS_BY_LABEL.items(), strict=True):
            end = start + ACTION_FRAME_COUNT
            images[start:end] = [make_flat_image(colour)] * ACTION_FRAME_COUNT
            lines.append(f"{video_id}.mp4,{start / VIDEO_FPS},{end / VIDEO_FPS},{label}")
        write_video(directory / "videos" / f"{video_id}.mp4", images, fps=VIDEO_FPS)
    (directory / "labels.csv").write_text("\n".join(lines))


@pytest.fixture(scope="module")
def project(tmp_path_factory, tiny_backbone):
    """A directory with labelled videos, one empty video, and the results of `run` in out/."""
    directory = tmp_path_factory.mktemp("project")
    write_labelled_videos(directory)
    (directory / "videos" / "empty.mp4").touch()
    (directory / "quick.toml").write_text(QUICK_RECIPE + "[extract]\nstride = 4\nwindow = 16")
    exit_code = run_cli(
        "run",
        videos=directory / "videos",
        annotations=directory / "labels.csv",
        out=directory / "out",
        recipe=directory / "quick.toml",
        stride=8,
        crop="center",
        **tiny_backbone,
    )
    assert exit_code == 1  # for the empty video
    return directory


@pytest.fixture
def video_path(project):
    return project / "videos" / "clip 1.mp4"


@pytest.fixture
def cached_output_directory(project, tmp_path):
    """An output directory that already holds the project's features."""
    shutil.copytree(project / "out" / "features", tmp_path / "features")
    return tmp_path


def read_results(directory):
    return json.loads((directory / "detections.json").read_text())["results"]


def read_report_card(directory, title):
    page = (directory / "report.html").read_text()
    (card,) = re.findall(rf"(?s)<h2>{title}</h2>(.*?)</section>", page)
    return card


def test_run_detects_in_all_videos_and_scores_held_out_video(project, capsys):
    assert list(read_results(project / "out")) == VIDEO_IDS
    paths = {"detections": project / "out/detections.json", "annotations": project / "labels.csv"}
    assert run_cli("evaluate", **paths, json=True) == 0
    output = capsys.readouterr()
    assert json.loads(output.out)["action"]["average"] > 0.9
    assert "Scoring 1 video" in output.err


def test_evaluate_scores_only_held_out_video_of_csv(project, capsys):
    paths = {"detections": project / "out/detections.csv", "annotations": project / "labels.csv"}
    assert run_cli("evaluate", **paths) == 0
    assert "Scoring 1 video" in capsys.readouterr().err


def test_report_escapes_labels_and_lists_failures(project):
    page = (project / "out" / "report.html").read_text()
    assert "&lt;b&gt;red&lt;/b&gt;" in page
    assert "<b>red" not in page
    assert "the file is empty (0 bytes)" in page


def test_report_shows_cross_validation_and_training_curves(
    project, cached_output_directory, tiny_backbone, tmp_path
):
    recipe_path = tmp_path / "short.toml"
    recipe_path.write_text(QUICK_RECIPE.replace("epochs = 40", "epochs = 4"))
    result = pipeline.run(
        project / "videos",
        cached_output_directory,
        annotations=project / "labels.csv",
        recipe=recipe_path,
        cross_validate=2,
        **EXTRACT_FLAGS,
        **tiny_backbone,
    )
    averages = result.cross_validation.averages
    assert sorted(", ".join(averages).split(", ")) == VIDEO_IDS
    pooled_average = result.cross_validation.pooled["action"]["average"]
    expected_rows = [
        (name, f"{100 * average:.1f}")
        for name, average in [*averages.items(), ("All folds together", pooled_average)]
    ]
    assert len({text for _, text in expected_rows}) == 3  # so that no row can pass for another
    card = read_report_card(cached_output_directory, "Cross-validation")
    assert re.findall(r"(?s)<tr><th>(clip.*?|All.*?)</th>.*?>([\d.]+)<", card) == expected_rows
    assert f"mean {100 * np.mean(list(averages.values())):.1f}, standard deviation" in card

    card = read_report_card(cached_output_directory, "Training")
    polylines = re.findall(r'<polyline points="(.*?)"', card)
    assert len(polylines) == 2  # the member count
    assert [len(points.split()) for points in polylines] == list(map(len, result.losses))


def test_run_uses_feature_recipe_of_checkpoint(project, video_path, tmp_path):
    result = pipeline.run(video_path, tmp_path, checkpoint=project / "out")
    (recipe,) = result.extraction.features.recipes
    assert (recipe.window, recipe.stride) == (16, 8)
    assert read_results(tmp_path) == {"clip 1": read_results(project / "out")["clip 1"]}


def test_run_passes_pair_score_to_checkpoint(video_path, project, tmp_path, monkeypatch):
    pair_scores = []

    def create_predictor(checkpoints, device):
        pair_scores.append(checkpoints[0].metadata.settings.inference.pair_score)
        return Predictor(checkpoints, device)

    monkeypatch.setattr(run_execution, "Predictor", create_predictor)
    paths = {"videos": video_path, "checkpoint": project / "out", "out": tmp_path}
    assert run_cli("run", **paths, pair_score="sum") == 0
    assert pair_scores == ["sum"]


def test_run_without_usable_video_keeps_previous_results(project, tmp_path):
    (tmp_path / "detections.json").write_text(" ")
    empty_path = project / "videos" / "empty.mp4"
    assert run_cli("run", videos=empty_path, checkpoint=project / "out", out=tmp_path) == 1
    assert (tmp_path / "detections.json").read_text() == " "


def test_checkpoint_accepts_moved_weights_and_rejects_changed_weights(
    project, video_path, tmp_path, tiny_backbone
):
    def run_with_weights(file_name):
        weights_path = tmp_path / file_name
        torch.save(state_dict, weights_path)
        return pipeline.run(video_path, tmp_path, checkpoint=project / "out", weights=weights_path)

    state_dict = torch.load(tiny_backbone["weights"])
    assert not run_with_weights("moved.pt").failures
    state_dict["bn1.bias"] += 1
    with pytest.raises(CommandError, match=r"weights is .*changed\.pt"):
        run_with_weights("changed.pt")


def test_run_and_detect_agree_with_two_backbones(project, video_path, tmp_path, tiny_backbone):
    torch.manual_seed(0)
    torch.save(timm.create_model("test_vit").state_dict(), tmp_path / "vit.pt")
    training_directory = tmp_path / "training"
    result = pipeline.run(
        project / "videos",
        training_directory,
        annotations=project / "labels.csv",
        recipe=project / "quick.toml",
        backbone=[tiny_backbone["backbone"], "timm:test_vit"],
        weights=[tiny_backbone["weights"], tmp_path / "vit.pt"],
    )
    assert result.scores["action"]["average"] > 0.8
    expected_results = {"clip 1": read_results(training_directory)["clip 1"]}

    run_directory = tmp_path / "run"
    pipeline.run(video_path, run_directory, checkpoint=training_directory)
    assert read_results(run_directory) == expected_results
    paths = {"features": run_directory, "checkpoint": training_directory}
    assert run_cli("detect", **paths, out=tmp_path / "detections.json") == 0
    assert read_results(tmp_path) == expected_results


def test_extract_then_detect_equals_run(project, video_path, tmp_path, tiny_backbone):
    options = EXTRACT_FLAGS | tiny_backbone
    assert run_cli("extract", videos=video_path, out=tmp_path, **options) == 0
    output_path = tmp_path / "detections.json"
    assert run_cli("detect", features=tmp_path, checkpoint=project / "out", out=output_path) == 0
    assert read_results(tmp_path) == {"clip 1": read_results(project / "out")["clip 1"]}


def test_run_without_detector_uses_backbone_classes(tmp_path, capsys):
    cells = (np.indices((8, 8)).sum(0) % 2 * 255).astype(np.uint8)
    checkerboard = Image.fromarray(cells).convert("RGB").resize((64, 48), Image.Resampling.NEAREST)
    images = [np.array(checkerboard)] * 8 + [make_flat_image((90, 150, 230))] * 8
    video_path = write_video(tmp_path / "v.mp4", images, fps=2)
    assert run_cli("run", videos=video_path, out=tmp_path, backbone="timm:resnet18.a1_in1k") == 0
    first, *_, last = sorted(read_results(tmp_path)["v"], key=lambda entry: entry["segment"])
    assert first["segment"] == [0, pytest.approx(4, abs=1.1)]
    assert last["segment"][1] == 8
    assert first["label"] != last["label"]
    stdout = capsys.readouterr().out
    assert "No trained detector" in stdout
    assert "ImageNet" in stdout
    assert "objects in view, not actions" in stdout
    assert "--annotations" in stdout


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ({"annotations": "labels.csv", "checkpoint": "out"}, "not both"),
        ({"annotations": "labels.csv", "subset": "fold0"}, "no subset fold0"),
        ({"annotations": "labels.csv", "detector": "other"}, "oadt"),
        ({"annotations": "absent.csv"}, "Cannot read"),
        ({"annotations": "out/detections.csv", "out": "out"}, "overwrite the labels"),
        ({"annotations": "labels.csv", "out": "labels.csv/x"}, "Cannot write"),
        ({"checkpoint": "out", "stride": 16}, "stride is 16, not 8"),
        ({"checkpoint": "out", "backbone": "slowfast"}, "backbone is slowfast"),
        ({"checkpoint": "labels.csv"}, "not a detector checkpoint"),
        ({"checkpoint": "videos"}, "no checkpoint"),
        ({"backbone": "slowfast,i3d"}, "need --annotations"),
        ({"backbone": "slowfast,i3d", "weights": "x", "annotations": "labels.csv"}, "2 comma"),
        ({"backbone": "slowfast,i4d", "annotations": "labels.csv"}, "no backbone"),
        ({"seed": 1}, "needs --annotations"),
        ({"pair_score": "sum"}, "--pair-score needs --annotations"),
        ({"weights": "kinetics"}, "kinetics400, epic100, imagenet"),
        ({"stride": 0}, "stride"),
        ({"stride": "wide"}, "stride"),
        ({"colour": "red"}, "colour"),
    ],
)
def test_run_rejects_invalid_flags_before_extraction(
    project, tmp_path, monkeypatch, capsys, flags, expected_message
):
    monkeypatch.chdir(project)
    assert run_cli("run", **{"videos": "videos", "out": tmp_path} | flags) == 2
    assert expected_message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_demo_learns_synthetic_actions_from_resnet_features(tmp_path, monkeypatch):
    # Extraction dominates the run time, so this keeps 4 of the 9 training videos, at half length.
    monkeypatch.setattr(demo, "_VIDEO_SUBSETS", demo._VIDEO_SUBSETS[5:])
    monkeypatch.setattr(demo, "_DURATION_SECONDS", 12)
    monkeypatch.setattr(defaults, "_CONVNET_MEMBER_COUNT", 1)
    result = pipeline.demo(tmp_path)
    (recipe,) = result.extraction.features.recipes
    assert recipe.backbone == "timm:resnet18.a1_in1k"
    assert result.scores["action"]["average"] > 0.8
    assert len(result.scored_videos) == 3
    assert set(result.scored_videos).isdisjoint(result.detections.trained_on)
    assert "synthetic" in result.explanation
    assert "synthetic" in (tmp_path / "report.html").read_text()


def test_demo_rejects_directory_with_user_files(tmp_path):
    (tmp_path / "labels.csv").write_text("user content")
    with pytest.raises(CommandError, match="other files"):
        pipeline.demo(tmp_path)
    assert (tmp_path / "labels.csv").read_text() == "user content"
