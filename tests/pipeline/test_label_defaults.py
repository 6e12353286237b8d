"""What training derives from the labels: coverage, time scales, points and windows."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest

import pipeline
from detect.checkpoint import read_checkpoint_metadata
from detect.labels.records import Annotations
from detect.labels.resolution import find_shortest_class
from extract.common.errors import CommandError
from pipeline.cli.app import run_command
from tests.features import write_features_for
from tests.videos import make_moving_images, write_lossless

COLUMNS = ["video", "start", "end", "label"]
RECIPE = "[model]\nwidth = 32\nmembers = 1\nfeature_dropout = 0\n[training]\nchannel_dropout = 0\n"
VIDEO_IDS = ("v0", "v1", "v2", "test")


def create_actions(duration_seconds, lengths_by_label, *, gap_range=(3, 7), seed=0):
    """Cycle through the classes in every video."""
    rng = np.random.default_rng(seed)
    rows = []
    for video_id in VIDEO_IDS:
        end = 0
        while end < duration_seconds:
            for label, length in lengths_by_label.items():
                start = end + rng.uniform(*gap_range)
                end = start + length * rng.uniform(0.8, 1.2)
                if end < duration_seconds:
                    rows.append((video_id, round(start, 2), round(end, 2), label))
    return pd.DataFrame(rows, columns=COLUMNS)


def write_features(directory, actions, duration_seconds):
    durations = dict.fromkeys(VIDEO_IDS, duration_seconds)
    return write_features_for(directory, actions, durations, ["label"])


def train(features, labels, directory, *, epochs=30, recipe=RECIPE, **options):
    recipe_path = directory / "recipe.toml"
    recipe_path.write_text(f"{recipe}epochs = {epochs}\n[inference]\ndetections_per_minute = 20")
    labels = labels.assign(subset=np.where(labels["video"] == "test", "val", "train"))
    return pipeline.train(features, labels, directory / "model", recipe=recipe_path, **options)


def add_marks(labels, video_ids, start, end, label="[labelled]"):
    marks = pd.DataFrame([(video_id, start, end, label) for video_id in video_ids], columns=COLUMNS)
    return pd.concat([labels, marks])


@pytest.fixture(scope="module")
def actions():
    return create_actions(240, {"a": 4, "b": 5})


@pytest.fixture(scope="module")
def features(actions, tmp_path_factory):
    return write_features(tmp_path_factory.mktemp("features"), actions, 240)


def test_train_ignores_time_outside_marks(actions, features, tmp_path):
    is_labelled = (actions["end"] > 90) & (actions["start"] < 150) | (actions["video"] == "test")
    labels = add_marks(actions[is_labelled], VIDEO_IDS[:3], 90, 150)
    assert train(features, labels, tmp_path, epochs=60).scores["action"]["f1"] > 0.9


def test_train_does_not_learn_unmarked_class_as_background(actions, features, tmp_path):
    is_old_video = actions["video"].isin(["v0", "v1"])
    labels = actions[~(is_old_video & (actions["label"] == "b"))]
    labels = add_marks(labels, ["v0", "v1"], 0, 240, "[labelled: a]")
    result = train(features, labels, tmp_path)
    confident = pipeline.detect(features, result.checkpoint).confident
    actual_count = len(confident.query("video == 'v0' and label == 'b'"))
    assert actual_count == pytest.approx(
        len(actions.query("video == 'v0' and label == 'b'")), abs=1
    )


def test_train_selects_threshold_if_omitted_video_has_no_detection(actions, features, tmp_path):
    short_action = pd.DataFrame([("v1", 0, 0.2, "a")], columns=COLUMNS)
    labels = pd.concat([actions[actions["video"].isin(["v0", "test"])], short_action])
    labels = add_marks(labels, ["v1"], 0, 0.2)
    recipe = RECIPE.replace("members = 1", "members = 2")
    result = train(features, labels, tmp_path, epochs=2, recipe=recipe)
    assert read_checkpoint_metadata(result.checkpoint).threshold > 0


def test_train_infers_labelled_end_but_scores_whole_video(actions, features, tmp_path, caplog):
    labels = actions[actions["end"] < 60]
    result = train(features, labels, tmp_path, epochs=60)
    assert "only the labelled end of 3 videos" in caplog.text
    score = result.scores["action"]
    assert score["recall"] > 0.8
    assert score["precision"] < 0.35
    assert any("may cover only one end" in note for note in score["notes"])
    caplog.clear()
    train(features, labels, tmp_path, epochs=1, labels_complete=True)
    assert "one end" not in caplog.text


def test_train_keeps_long_interval_without_actions_as_background(actions, tmp_path, caplog):
    labels = actions[actions["end"] < 60]
    train(write_features(tmp_path, labels, 240), labels, tmp_path, epochs=1)
    assert "counts as background" in caplog.text


def test_train_detects_seconds_and_hours_in_one_file(tmp_path):
    short_actions = create_actions(9000, {"short": 5}, gap_range=(20, 60))
    long_actions = create_actions(9000, {"long": 2700}, gap_range=(600, 1500))
    labels = pd.concat([short_actions, long_actions])
    result = train(write_features(tmp_path, labels, 9000), labels, tmp_path, epochs=2)
    assert read_checkpoint_metadata(result.checkpoint).settings.model.time_scales == (1, 8, 64)
    confident = pipeline.detect(tmp_path, result.checkpoint).confident
    actual = confident.query("video == 'test' and label == 'long'")[["start", "end"]]
    expected = long_actions.query("video == 'test'")[["start", "end"]]
    assert actual.to_numpy() == pytest.approx(expected.to_numpy(), abs=400)
    assert result.scores["action"]["f1"] > 0.9


def test_train_learns_points_beside_intervals(tmp_path):
    actions = create_actions(240, {"walk": 4, "peck": 1})
    features = write_features(tmp_path, actions, 240)
    midpoints = (actions["start"] + actions["end"]) / 2
    labels = actions.copy()
    for column in ("start", "end"):
        labels[column] = labels[column].mask(labels["label"] == "peck", midpoints)
    result = train(features, labels, tmp_path)
    assert result.scores["action"]["f1"] > 0.9
    segments = pipeline.detect(features, result.checkpoint).segments
    assert ((segments["start"] == segments["end"]) == (segments["label"] == "peck")).all()


@pytest.mark.parametrize("is_one_class", [False, True])
def test_class_scores_give_points_to_point_classes_only(actions, features, tmp_path, is_one_class):
    labels = actions.assign(end=actions["end"].mask(actions["label"] == "a", actions["start"]))
    scores = [{"label": "a", "score": 0.4}, {"label": "b", "score": 0.6}]
    scores_path = tmp_path / "scores.json"
    scores_path.write_text(json.dumps({"results": dict.fromkeys(VIDEO_IDS, scores)}))
    training_scores_path = scores_path if is_one_class else None
    result = train(features, labels, tmp_path, epochs=1, class_scores=training_scores_path)
    segments = pipeline.detect(features, result.checkpoint, class_scores=scores_path).segments
    assert set(segments["label"]) == {"a", "b"}
    assert ((segments["start"] == segments["end"]) == (segments["label"] == "a")).all()


def test_shortest_class_ignores_cut_actions_and_rare_classes():
    rows = [("v", start, start + 4, "walk") for start in (0, 10, 20)]
    rows += [("v", start - 0.2, start, "walk") for start in (50, 70, 90, 110)]
    marks = [("v", 0, 30, ""), *(("v", end - 5, end, "") for end in (50, 70, 90, 110))]
    annotations = Annotations(
        pd.DataFrame([*rows, ("v", 5, 5.1, "typo")], columns=COLUMNS),
        {"v": ""},
        marks=pd.DataFrame(marks, columns=COLUMNS),
    )
    shortest = find_shortest_class(annotations)
    assert (shortest.label, shortest.seconds, shortest.select_stride(30)) == ("walk", 4, 16)


@pytest.fixture
def short_actions(tmp_path):
    (tmp_path / "videos").mkdir()
    for index, video_id in enumerate(("a", "b")):
        write_lossless(tmp_path / "videos" / f"{video_id}.mkv", make_moving_images(40 + index))
    (tmp_path / "recipe.toml").write_text(f"{RECIPE}epochs = 1")
    rows = [("a", 0.5, 0.75, "blink", "train"), ("b", 0.1, 1.2, "blink", "val")]
    return pd.DataFrame(rows, columns=[*COLUMNS, "subset"])


def test_run_selects_windows_from_training_labels(short_actions, tiny_backbone, tmp_path, caplog):
    options = {"annotations": short_actions, "recipe": tmp_path / "recipe.toml", **tiny_backbone}
    result = pipeline.run(tmp_path / "videos", tmp_path / "out", **options)
    assert result.extraction.caches[0].recipe.stride == 2
    assert "up to 4 times as long" in caplog.text
    result = pipeline.run(tmp_path / "videos", tmp_path / "out", stride=16, **options)
    assert result.extraction.caches[0].recipe.stride == 16
    assert "Consider --stride 2" in caplog.text


def test_train_rejects_coarse_cache_with_working_command(short_actions, tiny_backbone, tmp_path):
    for path in sorted((tmp_path / "videos").iterdir()):
        pipeline.extract(path, tmp_path / "cache", **tiny_backbone)
    arguments = (short_actions, tmp_path / "model")
    recipe_path = tmp_path / "recipe.toml"
    with pytest.raises(CommandError, match="--allow-coarse-features") as error:
        pipeline.train(tmp_path / "cache", *arguments, recipe=recipe_path)
    commands = str(error.value).splitlines()[1:-1]
    assert [run_command(shlex.split(command)[1:]) for command in commands] == [0, 0]
    assert pipeline.train(tmp_path / "cache-stride-2", *arguments, recipe=recipe_path).scores
    result = pipeline.train(
        tmp_path / "cache", *arguments, recipe=recipe_path, allow_coarse_features=True
    )
    assert result.scores
