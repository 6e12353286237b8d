"""Merging the candidates of one or more time grids into one ranking."""

from collections.abc import Sequence

import numpy as np

from detect.inference.candidates import Candidates
from detect.inference.settings import InferenceSettings
from detect.inference.soft_nms import apply_soft_nms
from detect.labels.intervals import iterate_overlapping_pairs


def rank_candidates(
    grid_candidates: Sequence[Candidates],
    grid_weights: Sequence[float],
    settings: InferenceSettings,
    *,
    max_count: int,
) -> Candidates:
    """Return at most `max_count` candidates after Soft-NMS, by descending score."""
    candidates = Candidates.concatenate(grid_candidates)
    grid_fractions = np.array(grid_weights) / sum(grid_weights)
    grid_sizes = [len(grid.scores) for grid in grid_candidates]
    grid_indices = np.repeat(np.arange(len(grid_candidates)), grid_sizes)
    class_counts = candidates.classes.max(axis=0, initial=0) + 1
    action_ids = np.ravel_multi_index(tuple(candidates.classes.T), class_counts)
    scores = candidates.scores
    if len(grid_candidates) > 1:
        scores = _fuse_scores(candidates, action_ids, grid_indices, grid_fractions)
    selection = apply_soft_nms(
        candidates.spans,
        scores,
        action_ids,
        sigma=settings.nms_sigma,
        min_score=settings.min_score,
        max_count=max_count,
    )
    spans = candidates.spans[selection.indices]
    if settings.voting_tiou < 1:
        spans = _compute_voted_spans(
            candidates,
            action_ids,
            selection.indices,
            grid_fractions[grid_indices],
            min_tiou=settings.voting_tiou,
        )
    return Candidates(spans, candidates.classes[selection.indices], selection.scores)


def _fuse_scores(
    candidates: Candidates,
    action_ids: np.ndarray,
    grid_indices: np.ndarray,
    grid_fractions: np.ndarray,
) -> np.ndarray:
    """For each candidate, average over the grids the highest product of tIoU and score."""
    spans = candidates.spans
    grid_scores = np.zeros((len(spans), len(grid_fractions)))
    for pairs in iterate_overlapping_pairs(spans, action_ids, spans, action_ids):
        discounted_scores = pairs.tious * candidates.scores[pairs.other_indices]
        cells = (pairs.indices, grid_indices[pairs.other_indices])
        np.maximum.at(grid_scores, cells, discounted_scores)
    return grid_scores @ grid_fractions


def _compute_voted_spans(
    candidates: Candidates,
    action_ids: np.ndarray,
    selected_indices: np.ndarray,
    candidate_weights: np.ndarray,
    *,
    min_tiou: float,
) -> np.ndarray:
    """For each selected candidate, average the spans of its class that overlap by `min_tiou`."""
    selected_count = len(selected_indices)
    start_sums, end_sums, weight_sums = np.zeros((3, selected_count))
    for indices, voter_indices, tious in iterate_overlapping_pairs(
        candidates.spans[selected_indices],
        action_ids[selected_indices],
        candidates.spans,
        action_ids,
    ):
        weights = np.where(tious >= min_tiou, tious, 0)
        weights = weights * candidates.scores[voter_indices] * candidate_weights[voter_indices]
        starts, ends = candidates.spans[voter_indices].T
        start_sums += np.bincount(indices, weights * starts, selected_count)
        end_sums += np.bincount(indices, weights * ends, selected_count)
        weight_sums += np.bincount(indices, weights, selected_count)
    return (np.stack([start_sums, end_sums]) / weight_sums).T.round(3)
