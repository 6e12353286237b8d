"""Files that a release wrote must open, and give the same results, in every later one."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from extract.backbones import load_backbone
from pipeline import detect, extract
from tests.videos import make_moving_images, write_lossless

VERSION_DIRECTORIES = sorted(Path(__file__).with_name("stored").iterdir())


@pytest.mark.parametrize("directory", VERSION_DIRECTORIES, ids=lambda directory: directory.name)
def test_stored_features_and_checkpoints_reproduce_detections(directory):
    expected_by_checkpoint = json.loads((directory / "detections.json").read_text())
    assert expected_by_checkpoint
    for name, expected_rows in expected_by_checkpoint.items():
        segments = detect(directory, directory / f"{name}.safetensors", device="cpu").segments
        top_segments = segments[: len(expected_rows)]
        actual_rows = top_segments[["start", "end", "score", "label"]].to_numpy().tolist()
        assert actual_rows == [pytest.approx(row, abs=2e-3) for row in expected_rows]


@pytest.mark.parametrize("name", ["hf-vit", "timm-resnet"])
@torch.no_grad()
def test_stored_finetuned_weights_reproduce_outputs_and_digests(name, tmp_path):
    directory = VERSION_DIRECTORIES[0] / "finetuned"
    expected = json.loads((directory / "expected.json").read_text())[name]
    weights_path = directory / f"{name}.safetensors"
    backbone = load_backbone(expected["backbone"], str(weights_path))
    shape = (1, *backbone.preprocessing.input_shape)
    pixels = torch.from_numpy(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    features = backbone.build_uint8_network()(pixels)[0]
    logits = backbone.classifier.layers["action"](features)
    assert features.tolist() == pytest.approx(expected["features"], abs=1e-4)
    assert logits.tolist() == pytest.approx(expected["logits"], abs=1e-4)
    assert backbone.compute_weights_digest() == expected["weights_digest"]
    video_path = write_lossless(tmp_path / "v.mkv", make_moving_images(12))
    result = extract(video_path, tmp_path, weights=weights_path, stride=4, precision="fp32")
    assert result.caches[0].recipe.digest == expected["recipe_digest"]
