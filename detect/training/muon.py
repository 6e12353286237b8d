"""Muon (Jordan et al., 2024), which needs far fewer steps than AdamW on a narrow detector.

`torch.optim.Muon` rejects convolution weights and computes in bfloat16, which on a CPU without
that format takes longer than the rest of a training step.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 4
_UPDATE_RMS = 0.4  # at a learning rate of 1; AdamW's is about 0.2


class Muon(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], *, weight_decay: float) -> None:
        # Weights of one shape form a group, and are updated in one batch.
        weights_by_shape = defaultdict(list)
        for parameter in parameters:
            weights_by_shape[parameter.shape].append(parameter)
        groups = [{"params": weights} for weights in weights_by_shape.values()]
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = group["params"]
            gradients = torch.stack([_get_gradient(weight).flatten(1) for weight in weights])
            state = self.state[weights[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            momentum = state["momentum"].lerp_(gradients, 1 - _MOMENTUM)
            updates = orthogonalize_matrices(gradients.lerp_(momentum, _MOMENTUM))
            step_size = group["lr"] * _UPDATE_RMS * max(updates.shape[1:]) ** 0.5
            for weight, update in zip(weights, updates, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(update.reshape(weight.shape), alpha=-step_size)


def _get_gradient(weight: Tensor) -> Tensor:
    """A custom neck may leave a weight unused."""
    return torch.zeros_like(weight) if weight.grad is None else weight.grad


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of [batch, rows, columns] matrices close to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    # Newton-Schulz steps multiply from the left, so they are accumulated on the small Gram matrix.
    gram = matrices @ matrices.mT
    transform = torch.eye(gram.shape[1], device=gram.device)
    for step in range(_NEWTON_SCHULZ_STEPS):
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        polynomial.diagonal(dim1=1, dim2=2).add_(linear)
        transform = polynomial @ transform
        if step < _NEWTON_SCHULZ_STEPS - 1:
            gram = polynomial @ gram @ polynomial
    return transform @ matrices
