"""Recognising the released file layouts, and rejecting invalid files."""

import io
import shutil

import pytest
import torch
from torchvision.models.video import r2plus1d_18

from extract.backbones import FAMILIES, load_backbone
from extract.backbones.classifiers import identify_action_classifier
from extract.backbones.weights_files import read_tensors
from extract.common.errors import CommandError
from pipeline import extract, run
from tests.videos import make_moving_images, write_video

FILE_BACKBONES = [name for name in FAMILIES if not name.endswith(":")] + ["timm:test_resnet"]


@pytest.fixture
def video_path(tmp_path):
    return write_video(tmp_path / "video.mp4", make_moving_images(2))


@pytest.mark.parametrize("name", FILE_BACKBONES)
def test_load_backbone_diagnoses_invalid_file(tmp_path, name):
    unrelated_checkpoint = io.BytesIO()
    torch.save({"other.weight": torch.zeros(900)}, unrelated_checkpoint)
    path = tmp_path / "weights.pth"
    for content, expected_message in (
        (unrelated_checkpoint.getvalue(), "does not hold"),
        (unrelated_checkpoint.getvalue()[:-200], "truncated"),
        (b"\n<!DOCTYPE html><title>Sign in</title>", "a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer"),
        (b"", "truncated"),
    ):
        path.write_bytes(content)
        with pytest.raises(CommandError, match=expected_message):
            load_backbone(name, str(path))


def test_read_tensors_never_runs_pickled_code(tmp_path):
    marker_path = tmp_path / "marker"

    class CopyOnLoad:
        def __reduce__(self):
            return shutil.copy, (__file__, str(marker_path))

    torch.save({"model_state": CopyOnLoad()}, tmp_path / "weights.pyth")
    with pytest.raises(CommandError, match="never loaded"):
        read_tensors(tmp_path / "weights.pyth")
    assert not marker_path.exists()


@pytest.mark.parametrize("name", ["i3d", "i3d-rgb"])
def test_i3d_rejects_flow_weights_for_rgb_stream(parity_file, name):
    with pytest.raises(CommandError, match=r"RGB_FILE.*received flow weights"):
        load_backbone(name, str(parity_file("i3d-flow")))


def test_i3d_rejects_directory_as_second_file(parity_file, tmp_path):
    with pytest.raises(CommandError, match="is not a weights file"):
        load_backbone("i3d", f"{parity_file('i3d-flow')}+{tmp_path}")


@pytest.mark.parametrize(
    ("file_name", "frame_count"), [("a_clip8_b.pth", 8), ("a_clip32_b.pth", 32)]
)
def test_ig65m_file_name_determines_frame_count(parity_file, tmp_path, file_name, frame_count):
    tensors = {"fc.weight": torch.ones(400, 512), "fc.bias": torch.ones(400)}
    for key, tensor in read_tensors(parity_file("r2plus1d34-tsp")).items():
        if not key.startswith("fc"):
            tensors[key.removeprefix("features.")] = tensor
    path = tmp_path / file_name
    torch.save(tensors, path)
    backbone = load_backbone("r2plus1d", str(path))
    path.unlink()
    assert backbone.preprocessing.frames == frame_count
    assert backbone.classifier.dataset == "Kinetics-400"


def test_omnivore_reads_class_list_beside_weights(parity_file):
    path = parity_file("omnivore-epic")
    path.with_name("epic_action_classes.csv").write_text("take,plate\n" * 3806)
    names = load_backbone("omnivore", str(path)).classifier.load_class_names()
    assert names["action"][0] == "take plate"


def test_omnivore_selects_video_head_of_kinetics_file(parity_file, tmp_path):
    trunk_tensors = read_tensors(parity_file("omnivore-epic"))
    trunk_tensors["depth_patch_embed.proj.bias"] = torch.zeros(128)
    head_tensors = {}
    for head_name, class_count in {"image": 1000, "rgbd": 19, "video.1": 400}.items():
        head_tensors |= torch.nn.Linear(1024, class_count).state_dict(prefix=f"{head_name}.")
    path = tmp_path / "weights.torch"
    torch.save({"trunk": trunk_tensors, "heads": head_tensors}, path)
    backbone = load_backbone("omnivore", str(path))
    path.unlink()
    assert backbone.classifier.dataset == "Kinetics-400"


def test_load_class_names_rejects_incomplete_class_list(tmp_path):
    (tmp_path / "epic_action_classes.csv").write_text("take,plate\n" * 5)
    classifier = identify_action_classifier({"action": torch.nn.Linear(1, 3806)}, tmp_path)
    with pytest.raises(CommandError, match=r"has 5 entries.*expected 3806 names"):
        classifier.load_class_names()


def test_run_without_detector_rejects_weights_without_class_names(video_path, tmp_path):
    weights_path = tmp_path / "weights.pth"
    torch.save(r2plus1d_18(num_classes=600).state_dict(), weights_path)
    with pytest.raises(CommandError, match="no classifier with known class names"):
        run(video_path, tmp_path / "output", backbone="r2plus1d-18", weights=weights_path)
    assert not (tmp_path / "output").exists()


def test_extract_does_not_cache_nan_features(video_path, tmp_path, tiny_backbone):
    tensors = torch.load(tiny_backbone["weights"])
    tensors["bn1.running_var"] *= -1
    weights_path = tmp_path / "weights.pt"
    torch.save(tensors, weights_path)
    result = extract(video_path, tmp_path, backbone=tiny_backbone["backbone"], weights=weights_path)
    assert "NaN" in result.failures["video"]
    assert not list(tmp_path.rglob("*.h5"))
