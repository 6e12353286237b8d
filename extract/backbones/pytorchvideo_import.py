"""pytorchvideo's model builders, imported on a torch that has no `torch.jit.script`.

pytorchvideo imports fvcore, which calls that function at import time on two losses that no
backbone uses. The replacement exists only during this import.
"""

import warnings
from unittest import mock

import torch

with (
    mock.patch.object(torch.jit, "script", lambda function: function, create=True),
    warnings.catch_warnings(action="ignore"),
):
    from pytorchvideo.models.hub import mvit_base_16x4, mvit_base_32x3, slowfast_r50

__all__ = ["mvit_base_16x4", "mvit_base_32x3", "slowfast_r50"]
