"""Which feature files are stale, and so extracted again."""

import json
import os
import shutil

import h5py
import numpy as np
import pytest
import torch
import transformers

import pipeline
from extract.encoder import load_encoders
from extract.features.cache import open_features
from extract.features.journal import STATE_DIRECTORY_NAME, Journal
from extract.jobs import executor
from extract.jobs.extractor import Extractor
from extract.jobs.source_videos import find_source_videos
from extract.settings import ExtractSettings
from extract.video.discovery import find_videos
from tests.videos import (
    make_flat_image,
    make_moving_images,
    write_grey16,
    write_images,
    write_mjpeg,
    write_streams,
    write_video,
)

# Feature files of reader version 1 lack these HDF5 attributes.
VERSION_2_ATTRIBUTES = (
    "gaps",
    "relative_source",
    "source_mtime_ns",
    "content_digest",
    "source_fps",
    "reader_version",
)
FUTURE_TIMESTAMP = 2**32


@pytest.fixture
def options(tmp_path, tiny_backbone):
    paths = {"videos": tmp_path / "project" / "videos", "out": tmp_path / "project" / "out"}
    return paths | tiny_backbone | {"precision": "fp32"}


def write_large_video(path):
    """Write an uncompressed video, which has bytes outside the fingerprinted blocks."""
    return write_video(path, [make_flat_image(90, 240, 320)] * 20, codec="rawvideo")


def edit_outside_fingerprint(path):
    with path.open("r+b") as file:
        file.seek(30_000)
        file.write(bytes(1000))


def write_misread_videos(directory):
    """Write one video of each kind that reader version 1 decoded incorrectly."""
    write_mjpeg(directory / "no_fps.mjpeg", make_moving_images(20))
    write_grey16(directory / "grey.mkv", [np.full((16, 16), level) for level in (100, 230)])
    main_stream = ("libx264", "yuv420p", 10, make_moving_images(20))
    still_stream = ("libx264", "yuv420p", 1, [make_flat_image(9, 192, 256)])
    write_streams(directory / "stills.mp4", main_stream, still_stream)


def delete_state_directory(cache_root):
    shutil.rmtree(cache_root / STATE_DIRECTORY_NAME)


def convert_to_legacy_cache(cache):
    delete_state_directory(cache.folder.parent)
    for path in cache.folder.glob("*.h5"):
        with h5py.File(path, "r+") as file:
            for name in VERSION_2_ATTRIBUTES:
                del file.attrs[name]


def test_source_fps_affects_only_videos_without_frame_rate(options):
    write_video(options["videos"] / "has_fps.mp4", make_moving_images(30))
    write_mjpeg(options["videos"] / "no_fps.mjpeg", make_moving_images(20))
    image_directory = write_images(options["videos"] / "images", make_moving_images(10))
    first_result = pipeline.extract(**options)
    assert "--source-fps" in first_result.failures["no_fps"]
    for source_fps in (10, 5):
        result = pipeline.extract(**options, source_fps=source_fps)
        assert result.caches == first_result.caches
        assert result.reused == 1
        expected_durations = {"has_fps": 1, "no_fps": 20 / source_fps, "images": 10 / source_fps}
        assert result.durations == expected_durations
    assert pipeline.extract(**options).reused == 2

    delete_state_directory(options["out"])
    assert find_source_videos(options["out"])["no_fps"].source_fps == 5
    shutil.copy(image_directory / "img_1.png", image_directory / "img_2.png")
    for videos in (None, options["videos"]):
        (status,) = pipeline.status(options["out"], videos=videos)
        assert status.done == ["has_fps", "no_fps"]
        assert list(status.stale) == ["images"]


def test_edited_video_is_stale_and_touched_video_is_fresh(options):
    edited_path = write_large_video(options["videos"] / "edited.avi")
    touched_path = write_large_video(options["videos"] / "touched.avi")
    (cache,) = pipeline.extract(**options).caches
    old_provenance = cache.read_header("edited").provenance
    edit_outside_fingerprint(edited_path)
    os.utime(touched_path)
    assert pipeline.status(options["out"])[0].stale == {"edited": "the video has changed"}
    assert pipeline.extract(**options).reused == 1
    new_provenance = cache.read_header("edited").provenance
    assert new_provenance.fingerprint == old_provenance.fingerprint
    assert new_provenance.content_digest != old_provenance.content_digest


def test_extract_replaces_misread_legacy_files_and_adds_gaps_to_others(options, caplog):
    video_directory = options["videos"]
    unchanged_path = write_large_video(video_directory / "unchanged.avi")
    edited_path = write_large_video(video_directory / "edited.avi")
    times_with_gap = np.r_[0:2:0.1, 30:32:0.1]
    write_video(video_directory / "gap.mp4", make_moving_images(40), fps=10, times=times_with_gap)
    write_misread_videos(video_directory)
    (cache,) = pipeline.extract(**options, source_fps=25).caches
    assert "gap.mp4 has 1 gap with no frames" in caplog.text
    expected_gaps = open_features([cache.folder]).get_metadata("gap").gaps
    assert expected_gaps == (pytest.approx((2, 30)),)

    convert_to_legacy_cache(cache)
    expected_bytes = cache.path("unchanged").read_bytes()
    edit_outside_fingerprint(edited_path)
    os.utime(edited_path, (FUTURE_TIMESTAMP, FUTURE_TIMESTAMP))
    (status,) = pipeline.status(options["out"])
    assert status.stale.keys() == {"no_fps", "edited", "grey", "stills"}
    result = pipeline.extract(**options)
    assert result.reused == 2
    assert list(result.failures) == ["no_fps"]
    assert not cache.path("no_fps").exists()
    assert cache.path("unchanged").read_bytes() == expected_bytes
    assert result.features.get_metadata("gap").gaps == expected_gaps
    os.utime(unchanged_path)
    assert pipeline.extract(**options).reused == 5

    # A legacy file has no relative_source, so its video is found by the suffix of its path.
    project = video_directory.parent
    moved_project = project.rename(project.with_name("moved"))
    delete_state_directory(moved_project / "out")
    source_video = find_source_videos(moved_project / "out")["unchanged"]
    assert source_video.path == moved_project / "videos" / "unchanged.avi"


def test_video_over_row_limit_fails_before_decoding(options, monkeypatch):
    monkeypatch.delattr(executor, "execute_jobs")
    write_video(options["videos"] / "v.mp4", make_moving_images(3), times=[0, 3600, 7200])
    result = pipeline.extract(**options, stride=1, fps=1000)
    assert "the limit is 3,000,000" in result.failures["v"]


@pytest.fixture
def model_directory(tmp_path):
    """A small Hugging Face ViT with seeded weights."""
    torch.manual_seed(0)
    config = transformers.ViTConfig(
        hidden_size=16,
        intermediate_size=16,
        image_size=32,
        patch_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.5,
    )
    directory = tmp_path / "vit"
    transformers.ViTModel(config, add_pooling_layer=False).save_pretrained(directory)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(directory)
    return directory


def update_config(model_directory, **values):
    path = model_directory / "config.json"
    config = json.loads(path.read_text())
    path.write_text(json.dumps(config | values))


def build_encoder(model_directory, stored_recipes=()):
    settings = ExtractSettings(backbone=f"hf:{model_directory}")
    (encoder,) = load_encoders([settings], torch.device("cpu"), stored_recipes)
    return encoder


def convert_to_legacy_recipe(recipe):
    preprocessing = dict(recipe.preprocessing)
    del preprocessing["architecture"]
    return recipe.model_copy(update={"preprocessing": preprocessing})


def test_hf_recipe_ignores_directory_and_config_metadata(model_directory):
    original = build_encoder(model_directory)
    moved_directory = model_directory.rename(model_directory.with_name("moved"))
    update_config(moved_directory, transformers_version="9.0", _name_or_path="elsewhere")
    moved = build_encoder(moved_directory)
    assert moved.recipe.digest == original.recipe.digest
    assert moved.network.key == original.network.key


def test_hf_recipe_and_network_key_depend_on_architecture(model_directory):
    original = build_encoder(model_directory)
    update_config(model_directory, num_attention_heads=4)
    changed = build_encoder(model_directory, [original.recipe])
    assert changed.network.key != original.network.key
    assert changed.recipe.list_differences(original.recipe)[0].startswith("architecture")


def test_legacy_hf_recipe_matches_any_architecture(model_directory):
    recipe = build_encoder(model_directory).recipe
    legacy_recipe = convert_to_legacy_recipe(recipe)
    update_config(model_directory, num_attention_heads=4)
    assert build_encoder(model_directory, [legacy_recipe]).recipe.digest == legacy_recipe.digest
    assert not recipe.list_differences(legacy_recipe)


def test_legacy_hf_cache_is_used_until_config_changes(model_directory, tmp_path):
    videos = find_videos(write_video(tmp_path / "v.mp4", make_moving_images(3)))
    legacy_recipe = convert_to_legacy_recipe(build_encoder(model_directory).recipe)
    cache_root = tmp_path / "out"
    cache_directory = cache_root / legacy_recipe.directory_name
    cache_directory.mkdir(parents=True)
    (cache_directory / "other.h5").touch()

    def plan_recipe():
        with Extractor([ExtractSettings(backbone=f"hf:{model_directory}")], "cpu") as extractor:
            (cache,) = extractor.plan_extraction(videos, cache_root, Journal(cache_root)).caches
        return cache.recipe

    assert plan_recipe().digest == legacy_recipe.digest
    update_config(model_directory, num_attention_heads=4)
    assert "architecture" in plan_recipe().preprocessing
