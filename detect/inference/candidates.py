"""Running detectors on a video chunk by chunk, and selecting the top-scoring segments."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from detect.inference.settings import InferenceSettings
from detect.labels.intervals import compute_lengths
from detect.models import change
from extract.features.storage import FeatureMetadata

CHUNK_ROWS = 2304

_MARGIN_STRIDES = 8  # of the top level, whose points regress up to 4 strides to either side
_CANDIDATES_PER_DETECTION = 5
_MIN_LENGTH_ROWS = 0.05


@dataclass(frozen=True)
class Candidates:
    spans: np.ndarray  # [count, 2], in seconds
    classes: np.ndarray  # [count, label spaces]
    scores: np.ndarray

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            spans=np.concatenate([part.spans for part in parts]),
            classes=np.concatenate([part.classes for part in parts]),
            scores=np.concatenate([part.scores for part in parts]),
        )

    def __getitem__(self, index: np.ndarray) -> Self:
        return type(self)(self.spans[index], self.classes[index], self.scores[index])

    def sort_by_score(self) -> Self:
        return self[np.argsort(-self.scores, kind="stable")]


@dataclass(frozen=True)
class ChunkPredictions:
    """One prediction for each point of the pyramid. Times are in feature rows."""

    probabilities: Tensor  # [points, the concatenated classes of all label spaces]
    distances: Tensor  # [points, 2], to the start and to the end
    positions: Tensor  # [points], as int64 from the start of the video

    def __getitem__(self, index: Tensor) -> ChunkPredictions:
        return ChunkPredictions(
            self.probabilities[index], self.distances[index], self.positions[index]
        )


class _TopClasses(NamedTuple):
    point_indices: Tensor
    classes: np.ndarray  # [count, label spaces]
    scores: np.ndarray


def average_predictions(
    predictions: Sequence[ChunkPredictions], weights: Sequence[float]
) -> ChunkPredictions:
    """The points of all `predictions` must coincide."""
    probabilities = torch.tensor(0.0)
    distances = torch.tensor(0.0)
    for prediction, weight in zip(predictions, weights, strict=True):
        fraction = weight / sum(weights)
        probabilities = probabilities + fraction * prediction.probabilities
        distances = distances + fraction * prediction.distances
    return ChunkPredictions(probabilities, distances, predictions[0].positions)


def compute_max_detections(duration_seconds: float, settings: InferenceSettings) -> int:
    return math.ceil(settings.detections_per_minute * max(duration_seconds / 60, 1))


def find_candidates(
    predict_rows: Callable[[int, int], ChunkPredictions],
    metadata: FeatureMetadata,
    *,
    level_count: int,
    class_counts: list[int],
    settings: InferenceSettings,
) -> Candidates:
    """Call `predict_rows(start_row, stop_row)` on each chunk of a video.

    Chunks overlap only for context. Each point belongs to one chunk, so a chunk boundary neither
    drops nor duplicates a candidate.
    """
    row_count = metadata.row_count
    top_stride = 2 ** (level_count - 1)
    margin_rows = top_stride * max(_MARGIN_STRIDES, math.ceil(2 * max(change.LAGS) / top_stride))
    chunk_count = math.ceil(row_count / max(CHUNK_ROWS, 2 * margin_rows))
    chunk_rows = top_stride * math.ceil(row_count / chunk_count / top_stride)
    max_detections = compute_max_detections(metadata.duration_seconds, settings)
    max_candidates = max_detections * _CANDIDATES_PER_DETECTION
    max_chunk_candidates = math.ceil(max_candidates * min(chunk_rows / row_count, 1))
    chunks = []
    for start_row in range(0, row_count, chunk_rows):
        stop_row = start_row + chunk_rows
        predictions = predict_rows(
            max(start_row - margin_rows, 0), min(stop_row + margin_rows, row_count)
        )
        is_in_chunk = (predictions.positions >= start_row) & (predictions.positions < stop_row)
        predictions = predictions[is_in_chunk]
        top = _select_top_classes(
            predictions.probabilities, class_counts, settings, max_count=max_chunk_candidates
        )
        chunks.append(_decode_candidates(predictions, top, metadata))
    return Candidates.concatenate(chunks)


def _select_top_classes(
    probabilities: Tensor, class_counts: list[int], settings: InferenceSettings, *, max_count: int
) -> _TopClasses:
    """Return up to `max_count` combinations of a point and one class per label space."""
    top_by_space = [
        space_probabilities.topk(min(settings.classes_per_point, space_probabilities.shape[1]))
        for space_probabilities in probabilities.split(class_counts, dim=1)
    ]
    scores = top_by_space[0].values
    if len(top_by_space) == 2:
        scores = _compute_pair_scores(scores, top_by_space[1].values, settings)
    top = scores.flatten().topk(min(max_count, scores.numel()))
    is_above_min = top.values > settings.min_score
    point_indices, *ranks_by_space = torch.unravel_index(top.indices[is_above_min], scores.shape)
    classes_by_space = [
        space_top.indices[point_indices, ranks]
        for space_top, ranks in zip(top_by_space, ranks_by_space, strict=True)
    ]
    return _TopClasses(
        point_indices=point_indices,
        classes=torch.stack(classes_by_space, dim=1).cpu().numpy(),
        scores=top.values[is_above_min].cpu().double().numpy(),
    )


def _compute_pair_scores(
    verb_scores: Tensor, noun_scores: Tensor, settings: InferenceSettings
) -> Tensor:
    """Combine descending [points, verbs] and [points, nouns] into [points, verbs, nouns]."""
    verb_scores = verb_scores[:, :, None]
    noun_scores = noun_scores[:, None, :]
    if settings.pair_score == "product":
        scores = (verb_scores * noun_scores).sqrt()
    else:
        scores = (verb_scores + noun_scores) / 2
    # In the verb and noun tasks, a point's lower-ranked pairs mostly duplicate its best pair.
    best_scores = scores[:, :1, :1].clamp(min=1e-12)
    return scores * (scores / best_scores) ** settings.runner_up_penalty


def _decode_candidates(
    predictions: ChunkPredictions, top: _TopClasses, metadata: FeatureMetadata
) -> Candidates:
    """Convert distances in rows to spans in seconds, and drop the empty spans."""
    offsets = predictions.distances[top.point_indices].cpu().double().numpy() * [-1, 1]
    row_spans = predictions.positions[top.point_indices, None].cpu().numpy() + offsets
    spans = metadata.timeline.to_seconds(row_spans).round(3).clip(0, metadata.duration_seconds)
    is_valid = (compute_lengths(row_spans) > _MIN_LENGTH_ROWS) & (spans[:, 1] > spans[:, 0])
    return Candidates(spans, top.classes, top.scores)[is_valid]
