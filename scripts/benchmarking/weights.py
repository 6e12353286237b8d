"""Weights for every backbone, in the layouts of the released files.

Speed does not depend on their values. Accuracy does, so only pretrained weights can measure it.
"""

from functools import partial
from pathlib import Path

import timm
import torch
from torchvision.models import video

from extract.backbones import load_backbone
from extract.backbones.slowfast import slowfast_r50
from extract.settings import ExtractSettings
from tests.parity import synthetic

TIMM_BACKBONE = "timm:resnet50.a1_in1k"
HF_BACKBONE = "hf:google/vit-base-patch16-224"

_PARITY_CHECKPOINTS = {
    "slowfast": ["slowfast-epic"],
    "r2plus1d": ["r2plus1d34-tsp"],
    "i3d-rgb": ["i3d-rgb"],
    "i3d": ["i3d-rgb", "i3d-flow"],
    "timesformer": ["timesformer-original"],
    "omnivore": ["omnivore-epic"],
    "motionformer": ["motionformer-epic"],
}
_MODEL_BUILDERS = {
    "r2plus1d-18": video.r2plus1d_18,
    "mvit": video.mvit_v2_s,
    TIMM_BACKBONE: partial(timm.create_model, "resnet50", zero_init_last=False),
}
BACKBONES = (*_PARITY_CHECKPOINTS, *_MODEL_BUILDERS, HF_BACKBONE)


def create_pretrained_settings(backbone: str, directory: Path) -> ExtractSettings:
    """Use downloaded ImageNet weights if `backbone` accepts them, and otherwise synthetic ones."""
    torch.manual_seed(0)
    if ":" in backbone:
        return _create_settings(backbone)
    if backbone == "timesformer":
        return _create_settings(backbone, weights="imagenet")
    if backbone != "slowfast":
        return create_synthetic_settings(backbone, directory)
    # Saved in the Kinetics layout, which selects the 256-pixel crop of the default weights.
    model = slowfast_r50()
    inflated_network = load_backbone(backbone, "imagenet").network
    model.load_state_dict(inflated_network.state_dict(), strict=False)
    weights_path = directory / backbone
    torch.save(model.state_dict(), weights_path)
    return _create_settings(backbone, weights=str(weights_path))


def create_synthetic_settings(backbone: str, directory: Path) -> ExtractSettings:
    """Write seeded weights for one of `BACKBONES` to `directory`. Nothing is downloaded."""
    torch.manual_seed(0)
    if backbone in _PARITY_CHECKPOINTS:
        paths = [directory / name for name in _PARITY_CHECKPOINTS[backbone]]
        for path in paths:
            torch.save(synthetic.build_checkpoint(path.name), path)
        return _create_settings(backbone, weights="+".join(map(str, paths)))
    weights_path = directory / backbone.partition(":")[0]
    if backbone == HF_BACKBONE:
        _save_vit_model(weights_path)
    else:
        torch.save(_MODEL_BUILDERS[backbone]().state_dict(), weights_path)
    return _create_settings(backbone, weights=str(weights_path))


def _save_vit_model(directory: Path) -> None:
    from transformers import ViTConfig, ViTImageProcessor, ViTModel

    ViTModel(ViTConfig(), add_pooling_layer=False).save_pretrained(directory)
    ViTImageProcessor().save_pretrained(directory)


def _create_settings(backbone: str, weights: str | None = None) -> ExtractSettings:
    """Select the centre crop and mean pooling, which the baseline uses too."""
    settings = ExtractSettings(backbone=backbone, crop="center", pooling="mean")
    return settings.apply_overrides(weights=weights)
