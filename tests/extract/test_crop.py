import numpy as np
import pytest
import torch

from extract.common.errors import CommandError
from extract.encoder import Encoder
from extract.features.cache import open_features
from extract.features.input_sizes import select_input_size
from extract.settings import ExtractSettings
from pipeline import extract
from tests.videos import make_scene_image, write_lossless


@pytest.mark.parametrize(
    ("display_size", "expected_size"),
    [
        ((240, 320), (192, 256)),
        ((1080, 1920), (160, 288)),
        ((1920, 1080), (288, 160)),
        ((500, 520), (224, 224)),
        ((800, 1920), (128, 352)),
        ((10, 400), (96, 448)),
    ],
)
def test_select_input_size_follows_aspect_ratio(display_size, expected_size):
    assert select_input_size(display_size, (224, 224), 32) == expected_size


@pytest.mark.parametrize("crop", ["whole", "center", "squash"])
def test_from_recipe_restores_crop(tiny_backbone, crop):
    encoder = Encoder(ExtractSettings(crop=crop, **tiny_backbone), torch.device("cpu"))
    assert ExtractSettings.from_recipe(encoder.recipe).crop == crop


def test_one_cache_holds_videos_of_several_shapes(tiny_backbone, tmp_path):
    options = {"precision": "fp32", **tiny_backbone}
    images = {"wide": make_scene_image(0, 72, 128), "tall": make_scene_image(1, 128, 96)}
    paths = [write_lossless(tmp_path / f"{name}.mkv", [images[name]] * 2) for name in images]
    (cache,) = extract(paths, tmp_path / "features", device="cpu", **options).caches
    encoder = Encoder(ExtractSettings(**options), torch.device("cpu"))
    for name, image in images.items():
        rows = cache.read(name).features
        assert np.array_equal(rows, list(encoder.encode_frames([image] * 2, 30)))
    assert {key.input_shape[1:3] for key in encoder._runners} == {(128, 192), (192, 128)}


def test_extract_names_flag_that_reuses_existing_cache(tiny_backbone, tmp_path, caplog):
    options = {"precision": "fp32", "device": "cpu", **tiny_backbone}
    video_path = write_lossless(tmp_path / "v.mkv", [make_scene_image(0, 64, 64)] * 2)
    cache_root = tmp_path / "features"
    extract(video_path, cache_root, crop="center", **options)
    assert "second cache" not in caplog.text
    extract(video_path, cache_root, **options)
    assert caplog.text.count("To reuse that one instead, set --crop center.") == 1
    with pytest.raises(CommandError, match=r"\(--crop center\)"):
        open_features([cache_root])
