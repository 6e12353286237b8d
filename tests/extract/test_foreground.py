from dataclasses import replace

import numpy as np
import pytest
import torch

from extract.backbones import load_backbone
from extract.common.errors import CommandError
from extract.encoder import Encoder
from extract.jobs import executor
from extract.settings import ExtractSettings
from pipeline import extract, finetune, run
from tests.videos import make_moving_images, make_scene_image, write_lossless

CPU = torch.device("cpu")


@pytest.fixture
def options(tiny_backbone):
    return {"precision": "fp32", **tiny_backbone}


@pytest.fixture
def video_path(tmp_path):
    return write_lossless(tmp_path / "v.mkv", make_moving_images(2))


@pytest.mark.parametrize(
    ("changes", "pooling", "expected"),
    [
        ({}, None, "foreground"),
        ({}, "mean", "mean"),
        ({"map_function": None}, None, "mean"),
        ({"is_finetuned": True}, None, "mean"),
        ({"is_finetuned": True}, "foreground", "foreground"),
    ],
)
def test_apply_settings_resolves_pooling(tiny_backbone, changes, pooling, expected):
    backbone = replace(load_backbone(*tiny_backbone.values()), **changes)
    backbone = backbone.apply_settings(ExtractSettings(pooling=pooling))
    assert backbone.preprocessing.pooling == expected


def test_apply_settings_rejects_foreground_without_maps(tiny_backbone):
    backbone = replace(load_backbone(*tiny_backbone.values()), map_function=None)
    with pytest.raises(CommandError, match="does not support --pooling foreground"):
        backbone.apply_settings(ExtractSettings(pooling="foreground"))


def test_from_recipe_restores_pooling(options):
    mean_recipe, foreground_recipe = (
        Encoder(ExtractSettings(pooling=pooling, **options), CPU).recipe
        for pooling in ("mean", None)
    )
    assert ExtractSettings.from_recipe(mean_recipe).pooling == "mean"
    assert ExtractSettings.from_recipe(foreground_recipe).pooling == "foreground"
    assert foreground_recipe.list_differences(mean_recipe) == ["pooling is foreground, not mean"]


def test_foreground_rows_respond_to_small_actor(options):
    scene = make_scene_image(0, 160, 160)
    scene_with_actor = scene.copy()
    scene_with_actor[20:36, 20:36] = (255, 0, 0)
    changes = {}
    for pooling in ("mean", "foreground"):
        encoder = Encoder(ExtractSettings(pooling=pooling, window=1, stride=1, **options), CPU)
        empty_row, actor_row = encoder.encode_frames([scene, scene_with_actor], 30)
        changes[pooling] = np.linalg.norm(actor_row - empty_row) / np.linalg.norm(empty_row)
    assert changes["foreground"] > 5 * changes["mean"]


def test_rows_depend_on_neither_chunks_nor_other_videos(options, tmp_path, monkeypatch):
    images = {f"v{seed}": make_moving_images(90, seed) for seed in range(2)}
    paths = [write_lossless(tmp_path / f"{name}.mkv", images[name]) for name in images]
    monkeypatch.setattr(executor, "_count_decoders", lambda _: 2)
    monkeypatch.setattr(executor, "compute_chunk_seconds", lambda *_: 1)
    features = extract(paths, tmp_path / "features", device="cpu", **options).features
    encoder = Encoder(ExtractSettings(**options), CPU)
    for name, frames in images.items():
        expected_rows = list(encoder.encode_frames(iter(frames), 30))
        assert np.array_equal(features.read(name).features, expected_rows)


def test_extract_names_flags_that_reuse_existing_cache(options, video_path, tmp_path, caplog):
    extract(video_path, tmp_path / "features", crop="center", pooling="mean", **options)
    extract(video_path, tmp_path / "features", **options)
    assert "To reuse that one instead, set --crop center --pooling mean." in caplog.text


def test_own_classifier_rejects_foreground(options, video_path, tmp_path):
    with pytest.raises(CommandError, match="needs --pooling mean"):
        run(video_path, tmp_path / "out", pooling="foreground", **options)
    with pytest.raises(CommandError, match="needs --pooling mean"):
        finetune(video_path, "labels.csv", tmp_path / "out", pooling="foreground", **options)
