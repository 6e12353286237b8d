"""Statistics of the training features, accumulated in one pass."""

import math

import numpy as np

_MAX_SCENE_COUNT = 256


class FeatureStatistics:
    def __init__(self, class_count: int) -> None:
        self._column_count = class_count + 1  # the last column is the background
        # These two lists cover only the first _MAX_SCENE_COUNT videos.
        self._video_class_row_counts: list[np.ndarray] = []
        self._video_sums: list[np.ndarray] = []
        # These are broadcast to their shapes by the first video.
        self._class_row_counts = np.zeros(1)
        self._class_sums = np.zeros(1)
        self._sum = np.zeros(1)
        self._sum_of_squares = np.zeros(1)

    def add_video(self, features: np.ndarray, spans: np.ndarray, classes: np.ndarray) -> None:
        """`spans` is [actions, 2] in rows, and `classes` is [actions, label spaces] columns."""
        class_weights = self._compute_class_weights(len(features), spans, classes)
        class_row_counts = class_weights.sum(axis=0, dtype=float)
        video_sum = features.sum(axis=0, dtype=float)
        sum_of_squares = np.einsum("ij,ij->j", features, features, dtype=float)
        if len(self._video_sums) < _MAX_SCENE_COUNT:
            self._video_class_row_counts.append(class_row_counts)
            self._video_sums.append(video_sum)
        self._class_row_counts = self._class_row_counts + class_row_counts
        self._class_sums = self._class_sums + class_weights.T @ features
        self._sum = self._sum + video_sum
        self._sum_of_squares = self._sum_of_squares + sum_of_squares

    def compute_mean(self) -> np.ndarray:
        return self._sum / self._class_row_counts.sum()

    def compute_scale(self) -> np.ndarray:
        """Return the regularized standard deviation of each channel."""
        mean_square = self._sum_of_squares / self._class_row_counts.sum()
        variance = np.maximum(mean_square - self.compute_mean() ** 2, 0)
        # The added variance bounds the gain of a channel that is nearly constant in training.
        return np.sqrt(variance + 0.1 * variance.mean() + 1e-12)

    def compute_scene_offsets(self) -> np.ndarray:
        """Return [videos, dimension]: each video's mean residual from the class means."""
        class_row_counts = np.stack(self._video_class_row_counts)
        class_means = self._class_sums / np.maximum(self._class_row_counts, 1e-9)[:, None]
        residual_sums = np.stack(self._video_sums) - class_row_counts @ class_means
        return residual_sums / class_row_counts.sum(axis=1, keepdims=True)

    def _compute_class_weights(
        self, row_count: int, spans: np.ndarray, classes: np.ndarray
    ) -> np.ndarray:
        """Return [rows, columns]. Each row's weight of 1 is divided equally among its classes."""
        weights = np.zeros((row_count, self._column_count), np.float32)
        for (start, end), columns in zip(spans, classes, strict=True):
            start_row = max(math.ceil(start), 0)
            stop_row = max(math.floor(end) + 1, 0)
            weights[start_row:stop_row, columns] = 1
        weights[:, -1] = ~weights.any(axis=1)
        weights /= weights.sum(axis=1, keepdims=True)
        return weights
