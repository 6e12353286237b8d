"""The default backbone, from each of its weights layouts."""

import io

import numpy as np
import pytest
import timm
import torch

from extract.backbones import classifiers, load_backbone
from extract.backbones.pytorchvideo_import import slowfast_r50
from extract.common.errors import CommandError
from pipeline import extract, run
from tests.videos import make_moving_images, make_scene_image, write_lossless

FLOWER_CLASS_INDEX = 7  # "arranging flowers" in Kinetics-400


@pytest.fixture(scope="module")
def epic_path(parity_file):
    return parity_file("slowfast-epic")


@pytest.fixture
def kinetics_model(epic_path):
    """pytorchvideo's model with non-degenerate features, and a head that predicts one class."""
    model = slowfast_r50().eval()
    trunk_tensors = load_backbone("slowfast", str(epic_path)).network.state_dict()
    model.load_state_dict(trunk_tensors, strict=False)
    model.blocks[6].proj.bias.data[FLOWER_CLASS_INDEX] = 50
    return model


def normalize_pixels(pixels):
    return (pixels / 255 - 0.45) / 0.225


def compute_pytorchvideo_features(model, clips):
    slow_indices = torch.linspace(0, 31, 8).long()
    pathways = [clips[:, :, slow_indices], clips]
    for block in model.blocks[:5]:
        pathways = block(pathways)
    return torch.cat([pathway.mean((2, 3, 4)) for pathway in pathways], dim=1)


def test_epic_weights_take_bgr_input(epic_path):
    backbone = load_backbone("slowfast", str(epic_path))
    pixels = torch.tensor(np.stack(make_moving_images(32)))[None]
    bgr_clips = normalize_pixels(pixels[..., [2, 1, 0]].permute(0, 4, 1, 2, 3))
    actual = backbone.build_uint8_network()(pixels)
    assert torch.allclose(actual, backbone.network(bgr_clips), atol=1e-4)


def test_epic_release_downloads_weights_and_class_names(
    epic_path, server, serve_release, monkeypatch
):
    serve_release("slowfast", "epic100", epic_path.read_bytes())
    for space, class_count in (("verb", 97), ("noun", 300)):
        rows = [f"{class_id},{space}{class_id}" for class_id in range(class_count)]
        monkeypatch.setitem(classifiers.CLASS_LIST_URLS, space, f"{server.url}/{space}.csv")
        server.files[f"/{space}.csv"] = "\n".join(["id,key", *rows]).encode()
    backbone = load_backbone("slowfast", "epic100")
    assert backbone.classifier.load_class_names()["noun"][299] == "noun299"
    expected_digest = load_backbone("slowfast", str(epic_path)).compute_weights_digest()
    assert backbone.compute_weights_digest() == expected_digest


def test_run_downloads_default_weights_once_and_matches_pytorchvideo(
    kinetics_model, server, serve_release, tmp_path
):
    checkpoint_file = io.BytesIO()
    torch.save({"model_state": kinetics_model.state_dict()}, checkpoint_file)
    serve_release("slowfast", "kinetics400", checkpoint_file.getvalue())
    scene = make_scene_image(0, 256, 320)
    images = [np.roll(scene, 3 * frame_index, axis=1) for frame_index in range(32)]
    video_path = write_lossless(tmp_path / "video.mkv", images)
    result = run(
        video_path, tmp_path / "output", backbone="slowfast", crop="center", precision="fp32"
    )

    cropped_pixels = torch.tensor(np.stack(images))[:, :, 32:288]
    clips = normalize_pixels(cropped_pixels.permute(3, 0, 1, 2))[None]
    expected = compute_pytorchvideo_features(kinetics_model, clips).numpy()
    assert result.extraction.features.read("video").features == pytest.approx(expected, abs=1e-3)
    assert result.detections.confident["label"].tolist() == ["arranging flowers"]
    assert "Kinetics-400" in result.explanation
    assert extract(video_path, tmp_path / "output" / "features", crop="center").reused == 1
    assert server.requests == ["/weights"]


def test_load_backbone_rejects_download_of_another_release(epic_path, serve_release):
    serve_release("slowfast", "kinetics400", epic_path.read_bytes())
    with pytest.raises(CommandError, match="does not hold the kinetics400 weights"):
        load_backbone("slowfast")


@pytest.mark.parametrize(
    ("modify_tensors", "expected_message"),
    [
        (lambda tensors: tensors.pop("s3_fuse.bn.bias"), "1 missing"),
        (lambda tensors: tensors.update(extra=torch.zeros(1)), "1 unexpected"),
        (
            lambda tensors: tensors.update({"s3_fuse.bn.bias": torch.zeros(3)}),
            "1 of the wrong shape",
        ),
        (lambda tensors: tensors["s3_fuse.bn.bias"][0].fill_(torch.nan), "1 not finite"),
    ],
)
def test_load_backbone_rejects_invalid_tensor(
    epic_path, tmp_path, modify_tensors, expected_message
):
    checkpoint = torch.load(epic_path, weights_only=True)
    modify_tensors(checkpoint["model_state"])
    torch.save(checkpoint, tmp_path / "modified.pyth")
    with pytest.raises(CommandError, match=expected_message):
        load_backbone("slowfast", str(tmp_path / "modified.pyth"))


def test_inflated_slowfast_matches_resnet50_on_a_static_clip():
    backbone = load_backbone("slowfast", "imagenet")
    resnet = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    image = normalize_pixels(torch.tensor(make_scene_image(0, 224, 224)).permute(2, 0, 1)[None])
    features = backbone.network(image[:, :, None].expand(-1, -1, 32, -1, -1))
    expected_slow_features = resnet.forward_head(resnet.forward_features(image), pre_logits=True)
    assert torch.allclose(features[:, :2048], expected_slow_features, atol=1e-4)
    assert torch.allclose(backbone.classifier.layers["action"](features), resnet(image), atol=1e-3)
    assert features[:, 2048:].std() > 0.01
    assert backbone.classifier.class_kind == "objects"


def test_inflated_slowfast_keeps_weights_digest():
    # Checkpoints identify these weights by their digest, so it must never change.
    digest = load_backbone("slowfast", "imagenet").compute_weights_digest()
    assert digest.startswith("25d20d0b5a01a6a6")


def test_pytorchvideo_import_leaves_torch_jit_unchanged():
    assert callable(slowfast_r50)
    assert not hasattr(torch.jit, "script")
