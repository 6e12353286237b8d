"""Each shipped recipe, from labels to a score, on synthetic features. Accuracy is not tested."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

import pipeline
from detect.checkpoint import load_checkpoint
from detect.formats.labels import read_annotations
from extract.backbones import get_releases
from extract.common.errors import CommandError
from pipeline import detect, evaluate, read_detections, train
from pipeline.options.recipe import read_recipe
from tests.features import RECIPE, write_features_for

RECIPE_DIRECTORY = Path(pipeline.__file__).with_name("recipes")
RECIPE_NAMES = sorted(path.stem for path in RECIPE_DIRECTORY.glob("*.toml"))


def write_reduced_recipe(recipe_name, directory, *, epochs=1):
    text = (RECIPE_DIRECTORY / f"{recipe_name}.toml").read_text()
    text = re.sub(r"width = \d+", "width = 32", text)
    text = re.sub(r"epochs = \d+", f"epochs = {epochs}", text)
    path = directory / "recipe.toml"
    path.write_text(text)
    return path


def write_recipe_features(recipe_name, directory, segments, video_ids, *, columns=("label",)):
    timeline = read_recipe(recipe_name).extract.timeline
    feature_recipe = RECIPE.model_copy(update=timeline.model_dump())
    durations = segments.groupby("video")["end"].max()[video_ids] + 3
    return write_features_for(directory, segments, durations.to_dict(), columns, feature_recipe)


def write_activitynet_labels(path, video_ids, *, held_out_ids):
    """Video i has one action, of class i % 3."""
    database = {}
    for index, video_id in enumerate(video_ids):
        action = {
            "label": "abc"[index % 3],
            "label_id": index % 3,
            "segment": [5 + index, 40 + 2 * index],
        }
        subset = "validation" if video_id in held_out_ids else "training"
        database[video_id] = {"subset": subset, "annotations": [action]}
    path.write_text(json.dumps({"version": "VERSION 1.3", "database": database}))
    return path


def write_class_scores(path, class_ids_by_video):
    results = {}
    for video_id, class_id in class_ids_by_video.items():
        results[video_id] = [0.04] * 3
        results[video_id][class_id] = 0.81
    path.write_text(json.dumps({"results": results}))
    return path


@pytest.mark.parametrize("recipe_name", RECIPE_NAMES)
def test_recipe_names_existing_weights(recipe_name):
    settings = read_recipe(recipe_name).extract
    assert settings.weights in (None, *get_releases(settings.backbone))


def test_thumos14_label_formats_have_equal_classes(real_data):
    official = read_annotations([real_data / "thumos14"])
    converted = read_annotations([real_data / "thumos14" / "actionformer_thumos14.json"])
    assert len(official.segments) == 3007 + 3358
    assert len(official.ambiguous) == 89 + 99
    assert official.labels == converted.labels


def test_thumos14_recipe_scores_test_subset(real_data, tmp_path):
    labels_directory = real_data / "thumos14"
    segments = read_annotations([labels_directory]).segments
    video_ids = ["video_validation_0000051", "video_validation_0000161", "video_test_0000004"]
    features = write_recipe_features("glformer-thumos14", tmp_path, segments, video_ids)
    recipe_path = write_reduced_recipe("glformer-thumos14", tmp_path)
    result = train(features, labels_directory, tmp_path / "model", recipe=recipe_path)
    assert result.scored_videos == ("video_test_0000004",)
    assert list(result.scores["action"]["mAP"]) == ["0.3", "0.4", "0.5", "0.6", "0.7"]
    detections = detect(features, tmp_path / "model", tmp_path / "results.txt")
    options = {"protocol": "thumos14", "subset": "test"}
    expected = evaluate(detections, labels_directory, **options)
    # The text format has no threshold and no list of videos, on which the counts depend.
    actual = evaluate(tmp_path / "results.txt", labels_directory, **options)
    assert actual["action"]["mAP"] == expected["action"]["mAP"]
    assert len(read_detections(tmp_path / "results.txt").segments) == len(detections.segments)


def test_epic100_recipe_scores_verbs_nouns_and_actions(real_data, tmp_path):
    table = pd.read_csv(real_data / "epic100" / "EPIC_100_validation.csv")
    video_ids_by_path = {
        tmp_path / "EPIC_100_train.csv": ["P01_12", "P01_13"],
        tmp_path / "EPIC_100_validation.csv": ["P02_13"],
    }
    for path, video_ids in video_ids_by_path.items():
        table[table["video_id"].isin(video_ids)].to_csv(path, index=False)
    label_paths = list(video_ids_by_path)
    labels = read_annotations(label_paths)
    features = write_recipe_features(
        "oadt-epic100", tmp_path, labels.segments, list(labels.subsets), columns=("verb", "noun")
    )
    recipe_path = write_reduced_recipe("oadt-epic100", tmp_path)
    result = train(features, label_paths, tmp_path / "model", recipe=recipe_path)
    assert result.scored_videos == ("P02_13",)
    assert list(result.scores) == ["verb", "noun", "action"]
    assert load_checkpoint(result.checkpoint).metadata.class_counts == [97, 300]


def test_activitynet_recipe_applies_external_class_scores(tmp_path):
    video_ids = [f"{index:010}A" for index in range(24)]
    held_out_ids = video_ids[18:]
    labels_path = write_activitynet_labels(
        tmp_path / "labels.json", video_ids, held_out_ids=held_out_ids
    )
    class_ids = {video_id: video_ids.index(video_id) % 3 for video_id in held_out_ids}
    scores_path = write_class_scores(tmp_path / "scores.json", class_ids)
    segments = read_annotations([labels_path]).segments
    segments = segments.assign(video="v_" + segments["video"])
    features = write_recipe_features("glformer-activitynet", tmp_path, segments, segments["video"])
    recipe_path = write_reduced_recipe("glformer-activitynet", tmp_path, epochs=30)

    result = train(
        features, labels_path, tmp_path / "model", recipe=recipe_path, class_scores=scores_path
    )
    assert len(result.scores["action"]["mAP"]) == 10
    assert result.scores["action"]["mAP"]["0.5"] > 0.5
    with pytest.raises(CommandError, match="--class-scores"):
        detect(features, tmp_path / "model")

    detections_path = tmp_path / "detections.json"
    detections = detect(features, tmp_path / "model", detections_path, class_scores=scores_path)
    max_scores = detections.segments.groupby(["video", "label"])["score"].max()
    max_scores = max_scores[f"v_{held_out_ids[0]}"].to_dict()
    # Each score is multiplied by the square root of its class score.
    assert max_scores == pytest.approx({"a": max_scores["a"], "b": max_scores["a"] * 0.2 / 0.9})
    document = json.loads(detections_path.read_text())
    assert list(document["results"]) == held_out_ids
    assert {"version", "external_data"} < document.keys()
    assert evaluate(detections_path, labels_path, recipe=recipe_path) == result.scores
