"""The detector network: feature standardization, a neck, and heads shared by all levels."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from detect.models import change
from detect.models.layers import ConvStack, TemporalConv
from detect.models.necks import check_pyramid_shapes, get_neck_class
from detect.models.settings import ModelSettings

_INITIAL_CLASS_PROBABILITY = 0.01
_INITIAL_DISTANCE_STRIDES = 2
_MIN_BFLOAT16_WIDTH = 256
_CHANGE_ONLY_PROBABILITY = 0.25  # that a training crop has all its features zeroed
_BYTE_VALUE_COUNT = 256


@dataclass(frozen=True)
class Predictions:
    """One prediction per point of the pyramid. Times are in feature rows."""

    logits: Tensor  # [batch, points, the concatenated classes of all label spaces]
    distances: Tensor  # [batch, points, 2], to the start and to the end
    mask: Tensor  # [batch, points]; false for padding
    positions: Tensor  # [points]
    levels: Tensor  # [points]


class Detector(nn.Module):
    feature_mean: Tensor
    feature_scale: Tensor

    def __init__(self, settings: ModelSettings, dimension: int, class_count: int) -> None:
        super().__init__()
        if settings.width is None or settings.levels is None:
            raise ValueError("settings.width and settings.levels must be resolved, not None")
        width = settings.width
        self.level_count = settings.levels
        self._settings = settings
        self._allows_bfloat16 = width >= _MIN_BFLOAT16_WIDTH and settings.precision == "auto"
        self._dropout_threshold = int(_BYTE_VALUE_COUNT * settings.feature_dropout)
        self.register_buffer("feature_mean", torch.zeros(dimension))
        self.register_buffer("feature_scale", torch.ones(dimension))
        self.change = change.ChangeEmbedding() if settings.change_input else None
        neck_dimension = dimension + change.WIDTH if settings.change_input else dimension
        self.neck = get_neck_class(settings)(neck_dimension, width, self.level_count, settings)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(self.level_count))
        self.towers = nn.ModuleList(ConvStack(width, width) for _ in range(settings.towers))
        self.classes = TemporalConv(width, class_count, bias=True)
        self.boundaries = TemporalConv(width, 2, bias=True)
        self.level_scales = nn.Parameter(torch.ones(self.level_count))
        initial_logit = -math.log(1 / _INITIAL_CLASS_PROBABILITY - 1)
        nn.init.constant_(self.classes.get_parameter("bias"), initial_logit)
        nn.init.constant_(self.boundaries.get_parameter("bias"), _INITIAL_DISTANCE_STRIDES)

    @property
    def device(self) -> torch.device:
        return self.feature_mean.device

    def predict_videos(self, videos: list[Tensor]) -> Predictions:
        """Pad and run on [rows, dimension] features, in bfloat16 where that is faster."""
        device = self.device
        features = nn.utils.rnn.pad_sequence(videos, batch_first=True).to(device)
        row_counts = torch.tensor([len(video) for video in videos], device=device)
        uses_bfloat16 = self._allows_bfloat16 and _has_native_bfloat16(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=uses_bfloat16):
            return self(features, row_counts)

    def forward(self, features: Tensor, row_counts: Tensor) -> Predictions:
        """`features` is [batch, rows, dimension]. Video i has `row_counts[i]` unpadded rows."""
        row_indices = torch.arange(features.shape[1], device=features.device)
        row_mask = (row_indices < row_counts[:, None]).unsqueeze(2)
        neck_inputs = self._build_neck_inputs(features, row_counts)
        pyramid = self.neck(neck_inputs, row_mask)
        if self._settings.has_custom_neck:
            check_pyramid_shapes(pyramid, neck_inputs, self._settings)
        normalized = [norm(outputs) for norm, outputs in zip(self.norms, pyramid, strict=True)]
        hidden = _concatenate_levels(normalized)

        strides = [2**level for level in range(self.level_count)]
        mask = _concatenate_levels([row_mask[:, ::stride] for stride in strides])
        grids = [row_indices[None, ::stride, None] for stride in strides]
        level_grids = [torch.full_like(grid, level) for level, grid in enumerate(grids)]
        levels = _concatenate_levels(level_grids).flatten()

        # A one-hot product, because the gradient of indexing is nondeterministic on CUDA.
        one_hot_levels = functional.one_hot(levels, self.level_count)
        scales = (one_hot_levels * self.level_scales).sum(1, keepdim=True)
        tower_outputs = [tower(hidden, mask) for tower in self.towers]
        with torch.autocast(hidden.device.type, enabled=False):  # bfloat16 scores would tie
            logits = self.classes(tower_outputs[0].float(), mask)
            distances = (self.boundaries(tower_outputs[-1].float(), mask) * scales).relu()
        return Predictions(
            logits=logits,
            distances=distances * 2 ** levels[:, None],
            mask=mask.squeeze(2),
            positions=_concatenate_levels(grids).flatten().float(),
            levels=levels,
        )

    def _build_neck_inputs(self, features: Tensor, row_counts: Tensor) -> Tensor:
        # Per channel: whitening did not improve both FIR and HAPT.
        standardized = (features - self.feature_mean).div_(self.feature_scale)
        inputs = self._apply_dropout(standardized)
        if self.change is None:
            return inputs
        return torch.cat([inputs, self.change(standardized, row_counts)], dim=2)

    def _apply_dropout(self, features: Tensor) -> Tensor:
        if not (self.training and self._dropout_threshold):
            return features
        inverse_keep_probability = _BYTE_VALUE_COUNT / (_BYTE_VALUE_COUNT - self._dropout_threshold)
        gain = torch.full_like(features[:, :1, :1], inverse_keep_probability)
        if self.change is not None:  # forces the network to use the change embedding
            gain *= torch.rand_like(gain) >= _CHANGE_ONLY_PROBABILITY
        return (features * gain).mul_(_sample_bytes_like(features).ge_(self._dropout_threshold))


def _concatenate_levels(levels: list[Tensor]) -> Tensor:
    """Concatenate along time, so that the heads run once. A masked row separates the levels."""
    return torch.cat([functional.pad(level, (0, 0, 0, 1)) for level in levels], dim=1)


def _sample_bytes_like(tensor: Tensor) -> Tensor:
    """Take 8 bytes per random draw, because torch's dropout costs a tenth of a step on a CPU."""
    word_count = math.ceil(tensor.numel() / 8)
    words = tensor.new_empty(word_count, dtype=torch.int64).random_(-(2**63), None)
    return words.view(torch.uint8)[: tensor.numel()].view(tensor.shape)


def _has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
