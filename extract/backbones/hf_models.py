"""transformers' video and image encoders, from the hub or a directory."""

import json
from pathlib import Path
from typing import Any

import torch

from extract.backbones import hf_loading, hf_network
from extract.backbones.backbone import IMAGE_MODEL_FRAME_COUNT, Backbone
from extract.backbones.hf_loading import create_unsupported_error, load_hub_model, translate_errors
from extract.backbones.hf_network import HubNetwork, get_clip_frame_count, get_size_multiple
from extract.backbones.hf_preprocessing import infer_preprocessing
from extract.backbones.releases import Release, Weights
from extract.common.errors import CommandError
from extract.common.files import expand_user
from extract.features.preprocessing import Preprocessing
from extract.features.recipe import hash_json

RELEASES = {
    "hf:": {
        "pretrained": Release(licence="see its model card", classes="its own, if it has a head")
    }
}
# Keys of config.json that do not affect the features.
_IGNORED_CONFIG_KEYS = {"transformers_version", "id2label", "label2id", "dtype", "torch_dtype"}

load_finetuned = hf_loading.load_finetuned
get_map_function = hf_network.get_map_function


def build_backbone(name: str, weights: Weights) -> Backbone:
    source = name.removeprefix("hf:")
    weights_name = weights.name
    is_directory_name = expand_user(source).is_dir()
    if weights.paths:
        if not Path(weights.name).is_dir():
            raise CommandError(f"--weights must be a directory for {name}, not {weights.name}.")
        source = weights.name
    elif is_directory_name:
        source = str(expand_user(source).absolute())
        weights_name = source
    hub_model = load_hub_model(source)
    network = hub_model.network
    config = network.model.config
    _record_config_file(network, source)
    preprocessing = _load_preprocessing(network, source)
    if not network.is_video:  # supported video models are few, and slow to run
        _check_deterministic_output(network, preprocessing, source)
    if is_directory_name:  # a directory may move, so its path must not identify the features
        name = f"hf:{config.model_type}"
    min_frames = config.tubelet_size if config.model_type == "vjepa2" else None
    return Backbone(
        name,
        weights_name,
        network,
        preprocessing,
        hub_model.classifier,
        min_frames=min_frames,
        size_multiple=get_size_multiple(config),
        map_function=get_map_function(network),
    )


def _record_config_file(network: HubNetwork, source: str) -> None:
    """Set `architecture_digest` and `config_mtime_ns` of `network` from config.json."""
    from transformers.utils import cached_file

    with translate_errors(source):
        config_path = Path(str(cached_file(source, "config.json", local_files_only=True)))
        # Not the loaded configuration, to which each transformers release adds its defaults.
        network.architecture_digest = _compute_config_digest(config_path.read_text("utf-8"))
        if Path(source).is_dir():
            network.config_mtime_ns = config_path.stat().st_mtime_ns


def _compute_config_digest(config_json: str) -> str:
    def drop_ignored_keys(values: dict[str, Any]) -> dict[str, Any]:
        keys = values.keys() - _IGNORED_CONFIG_KEYS
        return {key: values[key] for key in keys if not key.startswith("_")}

    return hash_json(json.loads(config_json, object_hook=drop_ignored_keys))[:16]


def _load_preprocessing(network: HubNetwork, source: str) -> Preprocessing:
    frame_count = get_clip_frame_count(network.model.config) or IMAGE_MODEL_FRAME_COUNT
    with translate_errors(source):
        preprocessing = infer_preprocessing(
            source, is_video=network.is_video, frame_count=frame_count
        )
    if preprocessing is None:
        reason = "its processor does more than scale, crop and normalise"
        raise create_unsupported_error(source, reason)
    return preprocessing


@torch.no_grad()
def _check_deterministic_output(
    network: HubNetwork, preprocessing: Preprocessing, source: str
) -> None:
    """Run an image model twice. A user can name any model, and some mask patches at random."""
    frame_count, height, width, _ = preprocessing.input_shape
    clip = torch.linspace(-1, 1, width).expand(1, 3, frame_count, height, width)
    with translate_errors(source):
        first_features = network(clip)
        second_features = network(clip)
    if first_features.ndim != 2 or not torch.allclose(first_features, second_features, atol=1e-4):
        reason = "its output for an image is not one deterministic vector"
        raise create_unsupported_error(source, reason)
