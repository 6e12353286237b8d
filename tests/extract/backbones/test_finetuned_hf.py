"""Fine-tuned `hf:` weights load in every tensor layout that transformers has used."""

import pytest
import safetensors.torch
import torch
import transformers as hf
from torch import nn

from extract.backbones import load_backbone
from extract.backbones.backbone import hash_tensors
from extract.backbones.finetuned import save_finetuned
from extract.common.errors import CommandError
from extract.features.finetune_metadata import METADATA_KEY, FinetuneMetadata

VIT_CONFIG = {
    "image_size": 32,
    "patch_size": 8,
    "hidden_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
SWIN_CONFIG = {"image_size": 32, "embed_dim": 8, "depths": [1], "num_heads": [1], "window_size": 4}
MODEL_FACTORIES = {
    "vit": lambda: hf.ViTModel(hf.ViTConfig(**VIT_CONFIG)),
    "dinov2-swiglu": lambda: hf.Dinov2Model(hf.Dinov2Config(**VIT_CONFIG, use_swiglu_ffn=True)),
    "swin": lambda: hf.SwinForImageClassification(hf.SwinConfig(**SWIN_CONFIG)),
    "clip": lambda: hf.CLIPVisionModel(hf.CLIPVisionConfig(**VIT_CONFIG)),
}
CLIP = torch.linspace(-1, 1, 3 * 32 * 32).view(1, 3, 1, 32, 32)


def create_backbone(model_name, directory):
    torch.manual_seed(0)
    MODEL_FACTORIES[model_name]().save_pretrained(directory)
    hf.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(directory)
    return load_backbone(f"hf:{directory}")


def create_metadata(backbone, **architecture_overrides):
    return FinetuneMetadata(
        backbone=backbone.name,
        architecture=backbone.network.architecture | architecture_overrides,
        preprocessing=backbone.preprocessing,
        min_frames=None,
        window=4,
        fps=30,
        classes={},
        trained_on={},
        training_digest="",
    )


def write_weights(path, tensors, metadata):
    state_dict = {f"network.{key}": tensor.contiguous() for key, tensor in tensors.items()}
    safetensors.torch.save_file(state_dict, path, {METADATA_KEY: metadata.model_dump_json()})
    return str(path)


@pytest.mark.parametrize("model_name", MODEL_FACTORIES)
def test_load_backbone_accepts_checkpoint_and_in_memory_layouts(model_name, tmp_path):
    backbone = create_backbone(model_name, tmp_path)
    metadata = create_metadata(backbone)
    checkpoint_path = tmp_path / "checkpoint.safetensors"
    in_memory_path = tmp_path / "in_memory.safetensors"
    save_finetuned(backbone.network, nn.ModuleDict(), metadata, checkpoint_path)
    write_weights(in_memory_path, backbone.network.state_dict(), metadata)
    for path in (checkpoint_path, in_memory_path):
        loaded = load_backbone(backbone.name, str(path))
        assert torch.allclose(loaded.network(CLIP), backbone.network(CLIP), atol=1e-6)
        assert not loaded.network.model.use_kernels


def test_save_finetuned_writes_hub_key_names(tmp_path):
    backbone = create_backbone("dinov2-swiglu", tmp_path)
    path = tmp_path / "weights.safetensors"
    save_finetuned(backbone.network, nn.ModuleDict(), create_metadata(backbone), path)
    hub_keys = safetensors.torch.load_file(tmp_path / "model.safetensors")
    expected_keys = {f"network.model.{key}" for key in hub_keys}
    assert safetensors.torch.load_file(path).keys() == expected_keys


def test_load_backbone_accepts_removed_inner_class_name(tmp_path):
    backbone = create_backbone("clip", tmp_path)
    metadata = create_metadata(backbone, **{"class": "CLIPVisionTransformer"})
    path = write_weights(tmp_path / "weights.safetensors", backbone.network.state_dict(), metadata)
    assert torch.allclose(load_backbone(backbone.name, path).network(CLIP), backbone.network(CLIP))


def test_load_backbone_rejects_missing_and_unexpected_tensors(tmp_path):
    backbone = create_backbone("vit", tmp_path)
    tensors = backbone.network.state_dict()
    tensors["model.other"] = tensors.pop("model.layernorm.bias")
    path = write_weights(tmp_path / "weights.safetensors", tensors, create_metadata(backbone))
    with pytest.raises(CommandError, match=r"1 missing.*1 unexpected"):
        load_backbone(backbone.name, path)


def test_load_backbone_rejects_missing_head(tmp_path):
    backbone = create_backbone("vit", tmp_path)
    metadata = create_metadata(backbone).apply_overrides(classes={"verb": ("sit",)})
    path = write_weights(tmp_path / "weights.safetensors", backbone.network.state_dict(), metadata)
    with pytest.raises(CommandError, match=r"2 missing \(heads\.verb\.weight"):
        load_backbone(backbone.name, path)


def test_load_backbone_rejects_finetuned_weights_of_another_family(tmp_path):
    backbone = create_backbone("vit", tmp_path)
    metadata = create_metadata(backbone)
    path = write_weights(tmp_path / "weights.safetensors", backbone.network.state_dict(), metadata)
    with pytest.raises(CommandError, match="fine-tuned hf:vit, but --backbone is timesformer"):
        load_backbone("timesformer", path)


def test_weights_digest_matches_stored_digest_of_either_layout(tmp_path):
    backbone = create_backbone("dinov2-swiglu", tmp_path)
    file_digest = hash_tensors(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    in_memory_digest = hash_tensors(backbone.network.state_dict())
    assert file_digest != in_memory_digest
    assert backbone.compute_weights_digest() == file_digest
    assert backbone.compute_weights_digest(["other"]) == file_digest
    assert backbone.compute_weights_digest([in_memory_digest]) == in_memory_digest
