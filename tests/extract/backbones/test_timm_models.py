"""`timm:` backbones, against timm's forward pass and evaluation transform."""

import os
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from extract.backbones import load_backbone
from extract.backbones.timm_models import read_preprocessing
from extract.common.errors import CommandError
from extract.video.transforms import FrameTransform
from pipeline import extract
from tests.videos import make_scene_image, read_source_frames, write_lossless, write_video


@pytest.fixture
def seven_class_weights(tmp_path):
    path = tmp_path / "weights.pt"
    torch.save(timm.create_model("test_resnet", num_classes=7).state_dict(), path)
    return str(path)


def create_timm_transform(model):
    return timm.data.create_transform(**timm.data.resolve_model_data_config(model))


def test_extract_averages_timm_features_over_each_window(tmp_path):
    images = [make_scene_image(frame_index // 4, 240, 320) for frame_index in range(48)]
    video_path = write_lossless(tmp_path / "video.mkv", images)
    result = extract(
        video_path,
        tmp_path,
        backbone="timm:resnet18",
        crop="center",
        pooling="mean",
        precision="fp32",
    )
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = create_timm_transform(model)
    sampled_frames = torch.stack([transform(Image.fromarray(image)) for image in images[4::8]])
    frame_features = model(sampled_frames)
    expected_rows = torch.stack([frame_features[:4].mean(0), frame_features[2:].mean(0)])
    actual_rows = torch.tensor(result.features.read("video").features)
    assert result.features.recipes[0].backbone == "timm:resnet18.a1_in1k"
    assert torch.cosine_similarity(actual_rows, expected_rows).min() > 0.998


@pytest.mark.parametrize("image_size", [(240, 320), (400, 230)])
@pytest.mark.parametrize(
    ("crop_mode", "crop_fraction"),
    [("center", 0.875), ("center", 1.15), ("squash", 0.9), ("border", 1.0)],
)
def test_read_preprocessing_matches_timm_transform(tmp_path, crop_mode, crop_fraction, image_size):
    model = timm.create_model("test_resnet")
    model.pretrained_cfg |= {"crop_mode": crop_mode, "crop_pct": crop_fraction}
    preprocessing = read_preprocessing(model)
    image = make_scene_image(0, *image_size)
    (source_frame,) = read_source_frames(write_lossless(tmp_path / "video.mkv", [image]))
    pixels = FrameTransform(preprocessing)(source_frame)
    actual = (pixels / 255 - preprocessing.mean) / preprocessing.std
    expected = create_timm_transform(model)(Image.fromarray(image)).permute(1, 2, 0).numpy()
    assert np.abs(actual - expected).mean() < 0.02


def test_weights_with_another_class_count_have_no_classifier(seven_class_weights):
    assert load_backbone("timm:test_resnet", seven_class_weights).classifier is None


def test_load_backbone_rejects_weights_of_another_model(seven_class_weights):
    with pytest.raises(CommandError, match="does not hold weights for resnet18"):
        load_backbone("timm:resnet18", seven_class_weights)


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("timm:resnet18.typo", r"no pretrained model.*Try resnet18\."),
        ("timm:nonesuch", "no pretrained model"),
        ("timm:", "no backbone"),
        ("timm", "no backbone"),
        ("slofast", "no backbone"),
    ],
)
def test_load_backbone_rejects_unknown_name(name, expected_message):
    with pytest.raises(CommandError, match=expected_message):
        load_backbone(name)


def test_failed_hub_download_reports_url_and_weights_flag(server, tmp_path):
    video_path = write_video(tmp_path / "video.mp4", [make_scene_image(0)])
    arguments = ["--videos", video_path, "--out", tmp_path, "--backbone", "timm:resnet18"]
    hub_environment = {
        "HF_ENDPOINT": server.url,
        "HF_HOME": str(tmp_path),
        "HF_HUB_CACHE": str(tmp_path),
    }
    process = subprocess.run(
        [sys.executable, "-m", "pipeline", "extract", *arguments],
        env=os.environ | hub_environment,
        capture_output=True,
    )
    assert process.returncode == 2
    assert b"https://huggingface.co/timm/resnet18.a1_in1k" in process.stderr
    assert b"--weights FILE" in process.stderr
