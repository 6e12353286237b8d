"""R(2+1)D with 34 or 18 layers, on torchvision's VideoResNet."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torchvision.models.video import resnet

from extract.backbones.backbone import Backbone
from extract.backbones.classifiers import identify_action_classifier, identify_tsp_classifier
from extract.backbones.feature_maps import MapFunction, flatten_cells
from extract.backbones.releases import ACTIVITYNET, KINETICS, PYTORCH_URL, THUMOS, Release, Weights
from extract.backbones.state_dicts import (
    KeyRules,
    Tensors,
    build_uninitialized,
    load_strictly,
    pop_heads,
    rename_keys,
)
from extract.backbones.weights_files import read_tensors
from extract.common.files import hash_file
from extract.features.preprocessing import Preprocessing

DIMENSION = 512

_IG65M_URL = "https://github.com/moabitcoin/ig65m-pytorch/releases/download/v1.0.0/r2plus1d_34"
_TSP_URL = "https://github.com/HumamAlwassel/TSP/releases/download/model_weights/r2plus1d_34-tsp_on"
_EIGHT_FRAME_HASH = "0aa0550b"
_SPATIAL_STRIDE = 16


def _create_release(url: str, *, classes: str, gflop: int, licence: str = "MIT") -> Release:
    return Release(urls=(url,), licence=licence, classes=classes, dimension=DIMENSION, gflop=gflop)


RELEASES = {
    "r2plus1d": {
        "ig65m": _create_release(
            f"{_IG65M_URL}_clip32_ft_kinetics_from_ig65m-ade133f1.pth", classes=KINETICS, gflop=306
        ),
        "ig65m-8": _create_release(
            f"{_IG65M_URL}_clip8_ft_kinetics_from_ig65m-{_EIGHT_FRAME_HASH}.pth",
            classes=KINETICS,
            gflop=76,
        ),
        "tsp-activitynet": _create_release(
            f"{_TSP_URL}_activitynet-max_gvf-backbone_lr_0.0001-fc_lr_0.002-epoch_5-0d2cf854.pth",
            classes=ACTIVITYNET,
            gflop=153,
        ),
        "tsp-thumos14": _create_release(
            f"{_TSP_URL}_thumos14-max_gvf-backbone_lr_0.0001-fc_lr_0.004-epoch_4-e6a30b2f.pth",
            classes=THUMOS,
            gflop=153,
        ),
    },
    "r2plus1d-18": {
        "kinetics400": _create_release(
            f"{PYTORCH_URL}/r2plus1d_18-91a641e6.pth",
            classes=KINETICS,
            gflop=81,
            licence="BSD-3-Clause",
        )
    },
}
_LAYER_COUNTS = {"r2plus1d": 34, "r2plus1d-18": 18}
_PREPROCESSING = Preprocessing(
    resize=(128, 171),
    crop=(112, 112),
    fit="squash",
    mean=(0.43216, 0.394666, 0.37645),
    std=(0.22803, 0.22145, 0.216989),
    frames=16,
)
_SPACES_BY_HEAD = {"fc": "action", "fc1": "action"}
# From TSP's keys to torchvision's, which no rule matches.
_KEY_RULES: KeyRules = {
    r"^features\.": "",
    r"^fc2\.": None,  # a foreground classifier, which also needs a feature of the whole video
}


def build_backbone(name: str, weights: Weights) -> Backbone:
    path = weights.path
    layer_count = _LAYER_COUNTS[name]
    tensors = read_tensors(path)
    is_tsp = "features.stem.0.weight" in tensors
    heads = pop_heads(tensors, _SPACES_BY_HEAD, DIMENSION)
    tensors = rename_keys(tensors, _KEY_RULES)
    network = build_network(name, tensors, {})
    load_strictly(network, tensors, source=path, network_name=f"R(2+1)D-{layer_count}")
    preprocessing = _PREPROCESSING
    if layer_count == 34 and not is_tsp:
        preprocessing = preprocessing.apply_overrides(frames=_infer_ig65m_frame_count(path))
    identify_classifier = identify_tsp_classifier if is_tsp else identify_action_classifier
    classifier = identify_classifier(heads, path.parent)
    return Backbone(
        name,
        weights.name,
        network,
        preprocessing,
        classifier,
        min_frames=1,
        size_multiple=_SPATIAL_STRIDE,
        map_function=get_map_function(network),
    )


def build_network(name: str, tensors: Tensors, architecture: dict[str, Any]) -> nn.Module:
    return build_uninitialized(_build_resnet34 if _LAYER_COUNTS[name] == 34 else _build_resnet18)


def get_map_function(network: nn.Module) -> MapFunction:
    return _compute_maps


def _compute_maps(network: Any, clips: Tensor) -> list[Tensor]:
    feature_map = network.stem(clips)
    for stage in (network.layer1, network.layer2, network.layer3, network.layer4):
        feature_map = stage(feature_map)
    return [flatten_cells(feature_map.float().mean(2))]


def _infer_ig65m_frame_count(path: Path) -> int:
    """The 8-frame and 32-frame files have the same keys and shapes."""
    is_eight_frames = "clip8" in path.name or hash_file(path).startswith(_EIGHT_FRAME_HASH)
    return 8 if is_eight_frames else 32


def _build_resnet(block_counts: list[int]) -> Any:
    convolution_classes = [resnet.Conv2Plus1D] * len(block_counts)
    network = resnet.VideoResNet(
        resnet.BasicBlock, convolution_classes, block_counts, resnet.R2Plus1dStem
    )
    network.fc = nn.Identity()
    return network


def _build_resnet18() -> nn.Module:
    return _build_resnet([2, 2, 2, 2])


def _build_resnet34() -> nn.Module:
    """Match the Caffe2 network that the 34-layer weights were converted from."""
    network = _build_resnet([3, 4, 6, 3])
    # Caffe2 derives the intermediate channel count per convolution; torchvision does so per block.
    for stage, channels in ((network.layer2, 128), (network.layer3, 256), (network.layer4, 512)):
        stage[0].conv2[0] = resnet.Conv2Plus1D(channels, channels, midplanes=27 * channels // 12)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm3d):
            module.eps = 1e-3
    return network
