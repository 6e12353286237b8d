"""The checkpoints of an ensemble, each with its weight, and the thresholds that they share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike

from detect.checkpoint import Checkpoint
from detect.inference.candidates import ChunkPredictions, average_predictions
from detect.inference.confidence import ConfidenceSelector


@dataclass(frozen=True)
class EnsembleEntry:
    index: int  # in `Predictor.checkpoints`
    checkpoint: Checkpoint
    weight: float

    @property
    def level_count(self) -> int:
        return self.checkpoint.members[0].level_count

    @property
    def time_scales(self) -> tuple[int, ...]:
        return self.checkpoint.metadata.settings.model.time_scales

    def predict_chunk(self, features: np.ndarray, start_row: int) -> ChunkPredictions:
        """Average the checkpoint's members."""
        inputs = [torch.from_numpy(features)]
        member_predictions = []
        for member in self.checkpoint.members:
            output = member.predict_videos(inputs)
            mask = output.mask[0]
            prediction = ChunkPredictions(
                probabilities=output.logits[0, mask].sigmoid(),
                distances=output.distances[0, mask],
                positions=output.positions[mask].long() + start_row,
            )
            member_predictions.append(prediction)
        return average_predictions(member_predictions, [1.0] * len(member_predictions))


def average_threshold(entries: Sequence[EnsembleEntry]) -> float:
    thresholds = [entry.checkpoint.metadata.threshold for entry in entries]
    return float(_average_over_entries(thresholds, entries))


def build_selector(entries: Sequence[EnsembleEntry]) -> ConfidenceSelector | None:
    """Return None if the common threshold alone selects the confident detections."""
    metadata_list = [entry.checkpoint.metadata for entry in entries]
    first = metadata_list[0]
    threshold = average_threshold(entries)
    settings = first.settings.inference
    if not (settings.calibrate_classes and first.class_thresholds and threshold):
        return None
    class_count = len(first.class_thresholds)
    thresholds = [
        metadata.class_thresholds or [metadata.threshold] * class_count
        for metadata in metadata_list
    ]
    class_thresholds = _average_over_entries(thresholds, entries).tolist()
    exclusivity = first.exclusivity if settings.exclusive_actions else None
    return ConfidenceSelector(threshold, class_thresholds, exclusivity)


def _average_over_entries(values: ArrayLike, entries: Sequence[EnsembleEntry]) -> np.ndarray:
    return np.average(np.asarray(values), axis=0, weights=[entry.weight for entry in entries])
