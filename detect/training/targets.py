"""Assigning classification and regression targets to the points of the pyramid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from detect.models.detector import Predictions
from detect.training.examples import Example

_CENTRE_RADIUS_STRIDES = 1.5
_LENGTH_TOLERANCE_ROWS = 1e-3
_PADDING_ROW = -10  # a padding action starts and ends here, so it contains no point


class Targets(NamedTuple):
    classes: Tensor  # multi-hot [batch, points, columns]
    distances: Tensor  # [batch, points, 2], in rows to the start and to the end


class _PaddedActions(NamedTuple):
    spans: np.ndarray  # [batch, actions, 2]
    classes: np.ndarray  # [batch, actions, label spaces]


def assign_targets(
    predictions: Predictions, examples: Sequence[Example], column_count: int
) -> Targets:
    """Return the targets of a batch. A point is assigned the shortest actions that it matches."""
    actions = _pad_actions(examples)
    positions = predictions.positions[:, None]
    starts, ends = torch.from_numpy(actions.spans[:, None]).to(positions).unbind(3)
    to_starts = positions - starts  # [batch, points, actions]
    to_ends = ends - positions
    is_match = _match_points(to_starts, to_ends, predictions.levels[:, None])
    lengths = torch.where(is_match, ends - starts, torch.inf)
    shortest = lengths.min(dim=2, keepdim=True)
    is_assigned = is_match & (lengths <= shortest.values + _LENGTH_TOLERANCE_ROWS)
    batch_indices, point_indices, action_indices = is_assigned.nonzero().T
    columns = torch.from_numpy(actions.classes).to(point_indices)[batch_indices, action_indices]
    classes = predictions.logits.new_zeros(*predictions.mask.shape, column_count)
    classes[batch_indices[:, None], point_indices[:, None], columns] = 1
    distances = [side.gather(2, shortest.indices) for side in (to_starts, to_ends)]
    return Targets(classes, torch.cat(distances, dim=2))


def find_labelled_points(predictions: Predictions, examples: Sequence[Example]) -> Tensor:
    """Return a mask that broadcasts to [batch, points, columns]: the logits that have a target."""
    mask = predictions.mask[:, :, None]
    if all(example.is_labelled is None for example in examples):
        return mask
    mask = mask.repeat(1, 1, predictions.logits.shape[2])
    rows = predictions.positions.long()
    for example_mask, example in zip(mask, examples, strict=True):
        if example.is_labelled is not None:
            is_labelled = torch.from_numpy(example.is_labelled).to(mask.device)
            example_mask &= is_labelled[rows.clamp(max=example.row_count - 1)]
    return mask


def _pad_actions(examples: Sequence[Example]) -> _PaddedActions:
    shape = (len(examples), max(1, *(len(example.spans) for example in examples)))
    spans = np.full((*shape, 2), _PADDING_ROW, float)
    classes = np.zeros((*shape, examples[0].classes.shape[1]), np.int64)
    for index, example in enumerate(examples):
        action_count = len(example.spans)
        starts, ends = example.spans.T
        # An action between two rows is extended to the nearest row, or it would match no point.
        nearest_rows = ((starts + ends) / 2).round().clip(0, example.row_count - 1)
        spans[index, :action_count, 0] = np.minimum(starts, nearest_rows - 0.01)
        spans[index, :action_count, 1] = np.maximum(ends, nearest_rows + 0.01)
        classes[index, :action_count] = example.classes
    return _PaddedActions(spans, classes)


def _match_points(to_starts: Tensor, to_ends: Tensor, levels: Tensor) -> Tensor:
    """Return whether each point is near each action's centre, on a suitable level."""
    strides = 2**levels
    max_distances = torch.maximum(to_starts, to_ends)
    is_inside = torch.minimum(to_starts, to_ends) > 0
    is_near_centre = (to_starts - to_ends).abs() < 2 * _CENTRE_RADIUS_STRIDES * strides
    # The regression ranges overlap: 0-4, 2-8, 4-16 rows and so on. The top level is unbounded.
    is_above_min = (max_distances >= strides) | (levels == 0)
    is_below_max = (max_distances <= 4 * strides) | (levels == levels.max())
    return is_inside & is_near_centre & is_above_min & is_below_max
