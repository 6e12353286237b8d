"""The augmented random crops that form a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from detect.inference.resampling import interpolate_rows
from detect.labels.intervals import compute_lengths
from detect.training.data import TrainingSet
from detect.training.examples import Example, Excerpt
from detect.training.settings import TrainingSettings
from detect.training.time_scales import get_length_range

# A crop keeps a truncated action that has this fraction of its length, or of the crop's if shorter.
_MIN_VISIBLE_FRACTION = 0.3


@dataclass(frozen=True)
class Crop:
    features: Tensor  # [rows, dimension]
    example: Example


class CropSampler:
    def __init__(self, data: TrainingSet, settings: TrainingSettings) -> None:
        if settings.crop_rows is None:
            raise ValueError("settings.crop_rows must be resolved, not None")
        self._data = data
        self._settings = settings
        self._crop_rows = settings.crop_rows

    def sample_batch(self, excerpts: Sequence[Excerpt], rng: np.random.Generator) -> list[Crop]:
        return [self._sample_crop(excerpt, rng) for excerpt in excerpts]

    def _sample_crop(self, excerpt: Excerpt, rng: np.random.Generator) -> Crop:
        last_row = excerpt.example.row_count - 1
        row_step = self._settings.time_stretch ** rng.uniform(-1, 1)
        # Never the whole video, or the detector would memorize the positions of its actions.
        row_count = min(self._crop_rows, int(last_row * rng.uniform(0.9, 1) / row_step) + 1)
        extent_rows = (row_count - 1) * row_step
        max_start_row = last_row - extent_rows
        # Sampling beyond the range and clipping covers a long video's ends as often as its middle.
        margin_rows = min(extent_rows, max_start_row) / 2
        start_row = rng.uniform(-margin_rows, max_start_row + margin_rows)
        start_row = float(np.clip(start_row, 0, max_start_row))
        positions = start_row + np.arange(row_count) * row_step
        features = interpolate_rows(partial(self._data.read_rows, excerpt), positions)
        example = self._crop_example(excerpt, positions, row_step)
        return Crop(self._augment_features(features, rng), example)

    def _crop_example(self, excerpt: Excerpt, positions: np.ndarray, row_step: float) -> Example:
        example = excerpt.example
        row_count = len(positions)
        spans = (example.spans - positions[0]) / row_step
        lengths = compute_lengths(spans)
        is_visible = get_length_range(excerpt.time_scale, self._data.time_scales).contains_lengths(
            lengths
        )
        is_visible &= (spans[:, 1] > -1) & (spans[:, 0] < row_count)
        # A point event is learned as a short interval around it.
        radius_rows = self._settings.point_radius_rows or 0
        spans[lengths == 0] += (-radius_rows, radius_rows)
        spans = spans.clip(-1, row_count)
        is_visible &= compute_lengths(spans) >= _MIN_VISIBLE_FRACTION * lengths.clip(max=row_count)
        is_labelled = example.is_labelled
        if is_labelled is not None:
            is_labelled = is_labelled[positions.round().astype(int)]
        return Example(row_count, spans[is_visible], example.classes[is_visible], is_labelled)

    def _augment_features(self, features: Tensor, rng: np.random.Generator) -> Tensor:
        """Apply scene shift and channel dropout, which prevent overfitting to a few backgrounds."""
        settings = self._settings
        if not (settings.scene_shift or settings.channel_dropout):
            return features
        scene_offsets = self._data.scene_offsets
        added_offset, subtracted_offset = scene_offsets[rng.integers(len(scene_offsets), size=2)]
        shift = settings.scene_shift * rng.uniform() * (added_offset - subtracted_offset)
        keep_probability = 1 - settings.channel_dropout
        is_active = rng.uniform(size=len(shift)) < keep_probability
        gain = np.where(is_active, 1 / keep_probability, 0)
        # Computes mean + (features + shift - mean) * gain in one pass over the features.
        mean = self._data.feature_mean
        bias = torch.from_numpy(mean + (shift - mean) * gain).float()
        return torch.addcmul(bias, features, torch.from_numpy(gain).float(), out=features)
