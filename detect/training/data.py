"""The labelled rows of the training videos, at each time scale."""

import math
import zlib
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from detect.inference.resampling import pool_source
from detect.labels.intervals import compute_lengths
from detect.labels.records import Annotations
from detect.labels.validation import check_times
from detect.training.examples import Excerpt, build_examples
from detect.training.statistics import FeatureStatistics
from detect.training.time_scales import get_length_range
from extract.common.errors import CommandError
from extract.features.recipe import hash_json
from extract.features.sources import FeatureSource, read_durations

_MAX_CACHED_BYTES = 64 * 2**20
_MIN_COARSE_CROP_RATIO = 0.3  # to the crops of the finest scale, which has most of the rows


class TrainingSet:
    """Features beyond `_MAX_CACHED_BYTES` per scale are read on demand, which bounds memory."""

    def __init__(
        self, source: FeatureSource, annotations: Annotations, time_scales: tuple[int, ...]
    ) -> None:
        self.labels = annotations.labels
        self.time_scales = time_scales
        self.video_count = len(annotations.subsets)
        self.action_count = len(annotations.segments)
        self.excerpts: dict[int, list[Excerpt]] = defaultdict(list)  # by time scale
        self._sources = {scale: pool_source(source, scale) for scale in time_scales}
        self._cached_features: dict[tuple[str, int], np.ndarray] = {}
        self._digest_inputs: list[object] = []
        self._statistics = FeatureStatistics(sum(self.labels.class_counts))
        check_times(annotations, read_durations(source, annotations.subsets))
        for time_scale in time_scales:
            self._add_time_scale(annotations, time_scale)
        self.examples = [excerpt.example for excerpt in self.excerpts[time_scales[0]]]
        if not any(len(example.spans) for example in self.examples):
            raise CommandError(
                "No action to train on lies in labelled time that contains a feature row. Check "
                "the times of the actions and of the [labelled] marks."
            )
        self.digest = hash_json(self._digest_inputs)
        self.feature_mean = self._statistics.compute_mean()
        self.feature_scale = self._statistics.compute_scale()
        self.scene_offsets = self._statistics.compute_scene_offsets()
        classes = np.concatenate([example.classes for example in self.examples])
        self.class_combinations = np.unique(classes, axis=0)  # sorted [count, label spaces]

    def read_rows(self, excerpt: Excerpt, start: int, stop: int) -> np.ndarray:
        """`start` and `stop` count from the excerpt's first row, and `stop` is clipped to it."""
        start = excerpt.start_row + start
        stop = excerpt.start_row + min(stop, excerpt.example.row_count)
        features = self._cached_features.get((excerpt.video_id, excerpt.time_scale))
        if features is None:
            return self._sources[excerpt.time_scale].read_rows(excerpt.video_id, start, stop)
        return features[start:stop]

    def compute_action_rows(self, quantile: float) -> float:
        """Return the maximum, over classes and time scales, of this quantile of the lengths."""
        max_rows = 0.0
        for time_scale, excerpts in self.excerpts.items():
            examples = [excerpt.example for excerpt in excerpts]
            lengths = np.concatenate([compute_lengths(example.spans) for example in examples])
            columns = np.concatenate([example.classes[:, 0] for example in examples])
            is_in_range = get_length_range(time_scale, self.time_scales).contains_lengths(lengths)
            for column in np.unique(columns[is_in_range]):
                class_lengths = lengths[is_in_range & (columns == column)]
                max_rows = max(max_rows, float(np.quantile(class_lengths, quantile)))
        return max_rows

    def list_epoch_excerpts(
        self, crop_rows: int, *, excluded_ids: Collection[str] = ()
    ) -> list[Excerpt]:
        """Return one excerpt per crop of an epoch.

        They are sampled by length: class balancing did not improve both FIR and HAPT.
        """
        crops_by_scale = []
        for excerpts in self.excerpts.values():
            crops = []
            for excerpt in excerpts:
                if excerpt.video_id not in excluded_ids:
                    crops += [excerpt] * math.ceil(excerpt.example.row_count / crop_rows)
            crops_by_scale.append(crops)
        epoch_crops, *coarse_scales = crops_by_scale
        min_count = _MIN_COARSE_CROP_RATIO * len(epoch_crops)
        for crops in filter(None, coarse_scales):
            epoch_crops += crops * math.ceil(min_count / len(crops))
        return epoch_crops

    def _add_time_scale(self, annotations: Annotations, time_scale: int) -> None:
        source = self._sources[time_scale]
        segment_indices = annotations.segments.groupby("video").indices
        mark_indices = annotations.marks.groupby("video").indices
        total_bytes = 0
        for video_id in sorted(annotations.subsets):
            metadata = source.get_metadata(video_id)
            features = source.read_rows(video_id, 0, metadata.row_count)
            total_bytes += features.nbytes
            if total_bytes <= _MAX_CACHED_BYTES:
                self._cached_features[video_id, time_scale] = features
            segments = annotations.segments.iloc[segment_indices.get(video_id, [])]
            marks = annotations.marks.iloc[mark_indices.get(video_id, [])]
            for start_row, example in build_examples(segments, marks, metadata, self.labels):
                excerpt = Excerpt(video_id, time_scale, start_row, example)
                self._add_excerpt(excerpt, features[start_row : start_row + example.row_count])

    def _add_excerpt(self, excerpt: Excerpt, features: np.ndarray) -> None:
        self.excerpts[excerpt.time_scale].append(excerpt)
        if excerpt.time_scale != self.time_scales[0]:
            return
        example = excerpt.example
        self._statistics.add_video(features, example.spans, example.classes)
        checksum = zlib.crc32(features.data)
        if example.is_labelled is not None:
            checksum = zlib.crc32(example.is_labelled.tobytes(), checksum)
        self._digest_inputs.append(
            [excerpt.video_id, checksum, example.spans.tolist(), example.classes.tolist()]
        )
