"""`hf:` and TimeSformer backbones, against transformers' forward pass and processor."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers as hf

from extract.backbones import load_backbone, timesformer
from extract.common.errors import CommandError
from extract.runtime.runner import compute_min_cosine
from extract.video.transforms import FrameTransform
from pipeline import extract
from tests.videos import make_scene_image, read_source_frames, write_lossless


@dataclass(frozen=True)
class Case:
    model: Any
    processor: Any
    compute_features: Callable | None = None  # from (model, pixels); None if it has a classifier


CLASS_NAMES = ["sit", "stand, slowly", "walk"]
LABEL_CONFIG = {"id2label": dict(enumerate(CLASS_NAMES))}
ENCODER_CONFIG = {"hidden_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
VIDEO_CONFIG = {"image_size": 64, "num_frames": 4, "intermediate_size": 64, **ENCODER_CONFIG}
JEPA_CONFIG = {
    "crop_size": 64,
    "frames_per_clip": 4,
    "pred_hidden_size": 48,
    "pred_num_hidden_layers": 1,
    **ENCODER_CONFIG,
}
PROCESSOR_CONFIG = {"size": {"shortest_edge": 72}, "crop_size": {"height": 64, "width": 64}}
CASE_FACTORIES = {
    "videomae-finetuned": lambda: Case(
        hf.VideoMAEForVideoClassification(hf.VideoMAEConfig(**VIDEO_CONFIG, **LABEL_CONFIG)),
        hf.VideoMAEImageProcessor(**PROCESSOR_CONFIG, image_mean=[0.4, 0.5, 0.6]),
    ),
    "videomae-pretrained": lambda: Case(
        hf.VideoMAEForPreTraining(hf.VideoMAEConfig(**VIDEO_CONFIG, decoder_num_hidden_layers=1)),
        hf.VideoMAEImageProcessor(**PROCESSOR_CONFIG),
        lambda model, pixels: model.videomae(pixels).last_hidden_state.mean(1),
    ),
    "vivit": lambda: Case(
        hf.VivitForVideoClassification(hf.VivitConfig(**VIDEO_CONFIG, **LABEL_CONFIG)),
        hf.VivitImageProcessor(**PROCESSOR_CONFIG),
    ),
    "vjepa2": lambda: Case(
        hf.VJEPA2Model(hf.VJEPA2Config(**JEPA_CONFIG)),
        hf.VJEPA2VideoProcessor(crop_size=64),
        lambda model, pixels: model(pixels).last_hidden_state.mean(1),
    ),
    "vjepa2-finetuned": lambda: Case(
        hf.VJEPA2ForVideoClassification(hf.VJEPA2Config(**JEPA_CONFIG, **LABEL_CONFIG)),
        hf.VJEPA2VideoProcessor(crop_size=64),
    ),
}
IMAGES = [make_scene_image(seed, 120, 160) for seed in range(4)]


def save_case(case_name, directory, *, seed=0):
    torch.manual_seed(seed)
    case = CASE_FACTORIES[case_name]()
    case.model.eval().save_pretrained(directory)
    case.processor.save_pretrained(directory)
    return case


def process_images(case):
    (pixels,) = case.processor([IMAGES], return_tensors="pt").values()
    return pixels


def assert_maps_locate_changed_patch(backbone):
    clips = torch.randn(1, 3, 4, 64, 64).repeat(2, 1, 1, 1, 1)
    clips[1, :, :, 16:32, 32:48] *= -1  # cell 6 of the 4x4 grid
    (feature_maps,) = backbone.map_function(backbone.network, clips)
    assert feature_maps.shape == (2, 16, 48)
    assert (feature_maps[1] - feature_maps[0]).norm(dim=1).argmax() == 6


@pytest.mark.parametrize("case_name", CASE_FACTORIES)
def test_video_network_matches_transformers(tmp_path, case_name):
    case = save_case(case_name, tmp_path)
    pixels = process_images(case)
    backbone = load_backbone(f"hf:{tmp_path}")
    features = backbone.network(pixels.transpose(1, 2))
    if case.compute_features:
        assert torch.allclose(features, case.compute_features(case.model, pixels), atol=1e-5)
        assert backbone.classifier is None
    else:
        logits = backbone.classifier.layers["action"](features)
        assert torch.allclose(logits, case.model(pixels).logits, atol=1e-5)
        assert backbone.classifier.load_class_names() == {"action": CLASS_NAMES}


@pytest.mark.parametrize("case_name", CASE_FACTORIES)
def test_video_preprocessing_matches_processor(tmp_path, case_name):
    pixels = process_images(save_case(case_name, tmp_path / "model"))
    backbone_name = f"hf:{tmp_path / 'model'}"
    backbone = load_backbone(backbone_name)
    preprocessing = backbone.preprocessing
    video_path = write_lossless(tmp_path / "video.mkv", IMAGES)
    transform = FrameTransform(preprocessing)
    actual_frames = np.stack([transform(frame) for frame in read_source_frames(video_path)])
    normalized_frames = pixels[0].permute(0, 2, 3, 1).numpy()
    expected_frames = 255 * (normalized_frames * preprocessing.std + preprocessing.mean)
    assert np.abs(actual_frames - expected_frames).mean() < 1.5
    result = extract(
        video_path, tmp_path, backbone=backbone_name, window=4, crop="center", precision="fp32"
    )
    expected_rows = backbone.network(pixels.transpose(1, 2)).numpy()
    assert compute_min_cosine(result.features.read("video").features, expected_rows) > 0.998


@pytest.mark.parametrize("case_name", CASE_FACTORIES)
def test_video_maps_locate_changed_patch(tmp_path, case_name):
    save_case(case_name, tmp_path)
    assert_maps_locate_changed_patch(load_backbone(f"hf:{tmp_path}"))


def test_dinov2_matches_transformers(tmp_path):
    model_id = "facebook/dinov2-small"
    images = [make_scene_image(seed, 240, 320) for seed in range(4)]
    inputs = hf.AutoImageProcessor.from_pretrained(model_id)(images, return_tensors="pt")
    expected_features = hf.AutoModel.from_pretrained(model_id)(**inputs).pooler_output
    features = load_backbone(f"hf:{model_id}").network(inputs["pixel_values"].unsqueeze(2))
    assert torch.allclose(features, expected_features, atol=1e-4)
    video_path = write_lossless(tmp_path / "video.mkv", images)
    result = extract(
        video_path,
        tmp_path,
        backbone=f"hf:{model_id}",
        window=4,
        crop="center",
        pooling="mean",
        precision="fp32",
    )
    expected_rows = expected_features.mean(0, keepdim=True).numpy()
    assert compute_min_cosine(result.features.read("video").features, expected_rows) > 0.995


def test_moved_directory_keeps_backbone_name_and_digest(tmp_path):
    save_case("vivit", tmp_path / "original")
    original = load_backbone(f"hf:{tmp_path / 'original'}")
    shutil.move(tmp_path / "original", tmp_path / "moved")
    moved = load_backbone(original.name, str(tmp_path / "moved"))
    assert moved.name == "hf:vivit"
    assert moved.compute_weights_digest() == original.compute_weights_digest()


def test_weights_directory_overrides_directory_in_backbone_name(tmp_path):
    save_case("vivit", tmp_path / "first", seed=0)
    save_case("vivit", tmp_path / "second", seed=1)
    backbone = load_backbone(f"hf:{tmp_path / 'first'}", str(tmp_path / "second"))
    expected = load_backbone(f"hf:{tmp_path / 'second'}")
    assert backbone.weights == expected.weights
    assert backbone.compute_weights_digest() == expected.compute_weights_digest()


def test_load_backbone_rejects_file_as_weights(tmp_path):
    save_case("vivit", tmp_path)
    with pytest.raises(CommandError, match="--weights must be a directory"):
        load_backbone(f"hf:{tmp_path}", str(tmp_path / "model.safetensors"))


def test_load_backbone_rejects_missing_tensor(tmp_path):
    save_case("vivit", tmp_path)
    path = tmp_path / "model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    del tensors["vivit.layernorm.bias"]
    path.write_bytes(safetensors.torch.save(tensors))
    with pytest.raises(CommandError, match="1 missing"):
        load_backbone(f"hf:{tmp_path}")


def test_load_backbone_rejects_truncated_safetensors(tmp_path):
    save_case("vivit", tmp_path)
    path = tmp_path / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(CommandError, match="cannot be used as this backbone"):
        load_backbone(f"hf:{tmp_path}")


def test_timesformer_in_hub_format_matches_transformers(tmp_path, monkeypatch):
    config = hf.TimesformerConfig(**VIDEO_CONFIG, **LABEL_CONFIG)
    model = hf.TimesformerForVideoClassification(config).eval()
    model.save_pretrained(tmp_path)
    monkeypatch.setitem(timesformer.HUB_IDS, "kinetics600", str(tmp_path))
    backbone = load_backbone("timesformer", "kinetics600")
    clip = torch.randn(1, 3, 4, 64, 64)
    logits = backbone.classifier.layers["action"](backbone.network(clip))
    assert torch.allclose(logits, model(clip.transpose(1, 2)).logits, atol=1e-5)
    assert backbone.classifier.dataset == "Kinetics-600"
    assert backbone.preprocessing.std == (0.225,) * 3
    assert backbone.preprocessing.input_shape == (4, 64, 64, 3)
    assert_maps_locate_changed_patch(backbone)
