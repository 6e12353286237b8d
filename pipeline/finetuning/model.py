"""The network that is fine-tuned: a backbone with one linear head per label space.

The backbone stays in evaluation mode, so batch norm keeps its statistics and a clip's gradient does
not depend on the rest of its batch. The update is therefore independent of the world size.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from detect.labels.records import Labels
from extract.backbones.backbone import Backbone
from extract.runtime.devices import list_native_precisions
from extract.runtime.network import convert_to_channels_last
from extract.runtime.runner import DTYPES
from pipeline.finetuning.clip_loader import Clips
from pipeline.finetuning.settings import FinetuneSettings


class ClipClassifier:
    """Wraps `backbone.network` without copying it, so training updates the backbone."""

    def __init__(
        self,
        backbone: Backbone,
        labels: Labels,
        settings: FinetuneSettings,
        *,
        precision: str,
        device: torch.device,
    ) -> None:
        self.precision = _resolve_precision(precision, device)
        self._device = device
        self._dropout = settings.dropout
        self.network = convert_to_channels_last(backbone.build_uint8_network().to(device))
        _freeze_layers(backbone.network, settings.freeze)
        with torch.no_grad():
            dummy_input = torch.zeros(1, *backbone.preprocessing.input_shape, dtype=torch.uint8)
            feature_dimension = self.network(dummy_input.to(device)).shape[1]
        self.heads = _build_heads(labels, feature_dimension).to(device)

    def compute_logits(self, clips: Clips) -> list[Tensor]:
        """Return [clips, classes + 1] logits per label space. Dropout applies in grad mode."""
        pixels = np.stack([clip_pixels for _, clip_pixels in clips])
        inputs = torch.from_numpy(pixels).to(self._device)
        dtype = DTYPES.get(self.precision)
        with torch.autocast(self._device.type, dtype, enabled=dtype is not None):
            outputs = self.network(inputs.flatten(0, 1))
        features = outputs.float().unflatten(0, inputs.shape[:2]).mean(1)
        if torch.is_grad_enabled():
            features = self._apply_dropout(features, [sample.seed for sample, _ in clips])
        return [head(features) for head in self.heads.values()]

    def _apply_dropout(self, features: Tensor, seeds: list[int]) -> Tensor:
        """Seed the mask per clip, so that it depends on neither the rank nor the batch."""
        random_values = [np.random.default_rng(seed).random(features.shape[1]) for seed in seeds]
        mask = torch.from_numpy(np.stack(random_values) >= self._dropout).to(self._device)
        return features * mask / (1 - self._dropout)


def _resolve_precision(precision: str, device: torch.device) -> str:
    if precision != "auto":
        return precision
    native_precisions = list_native_precisions(device)
    # The last is bf16 where the device supports it, which needs no loss scaling.
    return native_precisions[-1] if native_precisions else "fp32"


def _build_heads(labels: Labels, feature_dimension: int) -> nn.ModuleDict:
    """Return zero-initialised heads, whose last output is the background class."""
    heads = nn.ModuleDict()
    for space, class_count in zip(labels.spaces, labels.class_counts, strict=True):
        heads[space] = nn.Linear(feature_dimension, class_count + 1)
    for parameter in heads.parameters():
        nn.init.zeros_(parameter)
    return heads


def _freeze_layers(network: nn.Module, fraction: float) -> None:
    """Freeze the first `fraction` of the layers that have parameters, in each stream."""
    streams = getattr(network, "networks", {"": network})  # I3D has an RGB and a flow stream
    for stream in streams.values():
        layers = [layer for layer in stream.modules() if list(layer.parameters(recurse=False))]
        frozen_count = math.floor(fraction * len(layers))
        for index, layer in enumerate(layers):
            for parameter in layer.parameters(recurse=False):
                parameter.requires_grad_(index >= frozen_count)
