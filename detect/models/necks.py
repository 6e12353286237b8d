"""Looking up a neck's class, and checking a custom neck against the interface."""

import math
import sys
from importlib import import_module

from torch import Tensor, nn

from detect.models.references import get_imported_attribute, parse_reference, require_parameters
from detect.models.settings import ModelSettings
from extract.common.errors import CommandError

_NECK_PARAMETERS = ("dimension", "width", "levels", "settings")


def get_neck_class(settings: ModelSettings) -> type[nn.Module]:
    """Never import a custom neck's module, because `settings` may come from a checkpoint."""
    neck_name = settings.detector
    if not settings.has_custom_neck:
        return import_module(f"detect.models.{neck_name}").Neck
    module_name = parse_reference(neck_name).module_name
    if module_name not in sys.modules:
        raise CommandError(
            f"The detector has the custom neck {neck_name}, and a checkpoint alone never triggers "
            f"an import. If you trust that module, run `import {module_name}` first or, on the "
            f'command line, set detector = "{neck_name}" in the [model] table of --recipe.'
        )
    neck_class = get_imported_attribute(neck_name, setting_name="model.detector")
    if not (isinstance(neck_class, type) and issubclass(neck_class, nn.Module)):
        raise CommandError(f"The neck {neck_name} must be a subclass of torch.nn.Module.")
    require_parameters(neck_class, _NECK_PARAMETERS, description=f"The neck {neck_name}")
    return neck_class


def check_pyramid_shapes(pyramid: object, inputs: Tensor, settings: ModelSettings) -> None:
    """Raise CommandError unless `pyramid` is a valid output of a neck for `inputs`."""
    batch_size, row_count, _ = inputs.shape
    expected = [
        (batch_size, math.ceil(row_count / 2**level), settings.width)
        for level in range(settings.levels or 0)
    ]
    actual: object = type(pyramid).__name__
    if isinstance(pyramid, list | tuple):
        actual = [tuple(getattr(outputs, "shape", ())) for outputs in pyramid]
    if actual != expected:
        raise CommandError(
            f"The neck {settings.detector} must return a list of tensors with the shapes "
            f"{expected} for inputs of shape {tuple(inputs.shape)}, not {actual}."
        )
