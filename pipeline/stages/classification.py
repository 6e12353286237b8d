"""Detection without a detector: runs of rows with equal top class under the backbone's head."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

from detect.labels.intervals import subtract_gaps
from detect.labels.records import Detections, Labels
from extract.backbones.backbone import Backbone
from extract.common.errors import CommandError
from extract.features.cache import FeatureSet
from extract.features.storage import VideoFeatures

_CONFIDENCE_THRESHOLD = 0.2
_SMOOTHING_RADIUS_SECONDS = 1.0
_BATCH_ROWS = 2048


class _RowPredictions(NamedTuple):
    classes: np.ndarray  # [rows, label spaces]
    scores: np.ndarray  # [rows]: the geometric mean of those classes' probabilities


class HeadClassifier:
    def __init__(self, backbone: Backbone) -> None:
        if backbone.classifier is None:
            raise CommandError(
                f"These {backbone.name} weights have no classifier with known class names. "
                "Train a detector on your labels with --annotations, or pass one with --checkpoint."
            )
        self._head = backbone.classifier
        self._backbone_name = backbone.name
        self._labels = Labels.parse({"spaces": self._head.load_class_names()})

    @property
    def explanation(self) -> str:
        caveat = ""
        if self._head.class_kind == "objects":
            caveat = " They name objects in view, not actions."
        return (
            f"No trained detector was used. The labels are the classes of {self._head.dataset}, "
            f"from the classifier that came with {self._backbone_name}'s weights, "
            f"and the boundaries are rough.{caveat} To find your own actions, label some videos "
            "in a CSV of video,start,end,label and run again with --annotations labels.csv."
        )

    def detect_actions(self, feature_set: FeatureSet) -> Detections:
        tables = {}
        durations_seconds = {}
        trained_on = []
        for video_id in feature_set.ids:
            video = feature_set.read(video_id)
            predictions = self._classify_rows(_smooth_features(video))
            segments = self._merge_rows(predictions, video)
            indices, spans = subtract_gaps(segments[["start", "end"]].to_numpy(float), video.gaps)
            tables[video_id] = segments.iloc[indices].assign(start=spans[:, 0], end=spans[:, 1])
            durations_seconds[video_id] = video.duration_seconds
            if video.is_seen:
                trained_on.append(video_id)
        detections = Detections.from_tables(
            tables, _CONFIDENCE_THRESHOLD, trained_on=tuple(trained_on)
        )
        return replace(detections, durations=durations_seconds)

    @torch.no_grad()
    def _classify_rows(self, features: torch.Tensor) -> _RowPredictions:
        probabilities = []
        classes = []
        for space in self._labels.spaces:
            layer = self._head.layers[space].cpu()
            maxima = [layer(rows).softmax(1).max(1) for rows in features.split(_BATCH_ROWS)]
            probabilities.append(torch.cat([maximum.values for maximum in maxima]).numpy())
            classes.append(torch.cat([maximum.indices for maximum in maxima]).numpy())
        scores = np.prod(probabilities, axis=0, dtype=float) ** (1 / len(probabilities))
        return _RowPredictions(np.stack(classes, axis=1), scores)

    def _merge_rows(self, predictions: _RowPredictions, video: VideoFeatures) -> pd.DataFrame:
        """Return one segment per run of rows with equal classes, by descending score."""
        has_class_change = np.diff(predictions.classes, axis=0).any(axis=1)
        change_rows = np.flatnonzero(has_class_change) + 1
        start_rows = np.r_[0, change_rows]
        row_counts = np.diff(start_rows, append=len(predictions.scores))
        mean_scores = np.add.reduceat(predictions.scores, start_rows) / row_counts
        change_seconds = video.timeline.to_seconds(change_rows - 0.5).round(3)
        boundaries = np.r_[0, change_seconds, np.inf].clip(0, video.duration_seconds)
        runs = pd.DataFrame({"start": boundaries[:-1], "end": boundaries[1:], "score": mean_scores})
        run_classes = predictions.classes[start_rows]
        # A fine-tuned head has a background class, whose index is the class count.
        is_action = (run_classes < self._labels.class_counts).all(axis=1)
        segments = runs[is_action].assign(**self._labels.decode_classes(run_classes[is_action]))
        return segments[segments["end"] > segments["start"]].sort_values("score", ascending=False)


def _smooth_features(video: VideoFeatures) -> torch.Tensor:
    """Return the moving average of the [rows, dimension] features."""
    timeline = video.timeline
    radius_rows = round(timeline.to_rows(_SMOOTHING_RADIUS_SECONDS) - timeline.to_rows(0.0))
    return functional.avg_pool1d(
        torch.from_numpy(video.features).T,
        kernel_size=2 * radius_rows + 1,
        stride=1,
        padding=radius_rows,
        count_include_pad=False,
    ).T
