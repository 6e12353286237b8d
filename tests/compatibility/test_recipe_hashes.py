"""Hashes in users' files. A changed value invalidates their caches or repeats their training.

Never update an expected value. Every input is a constant or an integer sequence, so that the
hashes depend on neither the CPU, a random generator nor a video encoder.
"""

import json
import zlib

import numpy as np
import pytest
import safetensors
import safetensors.torch
import timm
import torch
from torchvision.models.video import mvit_v2_s

from pipeline import extract, finetune, import_features, train
from tests.parity.synthetic import load_manifest

TIMM_BACKBONE = "timm:test_resnet.r160_in1k"
HF_CONFIG = {
    "model_type": "vit",
    "architectures": ["ViTModel"],
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_attention_heads": 1,
    "num_hidden_layers": 0,
    "image_size": 32,
    "patch_size": 16,
}
HF_PREPROCESSOR_CONFIG = {
    "image_processor_type": "ViTImageProcessor",
    "size": {"height": 32, "width": 32},
    "resample": 2,
    "image_mean": [0.5, 0.5, 0.5],
    "image_std": [0.5, 0.5, 0.5],
}
HF_TENSOR_SHAPES = {
    "embeddings.cls_token": (1, 1, 8),
    "embeddings.position_embeddings": (1, 5, 8),
    "embeddings.patch_embeddings.projection.weight": (8, 3, 16, 16),
    "embeddings.patch_embeddings.projection.bias": (8,),
    "layernorm.weight": (8,),
    "layernorm.bias": (8,),
}
PARITY_MANIFESTS = {
    "slowfast": "slowfast-epic",
    "i3d-rgb": "i3d-rgb",
    "i3d-flow": "i3d-flow",
    "r2plus1d": "r2plus1d34-tsp",
    "timesformer": "timesformer-original",
    "motionformer": "motionformer-epic",
    "omnivore": "omnivore-epic",
}
EXTRACTION_CASES = [
    ("slowfast", {}, "slowfast-ed451b657de9"),
    ("i3d-rgb", {}, "i3d-rgb-6035daf0a7f0"),
    ("i3d-flow", {}, "i3d-flow-85ab3f7a3f28"),
    ("r2plus1d", {}, "r2plus1d-efa59584b535"),
    ("mvit", {}, "mvit-6ba4a5066a39"),
    ("timesformer", {}, "timesformer-17b9ac97c50a"),
    ("motionformer", {}, "motionformer-5fe1b7eaa872"),
    ("omnivore", {}, "omnivore-2bb9575d29c5"),
    (TIMM_BACKBONE, {}, "timm_test_resnet.r160_in1k-4bb56ab0ebf8"),
    ("hf:example/vit", {}, "hf_example_vit-320a5bfe7e88"),
    (TIMM_BACKBONE, {"crop": "squash"}, "timm_test_resnet.r160_in1k-db8b132304c0"),
    (TIMM_BACKBONE, {"decoder": "decord"}, "timm_test_resnet.r160_in1k-05e26c48da8e"),
    ("i3d-rgb", {"window": 16, "stride": 4, "fps": 25}, "i3d-rgb-528a1e667ec9"),
    # None selects the default crop.
    ("slowfast", {"crop": None}, "slowfast-4f42aadcd159"),
    ("i3d-rgb", {"crop": None}, "i3d-rgb-58c547bda32c"),
    ("r2plus1d", {"crop": None}, "r2plus1d-14c5cc99b23f"),
    (TIMM_BACKBONE, {"crop": None}, "timm_test_resnet.r160_in1k-e2936f91fa2b"),
    ("hf:example/vit", {"crop": None}, "hf_example_vit-3acdb5c1216f"),
    # None selects the default pooling.
    ("slowfast", {"pooling": None}, "slowfast-ed451b657de9"),
    (TIMM_BACKBONE, {"crop": None, "pooling": None}, "timm_test_resnet.r160_in1k-f042cf6d0861"),
    ("hf:example/vit", {"crop": None, "pooling": None}, "hf_example_vit-37c9904e02da"),
]
IMPORT_CASES = [
    ({"fps": 30}, "imported-d3dc3cf5f782"),
    ({"name": "tsp"}, "tsp-2b9e797f3154"),
    ({"rescaled": True}, "imported-a00f2b87786c"),
]


def create_constant_tensor(key, shape):
    """The value is exact in float32. The tensor has one stored element, so its file is small."""
    value = (1 + zlib.crc32(key.encode()) % 64) / 4096
    return torch.tensor(value, dtype=torch.float32).expand(tuple(shape))


def create_parity_checkpoint(manifest_name):
    checkpoint = {}
    for container in load_manifest(manifest_name)["containers"]:
        tensors = checkpoint
        for key in container["path"]:
            tensors = tensors.setdefault(key, {})
        for key, shape, _ in container["tensors"]:
            tensors[key] = create_constant_tensor(key, shape)
    return checkpoint


def create_library_checkpoint(backbone):
    with torch.device("meta"):
        network = mvit_v2_s() if backbone == "mvit" else timm.create_model("test_resnet")
    tensors = network.state_dict()
    return {key: create_constant_tensor(key, tensor.shape) for key, tensor in tensors.items()}


def write_hf_model(directory):
    directory.mkdir()
    (directory / "config.json").write_text(json.dumps(HF_CONFIG))
    (directory / "preprocessor_config.json").write_text(json.dumps(HF_PREPROCESSOR_CONFIG))
    tensors = {
        key: create_constant_tensor(key, shape).contiguous()
        for key, shape in HF_TENSOR_SHAPES.items()
    }
    safetensors.torch.save_file(tensors, directory / "model.safetensors")
    return directory


def write_weights(backbone, directory):
    if backbone.startswith("hf:"):
        return write_hf_model(directory / "model")
    if backbone in PARITY_MANIFESTS:
        checkpoint = create_parity_checkpoint(PARITY_MANIFESTS[backbone])
    else:
        checkpoint = create_library_checkpoint(backbone)
    path = directory / "weights.pt"
    torch.save(checkpoint, path)
    return path


def write_arrays(directory):
    directory.mkdir()
    for index in range(2):
        values = np.arange(60 * 8) * (index + 2) % 17
        np.save(directory / f"v{index}.npy", values.reshape(60, 8).astype(np.float32))
    return directory


def write_uncompressed_video(path):
    """Write 2 seconds of YUV4MPEG2, as the fine-tuning digest includes the file's fingerprint."""
    header = b"YUV4MPEG2 W32 H32 F30:1 Ip A1:1 C444\n"
    frames = [b"FRAME\n" + bytes([64 + index]) * (3 * 32 * 32) for index in range(60)]
    path.write_bytes(header + b"".join(frames))
    return path


def write_labels(path, rows):
    path.write_text("\n".join(["video,start,end,label,subset", *rows]))
    return path


def read_training_digest(path, metadata_key):
    with safetensors.safe_open(path, "np") as file:
        metadata = json.loads(file.metadata()[metadata_key])
    return metadata["training_digest"]


@pytest.mark.parametrize(("backbone", "options", "expected_name"), EXTRACTION_CASES)
def test_extract_keeps_cache_directory_name(backbone, options, expected_name, tmp_path):
    if options.get("decoder") == "decord":
        pytest.importorskip("decord")
    weights_path = write_weights(backbone, tmp_path)
    # The recipe does not depend on the video, and an invalid video avoids running the network.
    video_path = tmp_path / "invalid.mp4"
    video_path.write_bytes(b"invalid")
    result = extract(
        video_path,
        tmp_path / "output",
        backbone=backbone,
        weights=weights_path,
        device="cpu",
        **{"crop": "center", "pooling": "mean"} | options,
    )
    assert result.caches[0].folder.name == expected_name


@pytest.mark.parametrize(("options", "expected_name"), IMPORT_CASES)
def test_import_features_keeps_cache_directory_name(options, expected_name, tmp_path):
    array_directory = write_arrays(tmp_path / "arrays")
    video_info_path = tmp_path / "video_info.csv"
    video_info_path.write_text("video_id,duration,fps\nv0,33,30\nv1,33,30\n")
    result = import_features(
        array_directory,
        tmp_path / "output",
        window=32,
        stride=16,
        video_info=video_info_path,
        **options,
    )
    assert result.caches[0].folder.name == expected_name


def test_train_keeps_training_digest(tmp_path):
    array_directory = write_arrays(tmp_path / "arrays")
    cache_directory = tmp_path / "features"
    import_features(array_directory, cache_directory, window=32, stride=16, fps=30)
    rows = ["v0,2,6,sit,train", "v0,10,15,walk,train", "v1,4,8,walk,train", "v1,20,24,sit,train"]
    labels_path = write_labels(tmp_path / "labels.csv", rows)
    recipe_path = tmp_path / "recipe.toml"
    recipe_path.write_text('[model]\nmembers = 1\n[training]\nepochs = 1\noptimizer = "adamw"')
    result = train(
        cache_directory,
        labels_path,
        tmp_path / "output",
        subset="all",
        recipe=recipe_path,
        device="cpu",
    )
    assert read_training_digest(result.checkpoint, "actionspan") == "bd7a292153aa"


def test_finetune_keeps_training_digest(tmp_path):
    video_path = write_uncompressed_video(tmp_path / "v0.y4m")
    labels_path = write_labels(
        tmp_path / "labels.csv", ["v0,0,0.75,sit,train", "v0,1,2,walk,train"]
    )
    result = finetune(
        video_path,
        labels_path,
        tmp_path / "output",
        subset="all",
        backbone=TIMM_BACKBONE,
        weights=write_weights(TIMM_BACKBONE, tmp_path),
        window=8,
        crop="center",
        epochs=1,
        device="cpu",
    )
    assert read_training_digest(result.weights, "actionspan-weights") == "9fc859482b81"
