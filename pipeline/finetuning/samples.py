"""Sampling the clips of each training step, as a function of the seed and the step alone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter

import numpy as np
import pandas as pd

from detect.labels.coverage import ALL_CLASSES, clip_to_marks, get_labelled_spans
from detect.labels.records import Annotations, Labels
from extract.features.timeline import Timeline
from extract.video.clips import AugmentationParams
from pipeline.finetuning.settings import FinetuneSettings

_MAX_VALIDATION_CLIPS = 10_000

# Part of each generator's seed, so that epochs and samples have independent random streams.
_EPOCH_STREAM = 0
_SAMPLE_STREAM = 1


@dataclass(frozen=True)
class Sample:
    video: str
    first_frame: int
    classes: tuple[int, ...]  # one index per label space; background follows the last class
    variation: AugmentationParams | None = None
    seed: int = 0  # of the dropout mask
    # The `action` classes that were not labelled at this time, and may therefore be present.
    unlabelled_classes: tuple[int, ...] = ()


@dataclass(frozen=True)
class _Interval:
    """`training_digest` hashes the values of these fields, in this order."""

    video: str
    start_seconds: float
    end_seconds: float
    classes: tuple[int, ...]

    def interpolate_seconds(self, fraction: float) -> float:
        return self.start_seconds + fraction * (self.end_seconds - self.start_seconds)


class Sampler:
    """An epoch has one clip at a random time in each segment, plus background clips."""

    def __init__(
        self,
        annotations: Annotations,
        labels: Labels,
        durations_seconds: Mapping[str, float],
        timeline: Timeline,
        settings: FinetuneSettings,
    ) -> None:
        self._timeline = timeline
        self._settings = settings
        self._half_window_seconds = timeline.to_seconds(0.0)
        # A duration of 0 means that the container declares none.
        self._durations_seconds = {
            video_id: durations_seconds[video_id] or math.inf for video_id in annotations.subsets
        }
        # A pair's name is no class of a head, so background requires a mark for all classes.
        self._class_names = labels.spaces.get("action", ())
        self._labelled_spans = {
            video_id: self._list_labelled_spans(video_marks)
            for video_id, video_marks in annotations.marks.groupby("video")
        }
        self.actions = self._list_actions(annotations, labels)
        self._background_intervals = self._list_background_intervals(tuple(labels.class_counts))
        self._background_clip_count = 0
        if self._background_intervals:
            self._background_clip_count = round(settings.background * len(self.actions))
        self.clips_per_epoch = len(self.actions) + self._background_clip_count
        self._get_epoch = lru_cache(maxsize=2)(self._draw_epoch)

    def sample_batch(self, step: int) -> list[Sample]:
        first_index = step * self._settings.batch_size
        indices = range(first_index, first_index + self._settings.batch_size)
        return [self._draw_sample(index) for index in indices]

    def list_validation_samples(self) -> list[Sample]:
        """Return the centre clip of each segment, without augmentation."""
        stride = max(math.ceil(len(self.actions) / _MAX_VALIDATION_CLIPS), 1)
        return [
            Sample(action.video, self._compute_first_frame(action, 0.5), action.classes)
            for action in self.actions[::stride]
        ]

    def _draw_sample(self, sample_index: int) -> Sample:
        settings = self._settings
        epoch, index_in_epoch = divmod(sample_index, self.clips_per_epoch)
        interval = self._get_epoch(epoch)[index_in_epoch]
        rng = np.random.default_rng([settings.seed, _SAMPLE_STREAM, sample_index])
        augmentation = AugmentationParams(
            crop_fraction=rng.uniform(settings.min_crop, 1),
            crop_position=(rng.uniform(), rng.uniform()),
            mirror=rng.uniform() < 0.5 and settings.mirror,
            contrast=1 + settings.colour_jitter * rng.uniform(-1, 1),
            brightness=100 * settings.colour_jitter * rng.uniform(-1, 1),
        )
        fraction = rng.uniform()
        return Sample(
            interval.video,
            self._compute_first_frame(interval, fraction),
            interval.classes,
            augmentation,
            seed=int(rng.integers(2**32)),
            unlabelled_classes=self._find_unlabelled_classes(interval, fraction),
        )

    def _list_labelled_spans(self, video_marks: pd.DataFrame) -> list[np.ndarray]:
        """Return the labelled spans of each `action` class, or else those of all classes."""
        common_spans = get_labelled_spans(video_marks, ALL_CLASSES)
        named_classes = set(video_marks["label"])
        return [
            get_labelled_spans(video_marks, name) if name in named_classes else common_spans
            for name in self._class_names or [ALL_CLASSES]
        ]

    def _find_unlabelled_classes(self, interval: _Interval, fraction: float) -> tuple[int, ...]:
        if not self._class_names:
            return ()
        seconds = interval.interpolate_seconds(fraction)
        return tuple(
            class_index
            for class_index, spans in enumerate(self._labelled_spans.get(interval.video, ()))
            if class_index not in interval.classes
            and not ((spans[:, 0] <= seconds) & (seconds <= spans[:, 1])).any()
        )

    def _draw_epoch(self, epoch: int) -> list[_Interval]:
        rng = np.random.default_rng([self._settings.seed, _EPOCH_STREAM, epoch])
        intervals = list(self.actions)
        if self._background_clip_count:
            gaps = self._background_intervals
            gap_seconds = np.array([gap.end_seconds - gap.start_seconds for gap in gaps])
            probabilities = gap_seconds / gap_seconds.sum()
            gap_indices = rng.choice(len(gaps), self._background_clip_count, p=probabilities)
            intervals += [gaps[index] for index in gap_indices]
        return [intervals[index] for index in rng.permutation(len(intervals))]

    def _compute_first_frame(self, interval: _Interval, fraction: float) -> int:
        """Centre a window at `fraction` of `interval`, and clamp it to the video."""
        centre_seconds = interval.interpolate_seconds(fraction)
        max_centre_seconds = self._durations_seconds[interval.video] - self._half_window_seconds
        row = self._timeline.to_rows(min(centre_seconds, max_centre_seconds))
        return max(round(row * self._timeline.stride), 0)

    def _list_actions(self, annotations: Annotations, labels: Labels) -> list[_Interval]:
        """Return the segments, sorted and clamped to their marks and videos."""
        segments = clip_to_marks(annotations.segments, annotations.marks)
        segments = segments.sort_values(["video", "start", "end", "label"])
        actions = []
        for row, classes in zip(
            segments.itertuples(), labels.encode_classes(segments), strict=True
        ):
            duration_seconds = self._durations_seconds[row.video]
            if row.start < duration_seconds or row.end == duration_seconds:
                start_seconds = max(row.start, 0)
                end_seconds = min(row.end, duration_seconds)
                action = _Interval(row.video, start_seconds, end_seconds, tuple(classes.tolist()))
                actions.append(action)
        return actions

    def _list_background_intervals(self, background_classes: tuple[int, ...]) -> list[_Interval]:
        """Return the ranges of window centres at which a window overlaps no action.

        The window must also lie in time that was labelled for every class.
        """
        excluded_intervals = sorted(
            [*self.actions, *self._list_unlabelled_intervals()],
            key=attrgetter("video", "start_seconds"),
        )
        gaps = []
        gap_starts = dict.fromkeys(sorted(self._durations_seconds), 0.0)
        for interval in excluded_intervals:
            gaps.append((interval.video, gap_starts[interval.video], interval.start_seconds))
            gap_starts[interval.video] = max(gap_starts[interval.video], interval.end_seconds)
        for video_id, start_seconds in gap_starts.items():
            gaps.append((video_id, start_seconds, self._durations_seconds[video_id]))
        margin = self._half_window_seconds
        return [
            _Interval(video_id, start_seconds + margin, end_seconds - margin, background_classes)
            for video_id, start_seconds, end_seconds in gaps
            if 2 * margin < end_seconds - start_seconds < math.inf
        ]

    def _list_unlabelled_intervals(self) -> list[_Interval]:
        """Return the intervals of the marked videos in which some class was not labelled."""
        intervals = []
        for video_id, class_spans in self._labelled_spans.items():
            for spans in class_spans:
                complement = np.r_[-np.inf, spans.ravel(), np.inf].reshape(-1, 2)
                for start, end in complement.clip(0, self._durations_seconds[video_id]).tolist():
                    intervals.append(_Interval(video_id, start, end, classes=()))
        return intervals
