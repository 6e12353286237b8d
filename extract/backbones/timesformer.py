"""TimeSformer on transformers' network: from the hub, from the authors' files, or from ViT."""

from dataclasses import replace
from pathlib import Path

import torch

from extract.backbones import hf_loading, hf_network
from extract.backbones.backbone import Backbone, create_square_preprocessing
from extract.backbones.classifiers import identify_action_classifier
from extract.backbones.downloads import create_hub_error
from extract.backbones.hf_network import HubNetwork
from extract.backbones.inflation import inflate_vit
from extract.backbones.releases import IMAGENET, KINETICS, Release, Weights
from extract.backbones.state_dicts import (
    KeyRules,
    Tensors,
    load_strictly,
    pop_heads,
    remove_key_prefix,
    rename_keys,
)
from extract.backbones.weights_files import read_tensors

DIMENSION = 768

HUB_IDS = {
    "kinetics400": "facebook/timesformer-base-finetuned-k400",
    "kinetics600": "facebook/timesformer-base-finetuned-k600",
    "imagenet": "google/vit-base-patch16-224",
}


def _create_release(*, licence: str, classes: str) -> Release:
    return Release(licence=licence, classes=classes, dimension=DIMENSION, gflop=364)


RELEASES = {
    "timesformer": {
        "kinetics400": _create_release(licence="CC BY-NC 4.0", classes=KINETICS),
        "kinetics600": _create_release(licence="CC BY-NC 4.0", classes="Kinetics-600"),
        "imagenet": _create_release(licence="Apache-2.0", classes=IMAGENET),
    }
}
# The values that the authors train with.
_PREPROCESSING = create_square_preprocessing(resize=224, crop=224, mean=0.45, std=0.225, frames=8)
_SPACES_BY_HEAD = {"head": "action", "classifier": "action"}
# From the authors' keys to transformers'. Only the first rule matches a transformers key.
_KEY_RULES: KeyRules = {
    r"^(model|timesformer)\.": "",
    r"^cls_token": "embeddings.cls_token",
    r"^pos_embed": "embeddings.position_embeddings",
    r"^time_embed": "embeddings.time_embeddings",
    r"^patch_embed\.proj\.": "embeddings.patch_embeddings.projection.",
    r"^norm\.": "layernorm.",
    r"^blocks\.": "encoder.layer.",
    r"\.norm1\.": ".layernorm_before.",
    r"\.norm2\.": ".layernorm_after.",
    r"\.mlp\.fc1\.": ".intermediate.dense.",
    r"\.mlp\.fc2\.": ".output.dense.",
    r"attn\.qkv\.": "attention.attention.qkv.",
    r"attn\.proj\.": "attention.output.dense.",
    r"\.temporal_norm1\.": ".temporal_layernorm.",
    r"\.temporal_fc\.": ".temporal_dense.",
}

load_finetuned = hf_loading.load_finetuned
get_map_function = hf_network.get_map_function


def build_backbone(name: str, weights: Weights) -> Backbone:
    if weights.name == "imagenet":
        return _build_inflated_backbone(name)
    if weights.release or weights.paths[0].is_dir():
        return _build_hub_backbone(name, weights)
    path = weights.path
    tensors = rename_keys(read_tensors(path), _KEY_RULES)
    heads = pop_heads(tensors, _SPACES_BY_HEAD, DIMENSION)
    network = _load_base_network(tensors, source=path)
    classifier = identify_action_classifier(heads, path.parent)
    return Backbone(
        name,
        weights.name,
        network,
        _PREPROCESSING,
        classifier,
        map_function=get_map_function(network),
    )


def _build_hub_backbone(name: str, weights: Weights) -> Backbone:
    source = HUB_IDS.get(weights.name, weights.name)
    hub_model = hf_loading.load_hub_model(source)
    config = hub_model.network.model.config
    if config.model_type != "timesformer":
        reason = f"its model_type is {config.model_type}, expected timesformer"
        raise hf_loading.create_unsupported_error(source, reason)
    classifier = hub_model.classifier
    if classifier and weights.release:
        classifier = replace(classifier, dataset=str(weights.release.classes))
    size = (config.image_size, config.image_size)
    preprocessing = _PREPROCESSING.apply_overrides(resize=size, crop=size, frames=config.num_frames)
    return Backbone(
        name,
        weights.name,
        hub_model.network,
        preprocessing,
        classifier,
        map_function=get_map_function(hub_model.network),
    )


def _build_inflated_backbone(name: str) -> Backbone:
    from huggingface_hub import hf_hub_download
    from transformers import AutoConfig

    model_id = HUB_IDS["imagenet"]
    try:
        path = Path(hf_hub_download(model_id, "model.safetensors"))
        config = AutoConfig.from_pretrained(model_id)
    except Exception as error:  # the hub client raises many exception types
        raise create_hub_error(model_id, error) from error
    vit_tensors = remove_key_prefix(read_tensors(path), "vit.")
    head = pop_heads(vit_tensors, _SPACES_BY_HEAD, DIMENSION)["action"]
    tensors = inflate_vit(
        vit_tensors, layer_count=config.num_hidden_layers, frame_count=_PREPROCESSING.frames
    )
    network = _load_base_network(tensors, source=model_id)
    preprocessing = _PREPROCESSING.apply_overrides(mean=(0.5,) * 3, std=(0.5,) * 3)
    classifier = hf_loading.build_classifier(head, config, dataset=IMAGENET, is_video=False)
    return Backbone(
        name, "imagenet", network, preprocessing, classifier, map_function=get_map_function(network)
    )


def _load_base_network(tensors: Tensors, *, source: Path | str) -> HubNetwork:
    from transformers import TimesformerConfig, TimesformerModel

    # Not `build_uninitialized`: the constructor reads a tensor's values, which meta tensors lack.
    with torch.random.fork_rng([]):
        model = TimesformerModel(TimesformerConfig())
    network_name = "TimeSformer (base, divided attention, 8 frames)"
    load_strictly(model, tensors, source=source, network_name=network_name)
    return HubNetwork(model, is_video=True).eval()
