"""Running a checkpoint, or an ensemble of checkpoints, on features."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch

from detect.checkpoint import Checkpoint
from detect.inference.candidates import (
    Candidates,
    ChunkPredictions,
    average_predictions,
    compute_max_detections,
    find_candidates,
)
from detect.inference.entries import EnsembleEntry, average_threshold, build_selector
from detect.inference.ranking import rank_candidates
from detect.inference.resampling import pool_metadata, pool_source, resize_source
from detect.inference.transitions import TransitionPrior
from detect.labels.intervals import get_spans, subtract_gaps
from detect.labels.name_matching import match_names
from detect.labels.records import ClassScores, Detections
from extract.common.console import create_progress_bar, format_name_list
from extract.common.errors import CommandError, InputError
from extract.features.sources import FeatureSource, MemoizedSource
from extract.features.storage import FeatureMetadata
from extract.features.training_videos import TrainingVideo, TrainingVideoIndex

logger = logging.getLogger(__name__)

# Keyed by checkpoint index, video id, time scale and start row.
type ChunkCache = dict[tuple[int, str, int, int], ChunkPredictions]


@dataclass(frozen=True)
class _EntryInput:
    """One video's features, as one checkpoint reads them."""

    entry: EnsembleEntry
    source: FeatureSource
    metadata: FeatureMetadata


class Predictor:
    """Checkpoints with equal labels on a device. It has no per-video state, so threads share it.

    The first checkpoint with a nonzero weight provides the inference settings. `chunk_cache` lets
    predictors that differ only in `weights` reuse the same network outputs.
    """

    def __init__(
        self,
        checkpoints: Sequence[Checkpoint],
        device: torch.device,
        *,
        weights: Sequence[float] = (),
        chunk_cache: ChunkCache | None = None,
    ) -> None:
        self.checkpoints = tuple(checkpoints)
        self.device = device
        self._chunk_cache = chunk_cache
        self._entries = [
            EnsembleEntry(index, checkpoints[index], weight)
            for index, weight in enumerate(weights or [1.0] * len(checkpoints))
            if weight
        ]
        self._training_videos: list[TrainingVideo] = []
        for entry in self._entries:
            self._training_videos += entry.checkpoint.metadata.trained_on
            for member in entry.checkpoint.members:
                member.to(device).eval()
        self._training_index = TrainingVideoIndex(self._training_videos)
        self._metadata = self._entries[0].checkpoint.metadata
        self._prior = TransitionPrior(self._metadata.successions, self._metadata.class_counts)
        self._threshold = average_threshold(self._entries)
        self._selector = build_selector(self._entries)

    @torch.inference_mode()
    def predict_chunk(self, features: np.ndarray, start_row: int) -> ChunkPredictions:
        """Run on float32 [rows, dimension] features that begin at `start_row` of a video.

        The rows must already be pooled to one of the checkpoint's time scales.
        """
        level_counts = sorted({entry.level_count for entry in self._entries})
        if len(level_counts) > 1:
            raise CommandError(
                f"predict_chunk needs checkpoints with equal model.levels, not {level_counts}."
            )
        predictions = [entry.predict_chunk(features, start_row) for entry in self._entries]
        return average_predictions(predictions, [entry.weight for entry in self._entries])

    @torch.inference_mode()
    def detect_actions(
        self,
        *sources: FeatureSource,
        video_ids: Iterable[str] | None = None,
        class_scores: ClassScores | None = None,
    ) -> Detections:
        """Take one source for all checkpoints, or one for each.

        A video whose features are corrupt, or missing from a source, is listed in `failures`.
        """
        if video_ids is None:
            video_ids = sorted({video_id for source in sources for video_id in source.ids})
        video_ids = list(video_ids)
        scores_by_id = None
        if class_scores is not None:
            ids_by_name = match_names(class_scores, video_ids)
            scores_by_id = {ids_by_name[name]: scores for name, scores in class_scores.items()}
            # Published class scores cover only the test videos.
            video_ids = [
                video_id
                for video_id in video_ids
                if video_id in scores_by_id or not self._training_index.has_video(video_id)
            ]
        entry_sources = self._assign_sources(sources)
        tables = {}
        failures = {}
        metadata_by_id = {}
        with create_progress_bar("Detecting", len(video_ids), "videos") as progress_bar:
            for video_id in video_ids:
                try:
                    video_scores = _get_video_scores(scores_by_id, video_id)
                    inputs = [
                        _EntryInput(entry, source, source.get_metadata(video_id))
                        for entry, source in zip(self._entries, entry_sources, strict=True)
                    ]
                    tables[video_id] = self._detect_in_video(video_id, inputs, video_scores)
                    metadata_by_id[video_id] = [entry_input.metadata for entry_input in inputs]
                except InputError as error:
                    failures[video_id] = str(error)
                    logger.error("Cannot detect in %s: %s", video_id, error)
                progress_bar.update()
        return self._build_detections(tables, metadata_by_id, failures)

    def is_trained_on(self, video_id: str, metadata: FeatureMetadata) -> bool:
        """Whether a checkpoint or the backbone was trained on the video."""
        is_training_video = self._training_index.has_video(video_id, metadata.fingerprint)
        return is_training_video or metadata.is_finetuned_on

    def _assign_sources(self, sources: Sequence[FeatureSource]) -> list[FeatureSource]:
        """Return the source of each entry."""
        if len(sources) == 1:
            sources = [MemoizedSource(sources[0])] * len(self.checkpoints)
        return [
            resize_source(
                sources[entry.index], entry.checkpoint.metadata.settings.model.resize_rows
            )
            for entry in self._entries
        ]

    def _detect_in_video(
        self, video_id: str, inputs: list[_EntryInput], class_scores: dict[str, float] | None
    ) -> pd.DataFrame:
        settings = self._metadata.settings.inference
        # Predictions can be averaged only where their points coincide.
        inputs_by_grid = defaultdict(list)
        for entry_input in inputs:
            entry = entry_input.entry
            grid = (entry_input.metadata, entry.level_count, entry.time_scales)
            inputs_by_grid[grid].append(entry_input)
        groups = list(inputs_by_grid.values())
        grid_candidates = [self._find_grid_candidates(video_id, group) for group in groups]
        if class_scores is not None:
            grid_candidates = [replace(grid, classes=0 * grid.classes) for grid in grid_candidates]
        grid_weights = [sum(_get_weights(group)) for group in groups]
        duration_seconds = min(entry_input.metadata.duration_seconds for entry_input in inputs)
        max_count = compute_max_detections(duration_seconds, settings)
        candidates = rank_candidates(grid_candidates, grid_weights, settings, max_count=max_count)
        if settings.order_weight and self._metadata.successions and class_scores is None:
            row_spans = inputs[0].metadata.timeline.to_rows(candidates.spans)
            scores = self._prior.rescore_segments(
                row_spans, candidates.classes, candidates.scores, weight=settings.order_weight
            )
            candidates = replace(candidates, scores=scores).sort_by_score()
        point_classes = self._metadata.point_classes
        if point_classes and class_scores is None:
            labels = self._metadata.labels.decode_classes(candidates.classes)["label"]
            spans = _collapse_points(candidates.spans, np.isin(labels, point_classes))
            candidates = replace(candidates, spans=spans)
        if self._selector and class_scores is None:
            candidates = self._selector.select_confident(candidates, duration_seconds)
        if gaps := inputs[0].metadata.gaps:
            indices, spans = subtract_gaps(candidates.spans, gaps)
            candidates = replace(candidates[indices], spans=spans)
        table = pd.DataFrame({"start": candidates.spans[:, 0], "end": candidates.spans[:, 1]})
        table = table.clip(0, duration_seconds).assign(score=candidates.scores)
        if class_scores is None:
            return table.assign(**self._metadata.labels.decode_classes(candidates.classes))
        table = _apply_class_scores(table, class_scores, settings.classes_per_video)
        spans = _collapse_points(get_spans(table), table["label"].isin(point_classes).to_numpy())
        return table.assign(start=spans[:, 0], end=spans[:, 1])

    def _find_grid_candidates(self, video_id: str, inputs: list[_EntryInput]) -> Candidates:
        time_scales = inputs[0].entry.time_scales
        return Candidates.concatenate(
            [self._find_scale_candidates(video_id, inputs, scale) for scale in time_scales]
        )

    def _find_scale_candidates(
        self, video_id: str, inputs: list[_EntryInput], time_scale: int
    ) -> Candidates:
        def predict_rows(start_row: int, stop_row: int) -> ChunkPredictions:
            chunk_cache = {} if self._chunk_cache is None else self._chunk_cache
            predictions = []
            for entry_input in inputs:
                key = (entry_input.entry.index, video_id, time_scale, start_row)
                if key not in chunk_cache:
                    source = pool_source(entry_input.source, time_scale)
                    features = source.read_rows(video_id, start_row, stop_row)
                    chunk_cache[key] = entry_input.entry.predict_chunk(features, start_row)
                predictions.append(chunk_cache[key])
            return average_predictions(predictions, _get_weights(inputs))

        return find_candidates(
            predict_rows,
            pool_metadata(inputs[0].metadata, time_scale),
            level_count=inputs[0].entry.level_count,
            class_counts=self._metadata.class_counts,
            settings=self._metadata.settings.inference,
        )

    def _build_detections(
        self,
        tables: dict[str, pd.DataFrame],
        metadata_by_id: dict[str, list[FeatureMetadata]],
        failures: dict[str, str],
    ) -> Detections:
        durations_seconds = {}
        trained_on = []
        name_collisions = []
        for video_id, metadata_list in metadata_by_id.items():
            durations_seconds[video_id] = min(
                metadata.duration_seconds for metadata in metadata_list
            )
            if any(self.is_trained_on(video_id, metadata) for metadata in metadata_list):
                trained_on.append(video_id)
            elif self._training_index.find_by_name(video_id):
                name_collisions.append(video_id)
        if name_collisions:
            logger.warning(
                "Not counting as trained on %s: a training video had the same name but other "
                "content. If it is a re-encoded copy, exclude it from scoring.",
                format_name_list(name_collisions),
            )
        name_hashes = {video.name_hashes[0] for video in self._training_videos}
        return replace(
            Detections.from_tables(
                tables, self._threshold, trained_on=tuple(sorted(trained_on)), failures=failures
            ),
            durations=durations_seconds,
            training_name_hashes=tuple(sorted(name_hashes)),
        )


def _collapse_points(spans: np.ndarray, is_point: np.ndarray) -> np.ndarray:
    """A point event is detected as a short interval around it."""
    midpoints = spans.mean(axis=1, keepdims=True).round(3)
    return np.where(is_point[:, None], midpoints, spans)


def _get_weights(inputs: list[_EntryInput]) -> list[float]:
    return [entry_input.entry.weight for entry_input in inputs]


def _get_video_scores(class_scores: ClassScores | None, video_id: str) -> dict[str, float] | None:
    if class_scores is None:
        return None
    if not class_scores.get(video_id):
        raise InputError(f"the class scores have no entry for {video_id}")
    return class_scores[video_id]


def _apply_class_scores(
    table: pd.DataFrame, class_scores: dict[str, float], class_count: int
) -> pd.DataFrame:
    """Repeat each segment for the video's `class_count` most probable classes."""
    labels = sorted(class_scores, key=lambda label: -class_scores[label])[:class_count]
    tables = [
        table.assign(label=label, score=np.sqrt(table["score"] * class_scores[label]))
        for label in labels
    ]
    return pd.concat(tables).sort_values("score", ascending=False, kind="stable")
