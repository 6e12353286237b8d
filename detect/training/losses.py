"""Focal loss on the classes, and an IoU, distance-IoU or custom loss on the boundaries.

A quality-aware focal loss and a per-row classification loss did not improve both FIR and HAPT.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from detect.models.detector import Predictions
from detect.models.references import import_reference, require_parameters
from detect.training.examples import Example
from detect.training.settings import TrainingSettings
from detect.training.targets import assign_targets, find_labelled_points
from extract.common.errors import CommandError

_FOCAL_ALPHA = 0.25
_FOCAL_GAMMA = 2

# Maps predicted and target [batch, points, 2] distances, in rows from each point to the start and
# the end, to [batch, points] losses. These must be finite at negative points too, where both
# distances may be 0; the caller masks those points.
type BoundaryLoss = Callable[[Tensor, Tensor], Tensor]


class BatchLoss(NamedTuple):
    total: Tensor  # the sum over all points
    positive_count: int  # of points that have a target class


class DetectionLoss:
    def __init__(
        self, settings: TrainingSettings, class_counts: list[int], class_combinations: np.ndarray
    ) -> None:
        """`class_combinations` is the sorted [count, label spaces] columns in the training set."""
        self._settings = settings
        self._class_counts = class_counts
        self._class_combinations = class_combinations
        self._boundary_loss = load_boundary_loss(settings)

    def __call__(self, predictions: Predictions, examples: list[Example]) -> BatchLoss:
        settings = self._settings
        targets = assign_targets(predictions, examples, sum(self._class_counts))
        is_positive = targets.classes.any(dim=2) & predictions.mask
        class_targets = self._smooth_labels(targets.classes)
        class_losses = compute_focal_loss(predictions.logits, class_targets)
        is_labelled = find_labelled_points(predictions, examples)
        boundary_losses = self._compute_boundary_losses(predictions, targets.distances)
        total = (class_losses * is_labelled).sum() / len(self._class_counts)
        if settings.action_loss:
            action_losses = self._compute_action_losses(predictions, examples)
            total = total + settings.action_loss * (action_losses * is_labelled.any(2)).sum()
        total = total + settings.boundary_weight * (boundary_losses * is_positive).sum()
        return BatchLoss(total, int(is_positive.sum()))

    def _smooth_labels(self, class_targets: Tensor) -> Tensor:
        smoothing = self._settings.label_smoothing
        uniform_targets = [
            class_targets.new_full((class_count,), smoothing / (class_count + 1))
            for class_count in self._class_counts
        ]
        return class_targets * (1 - smoothing) + torch.cat(uniform_targets)

    def _compute_boundary_losses(
        self, predictions: Predictions, target_distances: Tensor
    ) -> Tensor:
        losses = self._boundary_loss(predictions.distances, target_distances.clamp(min=0))
        # A custom loss that returns its mean would be broadcast over the points without an error.
        expected = tuple(predictions.mask.shape)
        actual = tuple(losses.shape) if isinstance(losses, Tensor) else type(losses).__name__
        if actual != expected:
            raise CommandError(
                f"The boundary_loss {self._settings.boundary_loss} must return one loss per point: "
                f"a tensor of shape {expected}, not {actual}."
            )
        return losses

    def _compute_action_losses(self, predictions: Predictions, examples: list[Example]) -> Tensor:
        """Focal loss on the product of verb and noun probabilities, for each labelled pair."""
        pairs = self._class_combinations
        key_strides = [pairs.max() + 1, 1]
        pair_keys = pairs @ key_strides
        pair_examples = []
        for example in examples:
            pair_indices = np.searchsorted(pair_keys, example.classes @ key_strides)
            pair_examples.append(replace(example, classes=pair_indices[:, None]))
        targets = assign_targets(predictions, pair_examples, len(pairs))
        logits = predictions.logits
        # A one-hot product, because the gradient of indexing is nondeterministic on CUDA.
        pair_matrix = functional.one_hot(torch.from_numpy(pairs), logits.shape[2]).sum(1).to(logits)
        log_probabilities = (functional.logsigmoid(logits) @ pair_matrix.T).clamp(max=-1e-6)
        pair_logits = log_probabilities - (-log_probabilities.expm1()).log()
        return compute_focal_loss(pair_logits, targets.classes).sum(2)


def load_boundary_loss(settings: TrainingSettings) -> BoundaryLoss:
    """Import a custom loss, so `settings` must be the user's, never a checkpoint's."""
    loss_name = settings.boundary_loss
    if not settings.has_custom_loss:
        return {"diou": compute_diou_loss, "iou": compute_iou_loss}[loss_name]
    function = import_reference(loss_name, setting_name="training.boundary_loss")
    description = f"The boundary_loss {loss_name}"
    if isinstance(function, type) or not callable(function):
        raise CommandError(f"{description} must be a function of (predicted, target).")
    require_parameters(function, ("predicted", "target"), description=description)
    return function


def compute_focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    probabilities = logits.sigmoid()
    error_probabilities = probabilities + targets * (1 - 2 * probabilities)
    alpha_weights = 1 - _FOCAL_ALPHA + targets * (2 * _FOCAL_ALPHA - 1)
    return cross_entropy * error_probabilities**_FOCAL_GAMMA * alpha_weights


def compute_iou_loss(predicted: Tensor, target: Tensor) -> Tensor:
    intersection = torch.minimum(predicted, target).sum(-1)
    return 1 - intersection / _compute_union(predicted, target)


def compute_diou_loss(predicted: Tensor, target: Tensor) -> Tensor:
    centre_offset = (predicted.diff() - target.diff()).squeeze(-1) / 2
    iou_loss = compute_iou_loss(predicted, target)
    # Both segments contain the point, so their union is also their enclosing interval.
    return iou_loss + (centre_offset / _compute_union(predicted, target)) ** 2


def _compute_union(predicted: Tensor, target: Tensor) -> Tensor:
    return torch.maximum(predicted, target).sum(-1).clamp(min=1e-6)
