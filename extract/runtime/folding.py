"""Folding batch norm into the preceding convolution."""

import copy
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

_Conv = nn.Conv2d | nn.Conv3d
_Norm = nn.BatchNorm2d | nn.BatchNorm3d

_MAX_RELATIVE_ERROR = 1e-3


@torch.no_grad()
def fold_batch_norm(module: nn.Module, example: Tensor) -> nn.Module | None:
    """Return a folded copy; None if there is no batch norm, or if folding changes the output."""
    if not any(isinstance(layer, _Norm) for layer in module.modules()):
        return None
    module = copy.deepcopy(module)
    with _ConvNormTracer(module) as tracer:
        expected = module(example)
    for norm, conv in tracer.convs_by_norm.items():
        _fold_into_conv(norm, conv)
    for parent in module.modules():
        for name, layer in parent.named_children():
            # A subclass may include an activation, so it remains, with identity normalization.
            if layer in tracer.convs_by_norm and type(layer) in (nn.BatchNorm2d, nn.BatchNorm3d):
                setattr(parent, name, nn.Identity())
    # Folding is invalid if a convolution also feeds a skip connection, or standardizes its weights.
    error = (module(example) - expected).norm()
    return module if error <= _MAX_RELATIVE_ERROR * expected.norm() else None


def _fold_into_conv(norm: _Norm, conv: _Conv) -> None:
    """Update `conv`, and make the normalization of `norm` the identity."""
    mean = norm.get_buffer("running_mean")
    variance = norm.get_buffer("running_var")
    conv.weight, conv.bias = fuse_conv_bn_weights(
        conv.weight, conv.bias, mean, variance, norm.eps, norm.weight, norm.bias
    )
    norm.reset_parameters()
    variance.sub_(norm.eps)


class _ConvNormTracer:
    """Records, during a forward pass, each batch norm whose input is a convolution's output."""

    def __init__(self, module: nn.Module) -> None:
        self.convs_by_norm: dict[_Norm, _Conv] = {}
        self._last_conv: _Conv | None = None
        self._last_output: Tensor | None = None
        self._hooks = []
        for layer in module.modules():
            if isinstance(layer, _Conv):
                self._hooks.append(layer.register_forward_hook(self._record_conv))
            elif isinstance(layer, _Norm) and layer.affine and layer.track_running_stats:
                self._hooks.append(layer.register_forward_pre_hook(self._record_norm))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for hook in self._hooks:
            hook.remove()
        self._last_output = None

    def _record_conv(self, conv: _Conv, _inputs: object, output: Tensor) -> None:
        self._last_conv = conv
        self._last_output = output

    def _record_norm(self, norm: _Norm, inputs: tuple[Tensor]) -> None:
        if self._last_conv is not None and inputs[0] is self._last_output:
            self.convs_by_norm[norm] = self._last_conv
            self._last_conv = None
