"""Updating a detector's parameters from their gradients."""

from typing import Any

import torch
from torch.nn.utils import clip_grad_norm_

from detect.models.detector import Detector
from detect.training.muon import Muon
from detect.training.settings import TrainingSettings

_MAX_GRADIENT_NORM = 1.0
_MIN_MUON_SIZE = 16  # of both sides of a matrix, which excludes depthwise convolutions


class ParameterUpdater:
    """AdamW, and with `optimizer = "muon"` Muon for the hidden matrices."""

    def __init__(self, model: Detector, settings: TrainingSettings) -> None:
        self._parameters = list(model.parameters())
        muon_matrices = []
        matrices = []
        vectors = []  # biases, norms and scales get no weight decay
        for parameter in self._parameters:
            if parameter.ndim <= 1:
                vectors.append(parameter)
            elif settings.optimizer == "muon" and _is_hidden_matrix(parameter, model):
                muon_matrices.append(parameter)
            else:
                matrices.append(parameter)
        groups: list[dict[str, Any]] = [
            {"params": matrices},
            {"params": vectors, "weight_decay": 0},
        ]
        self.optimizers: dict[str, torch.optim.Optimizer] = {
            "adamw": torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)
        }
        if muon_matrices:
            self.optimizers["muon"] = Muon(muon_matrices, weight_decay=settings.weight_decay)

    def update_parameters(self, learning_rate: float) -> None:
        """Apply the gradients, and clear them."""
        if "muon" not in self.optimizers:  # Muon normalizes its updates
            clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM, foreach=True)
        for optimizer in self.optimizers.values():
            for group in optimizer.param_groups:
                group["lr"] = learning_rate
            optimizer.step()
            optimizer.zero_grad()


def _is_hidden_matrix(weight: torch.Tensor, model: Detector) -> bool:
    is_head = weight is model.classes.weight or weight is model.boundaries.weight
    return not is_head and min(weight.flatten(1).shape) >= _MIN_MUON_SIZE
