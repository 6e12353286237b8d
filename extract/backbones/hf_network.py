"""A transformers model as a backbone's network."""

import json
from typing import Any

from torch import Tensor, nn

from extract.backbones.backbone import CONVNET_STRIDE
from extract.backbones.divided_attention import compute_class_token, compute_patch_tokens
from extract.backbones.feature_maps import (
    CONVNET_STAGE_COUNT,
    MapFunction,
    average_video_tokens,
    flatten_cells,
    normalize_tokens,
    select_block_depths,
)
from extract.backbones.state_dicts import Tensors

# The class token of these model types was trained. Most of their checkpoints have no pooler.
_CLASS_TOKEN_MODEL_TYPES = {"vit", "deit", "vivit", "timesformer"}
# Model types that accept other input sizes. They are listed rather than probed, so that a
# transformers release cannot change a recipe. Adding one changes its default recipe.
_CONVNET_MODEL_TYPES = {"resnet", "convnext", "convnextv2", "regnet"}
_INTERPOLATING_MODEL_TYPES = {"vit", "dinov2", "dinov2_with_registers"}
# Image transformers whose tokens end with those of the patches. Adding one changes its default.
_PATCH_TOKEN_MODEL_TYPES = _INTERPOLATING_MODEL_TYPES | {
    "deit",
    "beit",
    "dinov3_vit",
    "clip_vision_model",
    "siglip_vision_model",
}
_TUBELET_MODEL_TYPES = {"videomae", "vivit", "vjepa2"}  # their tokens are in the order of time


def get_size_multiple(config: Any) -> int | None:
    """Return None if the model needs its native input size."""
    if config.model_type in _CONVNET_MODEL_TYPES:
        return CONVNET_STRIDE
    if config.model_type not in _INTERPOLATING_MODEL_TYPES:
        return None
    # The interpolation of position embeddings assumes a square grid of square patches.
    is_square = isinstance(config.image_size, int) and isinstance(config.patch_size, int)
    return config.patch_size if is_square else None


def get_clip_frame_count(config: Any) -> int | None:
    """Return None for an image model."""
    return getattr(config, "num_frames", None) or getattr(config, "frames_per_clip", None)


class HubNetwork(nn.Module):
    """Outputs the classifier's input, or else the class token, pooled output or mean token."""

    def __init__(self, model: Any, *, is_video: bool) -> None:
        super().__init__()
        self.model = model
        self.is_video = is_video
        # None for fine-tuned weights, whose file stores the configuration.
        self.architecture_digest: str | None = None
        self.config_mtime_ns = 0  # of a local directory's config.json

    @property
    def architecture(self) -> dict[str, str]:
        """What `load_finetuned` needs to rebuild the model."""
        config = json.loads(self.model.config.to_json_string(use_diff=False))
        config.pop("_name_or_path", None)  # a directory on the user's machine
        return {"class": type(self.model).__name__, "config": json.dumps(config, sort_keys=True)}

    def get_checkpoint_tensors(self) -> Tensors:
        """Return the state dict in the hub's layout, which every transformers release converts."""
        from transformers.core_model_loading import revert_weight_conversion

        tensors = revert_weight_conversion(self.model, self.model.state_dict())
        return {f"model.{key}": tensor for key, tensor in tensors.items()}

    def forward(self, clips: Tensor) -> Tensor:
        pixels = clips.transpose(1, 2) if self.is_video else clips[:, :, 0]
        if hasattr(self.model, "get_vision_features"):  # V-JEPA 2, without running its predictor
            return self.model.get_vision_features(pixels).mean(1)
        if _has_divided_attention(self.model.config):
            return compute_class_token(self.model.base_model, pixels)
        output = self.run_model(pixels)
        if "logits" in output:  # these are features, as the classifier is an nn.Identity
            return output.logits.flatten(1)
        if self.model.config.model_type in _CLASS_TOKEN_MODEL_TYPES:
            return output.last_hidden_state[:, 0]
        if output.get("pooler_output") is not None:
            return output.pooler_output.flatten(1)
        return output.last_hidden_state.mean(1)

    def run_model(self, pixels: Tensor, **options: bool) -> Any:
        config = self.model.config
        if config.model_type == "vit" and get_size_multiple(config):  # DINOv2 always interpolates
            is_native_size = pixels.shape[-2:] == (config.image_size, config.image_size)
            options["interpolate_pos_encoding"] = not is_native_size
        return self.model(pixels, **options)


def get_map_function(network: HubNetwork) -> MapFunction | None:
    config = network.model.config
    if config.model_type in _CONVNET_MODEL_TYPES:
        return _compute_convnet_maps
    if config.model_type in _PATCH_TOKEN_MODEL_TYPES and isinstance(config.patch_size, int):
        return _compute_token_maps
    if config.model_type in _TUBELET_MODEL_TYPES or _has_divided_attention(config):
        return _compute_video_maps
    return None


def _has_divided_attention(config: Any) -> bool:
    return getattr(config, "attention_type", None) == "divided_space_time"


def _compute_convnet_maps(network: HubNetwork, clips: Tensor) -> list[Tensor]:
    hidden_states = network.run_model(clips[:, :, 0], output_hidden_states=True).hidden_states
    return [flatten_cells(feature_map) for feature_map in hidden_states[-CONVNET_STAGE_COUNT:]]


def _compute_token_maps(network: HubNetwork, clips: Tensor) -> list[Tensor]:
    config = network.model.config
    patch_count = _count_frame_patches(config, clips)
    # Without the option, some model types apply their final norm to the last hidden state.
    output = network.run_model(
        clips[:, :, 0], output_hidden_states=True, tie_last_hidden_states=False
    )
    return [
        normalize_tokens(output.hidden_states[depth][:, -patch_count:])  # index 0 is the embedding
        for depth in select_block_depths(config.num_hidden_layers)
    ]


def _compute_video_maps(network: HubNetwork, clips: Tensor) -> list[Tensor]:
    model = network.model.base_model
    pixels = clips.transpose(1, 2)
    if _has_divided_attention(model.config):
        tokens = compute_patch_tokens(model, pixels)
    elif model.config.model_type == "vjepa2":
        tokens = model.get_vision_features(pixels)
    else:
        class_token_count = int(model.config.model_type in _CLASS_TOKEN_MODEL_TYPES)
        tokens = model(pixels).last_hidden_state[:, class_token_count:]
    return [average_video_tokens(tokens, _count_frame_patches(model.config, clips))]


def _count_frame_patches(config: Any, clips: Tensor) -> int:
    height, width = clips.shape[-2:]
    if config.model_type == "vivit":
        _, patch_height, patch_width = config.tubelet_size
    else:
        patch_height = patch_width = config.patch_size
    return (height // patch_height) * (width // patch_width)
