"""The weights file of `pipeline finetune`. It loads without the pretrained weights."""

from pathlib import Path
from types import ModuleType

import safetensors.torch
from torch import nn

from extract.backbones.backbone import Backbone
from extract.backbones.classifiers import Classifier, Layers
from extract.backbones.state_dicts import (
    Tensors,
    build_linear_layer,
    get_checkpoint_tensors,
    load_strictly,
    raise_for_invalid_keys,
    remove_key_prefix,
)
from extract.backbones.weights_files import read_tensors
from extract.common.files import open_atomic_writer
from extract.features.finetune_metadata import METADATA_KEY, FinetuneMetadata


def save_finetuned(
    network: nn.Module, heads: nn.ModuleDict, metadata: FinetuneMetadata, path: Path
) -> None:
    tensors = {f"network.{key}": tensor for key, tensor in get_checkpoint_tensors(network).items()}
    tensors |= heads.state_dict(prefix="heads.")
    # safetensors rejects tensors that are not contiguous or that share storage.
    tensors = {key: tensor.cpu().contiguous().clone() for key, tensor in tensors.items()}
    with open_atomic_writer(path) as file:
        file.write(safetensors.torch.save(tensors, {METADATA_KEY: metadata.model_dump_json()}))


def load_finetuned_backbone(
    family_module: ModuleType, metadata: FinetuneMetadata, path: Path
) -> Backbone:
    name = metadata.backbone
    tensors = read_tensors(path)
    heads = _pop_finetuned_heads(tensors, metadata, path)
    tensors = remove_key_prefix(tensors, "network.")
    if hasattr(family_module, "load_finetuned"):
        network = family_module.load_finetuned(name, tensors, metadata.architecture, path)
    else:
        network = family_module.build_network(name, tensors, metadata.architecture)
        load_strictly(network, tensors, source=path, network_name=name)
    classifier = Classifier(
        dataset="your fine-tuning labels",
        layers=heads,
        load_space_names=lambda space: list(metadata.classes[space]),
        has_background=True,
    )
    return Backbone(
        name,
        str(path),
        network,
        metadata.preprocessing,
        classifier,
        min_frames=metadata.min_frames,
        map_function=family_module.get_map_function(network),
        is_finetuned=True,
        finetuned_on=metadata.trained_on,
    )


def _pop_finetuned_heads(tensors: Tensors, metadata: FinetuneMetadata, path: Path) -> Layers:
    heads = {}
    for space in metadata.classes:
        weight_key = f"heads.{space}.weight"
        bias_key = f"heads.{space}.bias"
        missing_keys = [key for key in (weight_key, bias_key) if key not in tensors]
        raise_for_invalid_keys(
            f"{path} does not hold a classifier for {space}", {"missing": missing_keys}
        )
        heads[space] = build_linear_layer(tensors.pop(weight_key), tensors.pop(bias_key))
    return heads
