import json
import shutil
import signal
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch

from detect.checkpoint import load_checkpoint
from detect.formats.labels import read_annotations
from detect.inference import candidates
from detect.models import NECKS
from detect.settings import DetectorSettings
from detect.training import calibration, members
from detect.training import train as train_module
from extract.common.errors import CommandError
from extract.features.cache import FeatureSet, open_features
from extract.features.training_videos import TrainingVideo
from pipeline import detect, evaluate, train
from tests.features import QUICK_RECIPE, RECIPE, write_labels, write_toy_set, write_video_features

FOUR_EPOCH_RECIPE = QUICK_RECIPE.replace("epochs = 40", "epochs = 4")
ZERO_FEATURES = np.zeros((4, 16))
KILLED_TRAINING_SCRIPT = """
import os, signal, sys
import pipeline
from detect.training import loop

train_step = loop.Trainer._train_step

trainers = set()

def train_step_until_killed(trainer):
    trainers.add(trainer)
    if len(trainers) == 2 and trainer._step == 5:
        os.kill(os.getpid(), signal.SIGKILL)
    return train_step(trainer)

loop.SAVE_INTERVAL_SECONDS = 0
loop.Trainer._train_step = train_step_until_killed
features, labels, output_directory, recipe = sys.argv[1:]
pipeline.train(features, labels, output_directory, recipe=recipe)
"""


@dataclass(frozen=True)
class ToySet:
    features: Path
    labels: Path
    quick_recipe: Path
    four_epoch_recipe: Path

    def train_four_epochs(self, output_directory, *, features=None, labels=None, **options):
        return train(
            features or self.features,
            labels or self.labels,
            output_directory,
            recipe=self.four_epoch_recipe,
            **options,
        )

    def train_checkpoint_bytes(self, output_directory, **options):
        return self.train_four_epochs(output_directory, **options).checkpoint.read_bytes()


@pytest.fixture(scope="module")
def toy_set(tmp_path_factory):
    directory = tmp_path_factory.mktemp("toy")
    toy_set = ToySet(
        features=directory / "features",
        labels=directory / "labels.csv",
        quick_recipe=directory / "quick.toml",
        four_epoch_recipe=directory / "four_epochs.toml",
    )
    write_labels(toy_set.labels, write_toy_set(toy_set.features))
    toy_set.quick_recipe.write_text(QUICK_RECIPE)
    toy_set.four_epoch_recipe.write_text(FOUR_EPOCH_RECIPE)
    return toy_set


@pytest.fixture(scope="module")
def training_result(toy_set, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("model")
    return train(toy_set.features, toy_set.labels, output_directory, recipe=toy_set.quick_recipe)


def test_train_and_evaluate_report_equal_scores(toy_set, training_result, tmp_path):
    assert training_result.scored_videos == ("v6", "v7")
    assert training_result.scores["action"]["average"] > 0.9
    detections_path = tmp_path / "detections.json"
    detections = detect(toy_set.features, training_result.checkpoint.parent, detections_path)
    assert evaluate(detections_path, toy_set.labels) == training_result.scores
    assert evaluate(detections, toy_set.labels, tiou=0.8)["action"]["average"] > 0.5
    action_count = len(toy_set.labels.read_text().splitlines()) - 1
    assert 0.8 * action_count < len(detections.confident) < 1.4 * action_count
    assert len(detections.segments) > 1.4 * action_count


def test_train_learns_verbs_and_nouns(toy_set, tmp_path):
    training_path = tmp_path / "EPIC_100_train.csv"
    validation_path = tmp_path / "EPIC_100_validation.csv"
    header = "video_id,start_timestamp,stop_timestamp,verb_class,noun_class"
    lines_by_path = {training_path: [header], validation_path: [header]}
    for action in write_toy_set(tmp_path / "features", spaces=(3, 2)):
        path = training_path if action[0] < "v6" else validation_path
        lines_by_path[path].append(",".join(map(str, action)))
    for path, lines in lines_by_path.items():
        path.write_text("\n".join(lines))
    label_paths = list(lines_by_path)
    result = train(tmp_path / "features", label_paths, tmp_path, recipe=toy_set.quick_recipe)
    assert list(result.scores) == ["verb", "noun", "action"]
    assert min(score["average"] for score in result.scores.values()) > 0.7
    detect(tmp_path / "features", tmp_path, tmp_path / "detections.json")
    assert evaluate(tmp_path / "detections.json", label_paths) == result.scores


def test_train_is_determined_by_seed_and_backs_up_previous_checkpoint(toy_set, tmp_path):
    expected = toy_set.train_checkpoint_bytes(tmp_path / "a")
    assert toy_set.train_checkpoint_bytes(tmp_path / "b") == expected
    toy_set.train_four_epochs(tmp_path / "a", seed=1)
    reseeded_weights = load_checkpoint(tmp_path / "a").members[0].classes.weight
    original_weights = load_checkpoint(tmp_path / "b").members[0].classes.weight
    assert not torch.equal(reseeded_weights, original_weights)
    assert (tmp_path / "a" / "checkpoint-earlier-1.safetensors").read_bytes() == expected


def test_train_reuses_weights_for_new_inference_settings(toy_set, tmp_path, caplog):
    toy_set.train_four_epochs(tmp_path)
    loss_curves = load_checkpoint(tmp_path).metadata.losses
    recipe_path = tmp_path / "recipe.toml"
    recipe_path.write_text(FOUR_EPOCH_RECIPE + "[inference]\ndetections_per_minute = 2")
    train(toy_set.features, toy_set.labels, tmp_path, recipe=recipe_path)
    assert "Reusing" in caplog.text
    assert load_checkpoint(tmp_path).metadata.losses == loss_curves
    assert len(detect(toy_set.features, tmp_path).segments) == 2 * 8


def test_checkpoint_is_independent_of_held_out_features(toy_set, tmp_path):
    write_toy_set(tmp_path / "features")
    write_video_features(tmp_path / "features", "v7", np.full((74, 16), 9.0), 40)
    actual = toy_set.train_checkpoint_bytes(tmp_path / "a", features=tmp_path / "features")
    assert actual == toy_set.train_checkpoint_bytes(tmp_path / "b")


def test_train_resumes_exactly_after_sigkill(toy_set, tmp_path, caplog):
    output_directory = tmp_path / "resumed"
    arguments = [toy_set.features, toy_set.labels, output_directory, toy_set.four_epoch_recipe]
    process = subprocess.run([sys.executable, "-c", KILLED_TRAINING_SCRIPT, *arguments])
    assert process.returncode == -signal.SIGKILL
    actual = toy_set.train_checkpoint_bytes(output_directory)
    assert "Resuming training at step 5" in caplog.text
    assert actual == toy_set.train_checkpoint_bytes(tmp_path / "uninterrupted")
    assert [path.name for path in output_directory.iterdir()] == ["checkpoint.safetensors"]
    toy_set.train_four_epochs(output_directory)
    assert "Reusing" in caplog.text


@pytest.mark.parametrize("resize_rows", [None, 32])
def test_train_detector_verifies_each_feature_file_once(toy_set, tmp_path, resize_rows):
    annotations = read_annotations([toy_set.labels])
    settings = DetectorSettings.parse(
        {"model": {"members": 1, "resize_rows": resize_rows}, "training": {"epochs": 1}}
    )
    source = open_features([toy_set.features])
    with patch.object(
        FeatureSet, "get_metadata", autospec=True, side_effect=FeatureSet.get_metadata
    ) as get_metadata:
        train_module.train_detector(source, annotations, settings, tmp_path, torch.device("cpu"))
    call_counts = Counter(call.args[1] for call in get_metadata.call_args_list)
    assert call_counts == dict.fromkeys(annotations.subsets, 1)


def test_train_accepts_single_row_and_background_videos(toy_set, tmp_path):
    database = {}
    for video_id, row_count, spans in (
        ("one_row", 1, [[0, 0.2]]),
        ("two_rows", 2, [[0.1, 9]]),
        ("without_actions", 30, []),
    ):
        features = np.random.default_rng(row_count).normal(size=(row_count, 4))
        write_video_features(tmp_path, video_id, features, seconds=row_count * 0.53)
        database[video_id] = {"annotations": [{"label": "x", "segment": span} for span in spans]}
    labels_path = tmp_path / "labels.json"
    labels_path.write_text(json.dumps({"database": database}))
    toy_set.train_four_epochs(
        tmp_path / "model", features=tmp_path, labels=labels_path, subset="all"
    )
    segments = detect(tmp_path, tmp_path / "model").segments.query("video == 'one_row'")
    assert len(segments)
    assert segments.eval("0 <= start < end <= 0.53").all()


def test_train_learns_overlapping_labels_and_scores_untrained_class_zero(toy_set, tmp_path):
    actions = []
    for video_id, start, end, first_class, second_class in write_toy_set(tmp_path, spaces=(3, 2)):
        actions.append((video_id, start, end, first_class))
        actions.append((video_id, start, end, f"b{second_class}"))
    actions += [("v0", 0, 30, "long"), ("v7", 1, 2, "untrained")]
    labels_path = write_labels(tmp_path / "labels.csv", actions)
    train(tmp_path, labels_path, tmp_path / "model", recipe=toy_set.quick_recipe)
    detections = detect(tmp_path, tmp_path / "model")
    ap_by_class = evaluate(detections, labels_path, tiou=0.5, per_class=True)["action"]["AP"]
    assert ap_by_class.pop("classuntrained") == {"0.5": 0}
    assert len(ap_by_class) == 5
    assert min(ap_by_tiou["0.5"] for ap_by_tiou in ap_by_class.values()) > 0.6


def test_train_rejects_times_in_frames(toy_set, tmp_path):
    actions = [
        (video_id, 30 * start, 30 * end, class_id)
        for video_id, start, end, class_id in write_toy_set(tmp_path)
    ]
    labels_path = write_labels(tmp_path / "frames.csv", actions)
    with pytest.raises(CommandError, match=r"frames\.csv, line \d+: .* look like frames"):
        toy_set.train_four_epochs(tmp_path, labels=labels_path)


def test_train_rejects_unknown_recipe_key(toy_set, tmp_path):
    (tmp_path / "recipe.toml").write_text("[training]\nepoch = 3\nepochs = 1")
    with pytest.raises(CommandError, match=r"training\.epoch: no such setting"):
        train(toy_set.features, toy_set.labels, tmp_path, recipe=tmp_path / "recipe.toml")


def test_thresholds_are_calibrated_on_videos_that_members_exclude(toy_set, tmp_path):
    with (
        patch.object(members, "Trainer", wraps=members.Trainer) as trainer_class,
        patch.object(calibration, "_detect_actions", wraps=calibration._detect_actions) as detect,
    ):
        toy_set.train_four_epochs(tmp_path)
    calibration_ids = [list(call.args[2].subsets) for call in detect.call_args_list]
    excluded_ids = [list(call.kwargs["excluded_ids"]) for call in trainer_class.call_args_list]
    assert excluded_ids == calibration_ids
    assert [len(video_ids) for video_ids in calibration_ids] == [1, 1]
    assert {"v6", "v7"}.isdisjoint(chain.from_iterable(calibration_ids))


def test_cross_validation_holds_out_each_person_in_one_fold(toy_set, tmp_path):
    segments = read_annotations([toy_set.labels]).segments
    people = [f"p{int(video_id.removeprefix('v')) // 3}" for video_id in segments["video"]]
    labels_path = tmp_path / "people.csv"
    segments.assign(Person=people).to_csv(labels_path, index=False)
    result = toy_set.train_four_epochs(tmp_path, labels=labels_path, cross_validate="person")
    assert list(result.cross_validation.averages) == ["p0", "p1", "p2"]
    assert "standard deviation" in result.cross_validation.spread
    assert load_checkpoint(tmp_path / "folds" / "2").metadata.trained_on == tuple(
        TrainingVideo.from_name(f"v{index}", "fingerprint") for index in (0, 1, 2, 6, 7)
    )
    pooled_scores = evaluate(tmp_path / "cross-validation.json", labels_path)
    assert pooled_scores == result.cross_validation.pooled
    with pytest.raises(CommandError, match="one of: person, video"):
        toy_set.train_four_epochs(tmp_path, labels=labels_path, cross_validate="site")


def test_cross_validation_does_not_default_to_test_subset(toy_set, tmp_path):
    text = toy_set.labels.read_text().replace(",train", ",dev").replace(",val", ",test")
    labels_path = tmp_path / "labels.csv"
    labels_path.write_text(text)
    with pytest.raises(CommandError, match="--subset"):
        toy_set.train_four_epochs(tmp_path, labels=labels_path, cross_validate=2)


def test_load_checkpoint_rejects_truncated_file(training_result, tmp_path):
    path = tmp_path / "checkpoint.safetensors"
    path.write_bytes(training_result.checkpoint.read_bytes()[:-5])
    with pytest.raises(CommandError, match="is damaged"):
        load_checkpoint(path)


def test_detect_rejects_features_of_other_recipe(training_result, tmp_path):
    other_recipe = RECIPE.model_copy(update={"fps": 25.0})
    write_video_features(tmp_path, "v", ZERO_FEATURES, recipe=other_recipe)
    with pytest.raises(CommandError, match=r"fps is 25\.0, not 30\.0"):
        detect(tmp_path, training_result.checkpoint)


def test_detect_continues_after_damaged_feature_file(training_result, tmp_path):
    write_video_features(tmp_path, "a", ZERO_FEATURES).write_bytes(b"?")
    write_video_features(tmp_path, "b", ZERO_FEATURES)
    detections = detect(tmp_path, training_result.checkpoint)
    assert list(detections.failures) == ["a"]
    assert detections.videos == ("b",)


def test_detections_are_independent_of_other_videos(toy_set, training_result, tmp_path):
    video = open_features([toy_set.features]).read("v3")
    write_video_features(tmp_path, "v3", video.features, video.duration_seconds)
    actual = detect(tmp_path, training_result.checkpoint).segments
    expected = detect(toy_set.features, training_result.checkpoint).segments.query("video == 'v3'")
    assert actual.equals(expected.reset_index(drop=True))


@pytest.mark.parametrize("neck_name", NECKS)
def test_chunk_boundaries_neither_drop_nor_duplicate_actions(
    toy_set, tmp_path, monkeypatch, neck_name
):
    recipe_path = tmp_path / "recipe.toml"
    recipe_path.write_text(QUICK_RECIPE.replace("members = 2", "members = 1"))
    train(toy_set.features, toy_set.labels, tmp_path, recipe=recipe_path, detector=neck_name)
    actions = write_toy_set(tmp_path, seconds=(900,))
    labels_path = write_labels(tmp_path / "long.csv", actions, held_out=["v0"])
    unchunked = detect(tmp_path, tmp_path)
    monkeypatch.setattr(candidates, "CHUNK_ROWS", 1)
    chunked = detect(tmp_path, tmp_path)
    expected_map = evaluate(unchunked, labels_path, tiou=0.5, subset="all")["action"]["average"]
    actual_map = evaluate(chunked, labels_path, tiou=0.5, subset="all")["action"]["average"]
    assert actual_map == pytest.approx(expected_map, abs=0.01)
    assert actual_map > 0.9
    assert len(chunked.confident) == pytest.approx(len(unchunked.confident), rel=0.02)


def test_detect_identifies_training_video_with_added_directory(training_result, tmp_path):
    for video_id in ("day1/v0", "day1/v7"):
        write_video_features(tmp_path, video_id, ZERO_FEATURES)
    trained_ids = detect(tmp_path, training_result.checkpoint).trained_on
    assert "day1/v0" in trained_ids
    assert "day1/v7" not in trained_ids


def test_detect_does_not_overwrite_labels(toy_set, training_result):
    with pytest.raises(CommandError, match="not written by actionspan"):
        detect(toy_set.features, training_result.checkpoint, toy_set.labels)


def test_train_verifies_features_again_after_training(toy_set, tmp_path, monkeypatch):
    features = shutil.copytree(toy_set.features, tmp_path / "features")
    save_checkpoint = train_module.save_checkpoint

    def save_then_delete_features(*arguments):
        save_checkpoint(*arguments)
        (features / RECIPE.directory_name / "v7.h5").unlink()

    monkeypatch.setattr(train_module, "save_checkpoint", save_then_delete_features)
    result = toy_set.train_four_epochs(tmp_path / "out", features=features)
    assert list(result.failures) == ["v7"]
    assert result.scored_videos == ("v6",)
