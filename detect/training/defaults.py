"""Deriving the unset settings from the training set."""

import math
from bisect import bisect
from typing import NamedTuple

import numpy as np

from detect.evaluation.marks import clip_actions
from detect.labels.records import Annotations
from detect.models.settings import WIDTHS, ModelSettings
from detect.settings import DetectorSettings
from detect.training.data import TrainingSet
from detect.training.settings import TrainingSettings
from detect.training.time_scales import select_time_scales
from extract.features.sources import FeatureSource

_WIDTH_ACTION_COUNTS = (2000, 8000, 20_000)  # each threshold selects the next of WIDTHS
_CONVNET_MEMBER_COUNT = 4  # averaging members adds 2 to 4 points of mAP on FIR
_MIN_LEVELS = 3
_MAX_LEVELS = 10
_MIN_CROP_ROWS = 128
_MAX_CROP_ROWS = 2304
_MAX_FULL_RATE_WIDTH = 128  # above this, the learning rate is proportional to 1 / width^2
_MAX_MUON_WIDTH = 128  # above this, Muon's matrix products cost as much as the rest of a step
_MIN_POINT_RADIUS_ROWS = 1.0
_MAX_POINT_RADIUS_ROWS = 2.0


class _Schedule(NamedTuple):
    batch_size: int
    min_epochs: int
    min_steps: int
    learning_rate: float


_SCHEDULES = {
    "adamw": _Schedule(batch_size=2, min_epochs=20, min_steps=1400, learning_rate=2e-3),
    "muon": _Schedule(batch_size=4, min_epochs=12, min_steps=170, learning_rate=8e-3),
}


def resolve_time_scales(
    settings: DetectorSettings, source: FeatureSource, annotations: Annotations
) -> tuple[int, ...]:
    model = settings.model
    if model.time_scales:
        return tuple(sorted(set(model.time_scales)))
    if model.levels or model.resize_rows:  # these already fix the detector's range
        return (1,)
    segments = clip_actions(annotations)
    metadata = {video_id: source.get_metadata(video_id) for video_id in annotations.subsets}
    action_rows = []
    for video_id, start, end in segments[["video", "start", "end"]].itertuples(index=False):
        timeline = metadata[video_id].timeline
        end_row = timeline.to_rows(min(end, metadata[video_id].duration_seconds))
        action_rows.append(end_row - timeline.to_rows(start))
    return select_time_scales(np.array(action_rows))


def resolve_settings(settings: DetectorSettings, data: TrainingSet) -> DetectorSettings:
    model = _resolve_model_settings(settings.model, data)
    training = _resolve_training_settings(settings.training, data, model)
    return settings.apply_overrides(model=model, training=training)


def _resolve_model_settings(settings: ModelSettings, data: TrainingSet) -> ModelSettings:
    # A point of the top level regresses up to 4 strides to either side.
    top_stride = max(data.compute_action_rows(1) / 8, 2 ** (_MIN_LEVELS - 1))
    level_count = min(math.ceil(math.log2(top_stride)) + 1, _MAX_LEVELS)
    member_count = _CONVNET_MEMBER_COUNT if settings.detector == "convnet" else 1
    return settings.apply_overrides(
        width=settings.width or WIDTHS[bisect(_WIDTH_ACTION_COUNTS, data.action_count)],
        levels=settings.levels or level_count,
        members=settings.members or member_count,
        time_scales=data.time_scales,
    )


def _resolve_training_settings(
    settings: TrainingSettings, data: TrainingSet, model: ModelSettings
) -> TrainingSettings:
    assert model.width is not None
    suits_muon = model.detector == "convnet" and model.width <= _MAX_MUON_WIDTH
    optimizer = settings.optimizer or ("muon" if suits_muon else "adamw")
    schedule = _SCHEDULES[optimizer]
    batch_size = settings.batch_size or schedule.batch_size
    action_rows = math.ceil(data.compute_action_rows(0.95))
    crop_rows = settings.crop_rows or min(max(action_rows, _MIN_CROP_ROWS), _MAX_CROP_ROWS)
    steps_per_epoch = math.ceil(len(data.list_epoch_excerpts(crop_rows)) / batch_size)
    min_steps = schedule.min_steps * len(data.time_scales)
    epoch_count = max(schedule.min_epochs, math.ceil(min_steps / steps_per_epoch))
    learning_rate = schedule.learning_rate * min(_MAX_FULL_RATE_WIDTH / model.width, 1) ** 2
    return settings.apply_overrides(
        optimizer=optimizer,
        batch_size=batch_size,
        crop_rows=crop_rows,
        epochs=settings.epochs or epoch_count,
        learning_rate=settings.learning_rate or learning_rate,
        point_radius_rows=settings.point_radius_rows or _select_point_radius(data),
    )


def _select_point_radius(data: TrainingSet) -> float | None:
    """Keep the intervals of a class's consecutive points apart. None if there are no points."""
    spacings = []
    for example in data.examples:
        is_point = example.spans[:, 0] == example.spans[:, 1]
        for column in np.unique(example.classes[is_point, 0]):
            rows = np.sort(example.spans[is_point & (example.classes[:, 0] == column), 0])
            spacings += [*np.diff(rows), 2 * _MAX_POINT_RADIUS_ROWS]
    if not spacings:
        return None
    radius_rows = float(np.quantile(spacings, 0.1)) / 2
    return round(min(max(radius_rows, _MIN_POINT_RADIUS_ROWS), _MAX_POINT_RADIUS_ROWS), 2)
