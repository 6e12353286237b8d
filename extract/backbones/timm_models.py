"""Any timm image model. A row is the mean of its features over a few frames of the window."""

import math
import re
from pathlib import Path
from typing import Any, Literal

import timm
import torch
from timm.data import ImageNetInfo, infer_imagenet_subset, resolve_model_data_config
from timm.models import Beit, Eva, VisionTransformer
from torch import Tensor, nn

from extract.backbones.backbone import CONVNET_STRIDE, IMAGE_MODEL_FRAME_COUNT, Backbone
from extract.backbones.classifiers import MODEL_DATASET, Classifier
from extract.backbones.downloads import create_hub_error, summarize_error
from extract.backbones.feature_maps import (
    CONVNET_STAGE_COUNT,
    MapFunction,
    flatten_cells,
    normalize_tokens,
    select_block_depths,
)
from extract.backbones.releases import IMAGENET, Release, Weights
from extract.backbones.state_dicts import Tensors, remove_key_prefix
from extract.backbones.weights_files import read_tensors
from extract.common.errors import CommandError
from extract.features.preprocessing import Preprocessing

RELEASES = {
    "timm:": {"pretrained": Release(licence="see its model card", classes="ImageNet, for most")}
}
_FITS_BY_CROP_MODE: dict[str, Literal["squash", "inside"]] = {
    "squash": "squash",
    "border": "inside",
}
_MAX_SUGGESTIONS = 5
# Architectures that accept any input size. They are listed rather than probed, so that a timm
# release cannot change a recipe. Adding one changes its default recipe.
_CONVNET_ARCHITECTURES = re.compile(
    r"(wide_|se|eca|test_)?resne[xs]?t|convnext|densenet|regnet[xy]_"
    r"|(tf_)?(efficientnet(v2)?_|mobilenet(v[123]|v4_conv))"
)


class _TimmNetwork(nn.Module):
    """Outputs the input of the model's last layer, for clips of one frame."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, clips: Tensor) -> Tensor:
        feature_maps = self.model.forward_features(clips[:, :, 0])
        return self.model.forward_head(feature_maps, pre_logits=True).flatten(1)


def build_backbone(name: str, weights: Weights) -> Backbone:
    model_name = name.removeprefix("timm:")
    tensors = read_tensors(weights.path) if weights.paths else None
    model = create_model(model_name, tensors=tensors, source=weights.name)
    config = model.pretrained_cfg
    if ":" not in model_name and config.get("tag"):  # timm's default tag may change
        model_name = f"{config['architecture']}.{config['tag']}"
    preprocessing = read_preprocessing(model)
    network = _TimmNetwork(model).eval()
    classifier = build_classifier(model) if _has_linear_head(network, preprocessing) else None
    size_multiple = CONVNET_STRIDE if _CONVNET_ARCHITECTURES.match(config["architecture"]) else None
    return Backbone(
        f"timm:{model_name}",
        weights.name,
        network,
        preprocessing,
        classifier,
        size_multiple=size_multiple,
        map_function=get_map_function(network),
    )


def get_map_function(network: _TimmNetwork) -> MapFunction | None:
    if _CONVNET_ARCHITECTURES.match(network.model.pretrained_cfg["architecture"]):
        return _compute_convnet_maps
    if isinstance(network.model, VisionTransformer | Beit | Eva):
        return _compute_token_maps
    return None


def _compute_convnet_maps(network: _TimmNetwork, clips: Tensor) -> list[Tensor]:
    feature_maps = network.model.forward_intermediates(
        clips[:, :, 0], indices=CONVNET_STAGE_COUNT, intermediates_only=True
    )
    return [flatten_cells(feature_map) for feature_map in feature_maps]


def _compute_token_maps(network: _TimmNetwork, clips: Tensor) -> list[Tensor]:
    block_indices = [depth - 1 for depth in select_block_depths(len(network.model.blocks))]
    patch_tokens = network.model.forward_intermediates(
        clips[:, :, 0], indices=block_indices, output_fmt="NLC", intermediates_only=True
    )
    return [normalize_tokens(tokens) for tokens in patch_tokens]


def load_finetuned(
    name: str, tensors: Tensors, architecture: dict[str, Any], path: Path
) -> nn.Module:
    """Load `tensors` through timm, which converts the names that older releases used."""
    state_dict = remove_key_prefix(tensors, "model.")
    model = create_model(name.removeprefix("timm:"), tensors=state_dict, source=str(path))
    return _TimmNetwork(model).eval()


def create_model(name: str, *, tensors: Tensors | None = None, source: str = "") -> Any:
    """Build a timm model with the hub's weights, or with `tensors` read from `source`."""
    overlay: dict[str, Any] = {}
    if ":" in name:  # "hf-hub:owner/model" or "local-dir:directory"
        model_id = name.partition(":")[2]
    else:
        config = _get_pretrained_config(name, needs_weights=not tensors)
        model_id = config.hf_hub_id or f"timm/{name}"
        if tensors and isinstance(config.classifier, str):  # a file may have any class count
            head_weight = tensors.get(f"{config.classifier}.weight")
            overlay["num_classes"] = 0 if head_weight is None else len(head_weight)
    if tensors is not None:
        overlay |= {"state_dict": tensors, "custom_load": False}
    try:
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay).eval()
    except Exception as error:  # the hub client and timm's converters raise many exception types
        if tensors is None:
            raise create_hub_error(model_id, error) from error
        raise CommandError(
            f"{source} does not hold weights for {name}: {summarize_error(error)}"
        ) from error


def read_preprocessing(model: Any) -> Preprocessing:
    """Convert the model's evaluation transform."""
    config = resolve_model_data_config(model)
    _, height, width = config["input_size"]
    crop_fraction = config["crop_pct"]
    is_padded = config["crop_mode"] == "border"
    return Preprocessing(
        resize=(math.floor(height / crop_fraction), math.floor(width / crop_fraction)),
        crop=(height, width),
        fit=_FITS_BY_CROP_MODE.get(config["crop_mode"], "cover"),
        fill=tuple(round(255 * mean) if is_padded else 0 for mean in config["mean"]),
        interpolation="bilinear" if config["interpolation"] == "bilinear" else "bicubic",
        mean=config["mean"],
        std=config["std"],
        frames=IMAGE_MODEL_FRAME_COUNT,
        frame_by_frame=True,
    )


def build_classifier(model: Any) -> Classifier | None:
    """Return None if the class names are unknown."""
    head = model.get_classifier()
    if names := model.pretrained_cfg.get("label_names"):
        dataset = MODEL_DATASET
    elif subset := infer_imagenet_subset(model):
        dataset = IMAGENET
        names = _load_imagenet_names(subset)
    else:
        return None
    if len(names) != head.out_features:
        return None
    return Classifier(
        dataset=dataset,
        layers={"action": head},
        load_space_names=lambda _space: list(names),
        class_kind="objects",
    )


def _get_pretrained_config(name: str, *, needs_weights: bool) -> Any:
    try:
        config = timm.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError:
        config = None
    if config is not None and (config.has_weights or not needs_weights):
        return config
    architecture = name.partition(".")[0]
    suggestions = timm.list_pretrained(f"{architecture}*")[:_MAX_SUGGESTIONS]
    hint = f"Try {', '.join(suggestions)}." if suggestions else "See https://huggingface.co/timm."
    raise CommandError(f"timm has no pretrained model {name!r}. {hint}")


def _load_imagenet_names(subset: str) -> list[str]:
    """Return the first synonym of each class."""
    dataset_info = ImageNetInfo(subset)
    descriptions = map(dataset_info.index_to_description, range(dataset_info.num_classes()))
    return [description.split(",")[0] for description in descriptions]


@torch.no_grad()
def _has_linear_head(network: _TimmNetwork, preprocessing: Preprocessing) -> bool:
    """Whether one linear layer on the cached features reproduces the model's logits."""
    head = network.model.get_classifier()
    if not isinstance(head, nn.Linear):
        return False
    height, width = preprocessing.crop
    clip = torch.linspace(-1, 1, width).expand(1, 3, 1, height, width)
    features = network(clip)
    if features.shape[1] != head.in_features:
        return False
    return torch.allclose(head(features), network.model(clip[:, :, 0]), atol=1e-3)
