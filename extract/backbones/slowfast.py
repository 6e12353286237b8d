"""SlowFast R50 8x8 on pytorchvideo's network, from its weights files or PySlowFast's."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from extract.backbones.backbone import CONVNET_STRIDE, Backbone, create_square_preprocessing
from extract.backbones.classifiers import identify_action_classifier
from extract.backbones.feature_maps import MapFunction, flatten_cells
from extract.backbones.inflation import inflate_resnet
from extract.backbones.pytorchvideo_import import slowfast_r50
from extract.backbones.releases import EPIC, FACEBOOK_URL, IMAGENET, KINETICS, Release, Weights
from extract.backbones.state_dicts import (
    KeyRules,
    Tensors,
    build_linear_layer,
    build_uninitialized,
    load_strictly,
    pop_heads,
    rename_keys,
)
from extract.backbones.weights_files import read_tensors

DIMENSION = 2304

_FRAME_COUNT = 32
_SLOW_FRAME_INDICES = [0, 4, 8, 13, 17, 22, 26, 31]  # upstream's torch.linspace(0, 31, 8).long()
_IMAGENET_MODEL_NAME = "resnet50.a1_in1k"
_KINETICS_URL = (
    f"{FACEBOOK_URL}/pytorchvideo/model_zoo/kinetics/SLOWFAST_8x8_R50.pyth"
    "#sha256=454f39e1c1f985df2bee2aa27887ed53ff56e74ed8b8cca11203a1a1264d7cc2"
)
_EPIC_URL = "https://www.dropbox.com/s/uxb6i2xkn91xqzi/SlowFast.pyth?dl=1"
RELEASES = {
    "slowfast": {
        "kinetics400": Release(
            urls=(_KINETICS_URL,),
            licence="Apache-2.0",
            classes=KINETICS,
            dimension=DIMENSION,
            gflop=131,
        ),
        "epic100": Release(
            urls=(_EPIC_URL,),
            licence="CC BY-NC-SA 4.0",
            classes=EPIC,
            dimension=DIMENSION,
            gflop=131,
        ),
        "imagenet": Release(licence="Apache-2.0", classes=IMAGENET, dimension=DIMENSION, gflop=101),
    }
}
_SPACES_BY_HEAD = {
    "blocks.6.proj": "action",
    "head.projection": "action",
    "head.projection_verb": "verb",
    "head.projection_noun": "noun",
}
# From PySlowFast's keys to pytorchvideo's, which no rule matches.
_KEY_RULES: KeyRules = {
    r"^s(\d)": lambda match: f"blocks.{int(match[1]) - 1}",
    r"\.pathway(\d)_stem\.": r".multipathway_blocks.\1.",
    r"\.pathway(\d)_res(\d+)\.": r".multipathway_blocks.\1.res_blocks.\2.",
    r"_fuse\.": ".multipathway_fusion.",
    r"\.conv_f2s\.": ".conv_fast_to_slow.",
    r"\.bn\.": ".norm.",
    r"\.branch1\.": ".branch1_conv.",
    r"\.branch1_bn\.": ".branch1_norm.",
    r"\.branch2\.([abc])\.": r".branch2.conv_\1.",
    r"\.branch2\.([abc])_bn\.": r".branch2.norm_\1.",
}


class SlowFast(nn.Module):
    """Outputs the global mean of each pathway: 2048 slow channels, then 256 fast channels."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks = slowfast_r50().blocks[:5]  # without the pool and the head

    def forward(self, clips: Tensor) -> Tensor:
        pathways = self._run_blocks(clips)
        return torch.cat([pathway.float().mean((2, 3, 4)) for pathway in pathways], dim=1)

    def compute_maps(self, clips: Tensor) -> list[Tensor]:
        return [flatten_cells(pathway.float().mean(2)) for pathway in self._run_blocks(clips)]

    def _run_blocks(self, clips: Tensor) -> list[Tensor]:
        # `clips` is channels-last in memory, so indexing in that layout copies whole frames.
        slow_clips = clips.movedim(1, 4)[:, _SLOW_FRAME_INDICES].movedim(4, 1)
        pathways = [slow_clips, clips]
        for block in self.blocks:
            pathways = block(pathways)
        return pathways


def build_backbone(name: str, weights: Weights) -> Backbone:
    if weights.name == "imagenet":
        return _build_inflated_backbone(name)
    path = weights.path
    tensors = read_tensors(path)
    heads = pop_heads(tensors, _SPACES_BY_HEAD, DIMENSION)
    tensors = rename_keys(tensors, _KEY_RULES)
    network = build_network(name, tensors, {})
    load_strictly(network, tensors, source=path, network_name="SlowFast R50 8x8")
    preprocessing = create_square_preprocessing(
        resize=256, crop=256, mean=0.45, std=0.225, frames=_FRAME_COUNT
    )
    # The EPIC-KITCHENS code trains on OpenCV's BGR frames.
    preprocessing = preprocessing.apply_overrides(bgr="verb" in heads)
    classifier = identify_action_classifier(heads, path.parent)
    return Backbone(
        name,
        weights.name,
        network,
        preprocessing,
        classifier,
        size_multiple=CONVNET_STRIDE,
        map_function=get_map_function(network),
    )


def build_network(name: str, tensors: Tensors, architecture: dict[str, Any]) -> nn.Module:
    return build_uninitialized(SlowFast)


def get_map_function(network: nn.Module) -> MapFunction:
    return SlowFast.compute_maps


def _build_inflated_backbone(name: str) -> Backbone:
    from extract.backbones import timm_models

    resnet = timm_models.create_model(_IMAGENET_MODEL_NAME)
    network = build_uninitialized(SlowFast)
    tensors = inflate_resnet(resnet, network)
    load_strictly(network, tensors, source=f"timm:{_IMAGENET_MODEL_NAME}", network_name="ResNet-50")
    # The classifier gives the fast pathway's channels zero weight.
    head_weight = functional.pad(resnet.fc.weight, (0, DIMENSION - resnet.fc.in_features))
    resnet.fc = build_linear_layer(head_weight, resnet.fc.bias)
    preprocessing = timm_models.read_preprocessing(resnet)
    preprocessing = preprocessing.apply_overrides(frames=_FRAME_COUNT, frame_by_frame=False)
    classifier = timm_models.build_classifier(resnet)
    return Backbone(
        name,
        "imagenet",
        network,
        preprocessing,
        classifier,
        size_multiple=CONVNET_STRIDE,
        map_function=get_map_function(network),
    )
