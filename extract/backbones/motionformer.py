"""Motionformer, from the authors' weights files."""

from typing import Any

from torch import nn

from extract.backbones.backbone import Backbone, create_square_preprocessing
from extract.backbones.classifiers import identify_action_classifier
from extract.backbones.feature_maps import MapFunction
from extract.backbones.motionformer_network import DIMENSION, FRAMES_PER_TIME_STEP, Motionformer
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


def _create_release(file_stem: str, *, classes: str | None, gflop: int) -> Release:
    return Release(
        urls=(f"{FACEBOOK_URL}/motionformer/{file_stem}.pyth",),
        licence="CC BY-NC 4.0",
        classes=classes,
        dimension=DIMENSION,
        gflop=gflop,
    )


RELEASES = {
    "motionformer": {
        "kinetics400": _create_release("k400_motionformer_224_16x4", classes=KINETICS, gflop=380),
        "kinetics600": _create_release("k600_motionformer_224_16x4", classes=None, gflop=380),
        "epic100": _create_release("ek_motionformer_224_16x4", classes=EPIC, gflop=380),
        "epic100-long": _create_release("ek_motionformer_224_32x3", classes=EPIC, gflop=931),
        "epic100-336": _create_release("ek_motionformer_336_16x4", classes=EPIC, gflop=1088),
    }
}
_KEY_RULES: KeyRules = {r"^patch_embed\.": None}  # a 2D embedding that upstream never calls
_SPACES_BY_HEAD = {"head": "action", "head0": "verb", "head1": "noun"}


def build_backbone(name: str, weights: Weights) -> Backbone:
    path = weights.path
    checkpoint = read_checkpoint(path)
    tensors = rename_keys(find_state_dict(checkpoint, path), _KEY_RULES)
    heads = pop_heads(tensors, _SPACES_BY_HEAD, DIMENSION)
    network = build_network(name, tensors, {})
    load_strictly(network, tensors, source=path, network_name="Motionformer")
    # The 336-pixel model has the same tensor shapes as the 224-pixel models.
    is_336_pixels = "_336_" in path.name or "TRAIN_CROP_SIZE: 336" in str(checkpoint.get("cfg"))
    size = 336 if is_336_pixels else 224
    frame_count = FRAMES_PER_TIME_STEP * _count_time_steps(tensors)
    preprocessing = create_square_preprocessing(
        resize=size, crop=size, mean=0.5, std=0.5, frames=frame_count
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
        map_function=get_map_function(network),
    )


def build_network(name: str, tensors: Tensors, architecture: dict[str, Any]) -> nn.Module:
    return build_uninitialized(lambda: Motionformer(_count_time_steps(tensors)))


def get_map_function(network: nn.Module) -> MapFunction:
    return Motionformer.compute_maps


def _count_time_steps(tensors: Tensors) -> int:
    """Return 16 or 8. `load_strictly` reports a missing `temp_embed`, or any other length."""
    time_embeddings = tensors.get("temp_embed")
    is_long = time_embeddings is not None and time_embeddings.shape[1:2] == (16,)
    return 16 if is_long else 8
