"""Omnivore's Swin-B, on torchvision's SwinTransformer3d."""

from typing import Any

from torch import Tensor, nn
from torchvision.models.video import SwinTransformer3d

from extract.backbones.backbone import Backbone
from extract.backbones.classifiers import identify_action_classifier
from extract.backbones.feature_maps import MapFunction, average_video_tokens
from extract.backbones.releases import EPIC, FACEBOOK_URL, KINETICS, Release, Weights
from extract.backbones.state_dicts import (
    KeyRules,
    Tensors,
    build_uninitialized,
    load_strictly,
    pop_heads,
    rename_keys,
)
from extract.backbones.weights_files import find_state_dict, read_checkpoint
from extract.backbones.window_attention import fuse_attention
from extract.features.preprocessing import Preprocessing

DIMENSION = 1024


def _create_release(file_name: str, *, classes: str) -> Release:
    return Release(
        urls=(f"{FACEBOOK_URL}/omnivore/models/{file_name}",),
        licence="CC BY-NC 4.0",
        classes=classes,
        dimension=DIMENSION,
        gflop=617,
    )


RELEASES = {
    "omnivore": {
        "kinetics400": _create_release("swinB_checkpoint.torch", classes=KINETICS),
        "kinetics400-in21k": _create_release("swinB_In21k_checkpoint.torch", classes=KINETICS),
        "epic100": _create_release("swinB_epic_checkpoint.torch", classes=EPIC),
    }
}
_PREPROCESSING = Preprocessing(
    resize=(224, 224),
    crop=(224, 224),
    mean=(0.485, 0.456, 0.406),
    std=(0.229, 0.224, 0.225),
    frames=32,
)
_SPACES_BY_HEAD = {"video.1": "action", "1": "action"}
# From the authors' keys to torchvision's.
_KEY_RULES: KeyRules = {
    r"^depth_patch_embed\.": None,  # used only for depth images
    r"^layers\.(\d)\.blocks\.": lambda match: f"features.{2 * int(match[1])}.",
    r"^layers\.(\d)\.downsample\.": lambda match: f"features.{2 * int(match[1]) + 1}.",
    r"\.mlp\.fc1\.": ".mlp.0.",
    r"\.mlp\.fc2\.": ".mlp.3.",
}


def build_backbone(name: str, weights: Weights) -> Backbone:
    path = weights.path
    checkpoint = read_checkpoint(path)
    tensors = rename_keys(find_state_dict(checkpoint, path), _KEY_RULES)
    network = build_network(name, tensors, {})
    load_strictly(network, tensors, source=path, network_name="Omnivore Swin-B")
    head_tensors = find_state_dict(checkpoint.get("heads", {}), path)
    heads = pop_heads(head_tensors, _SPACES_BY_HEAD, DIMENSION)
    classifier = identify_action_classifier(heads, path.parent)
    return Backbone(
        name,
        weights.name,
        network,
        _PREPROCESSING,
        classifier,
        min_frames=1,
        map_function=get_map_function(network),
    )


def build_network(name: str, tensors: Tensors, architecture: dict[str, Any]) -> nn.Module:
    return build_uninitialized(_build_swin)


def get_map_function(network: nn.Module) -> MapFunction:
    return _compute_maps


def _compute_maps(network: Any, clips: Tensor) -> list[Tensor]:
    tokens = network.features(network.patch_embed(clips))
    _, _, height, width, _ = tokens.shape
    return [average_video_tokens(tokens.flatten(1, 3), height * width)]


def _build_swin() -> nn.Module:
    network = SwinTransformer3d(
        patch_size=[2, 4, 4],
        embed_dim=128,
        depths=[2, 2, 18, 2],
        num_heads=[4, 8, 16, 32],
        window_size=[16, 7, 7],  # torchvision's swin3d_b has [8, 7, 7]
    )
    network.head = nn.Identity()
    return fuse_attention(network)
