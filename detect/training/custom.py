"""Importing the `module:Name` neck and loss that a user's settings name."""

import inspect
from contextlib import suppress
from typing import Any

from detect.models import import_custom_neck
from detect.models.necks import get_neck_class
from detect.settings import DetectorSettings
from detect.training.losses import load_boundary_loss


def check_detector_settings(settings: DetectorSettings) -> None:
    """Import a custom neck and loss, and raise CommandError if either has the wrong interface.

    An import executes code, so `settings` must be the user's, never a checkpoint's.
    """
    import_custom_neck(settings.model)
    get_neck_class(settings.model)
    load_boundary_loss(settings.training)


def read_custom_sources(settings: DetectorSettings) -> list[str]:
    """Return the source code of a custom neck and loss, for the training digest.

    Without it, `train` would reuse the previous checkpoint after the user edits that code.
    """
    sources = []
    if settings.model.has_custom_neck:
        sources.append(_read_source(get_neck_class(settings.model)))
    if settings.training.has_custom_loss:
        sources.append(_read_source(load_boundary_loss(settings.training)))
    return sources


def _read_source(definition: Any) -> str:
    """Return the source of the defining module, or else of the function or the class's methods."""
    module = inspect.getmodule(definition)
    if module is not None:
        with suppress(OSError, TypeError):
            return inspect.getsource(module)
    # A notebook has no module source, but it registers the source of each function.
    members = vars(definition).values() if isinstance(definition, type) else [definition]
    sources = []
    for member in filter(inspect.isfunction, members):
        with suppress(OSError):
            sources.append(inspect.getsource(member))
    return "".join(sources)
