"""Detectors: a neck that builds a temporal pyramid, and heads that all necks share.

A neck is an `nn.Module` with this interface:

- `Neck(dimension, width, levels, settings)`, where `settings` is the `ModelSettings`;
- `forward(inputs, mask)` takes [batch, rows, dimension] and a boolean [batch, rows, 1] that is
  false for padding. It returns a list of `levels` tensors, in which index i is
  [batch, ceil(rows / 2^i), width].
"""

from typing import TYPE_CHECKING

from detect.models.references import import_reference

if TYPE_CHECKING:
    from detect.models.settings import ModelSettings

# The built-in necks: modules of this package with a class `Neck`.
NECKS = ("convnet", "oadt", "glformer")


def import_custom_neck(settings: ModelSettings) -> None:
    """Import the module of a `module:Name` neck.

    An import executes code, so `settings` must be the user's, never a checkpoint's.
    """
    if settings.has_custom_neck:
        import_reference(settings.detector, setting_name="model.detector")
