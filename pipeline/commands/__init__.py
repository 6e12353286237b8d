"""The public functions. Their annotations declare their flags.

The command line imports every module here, so each imports its implementation only when called.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

# Any other function is in the module of its own name.
_MODULE_NAMES = {
    "export_features": "arrays",
    "import_features": "arrays",
    "fetch": "backbones",
    "read_detections": "read",
    "read_features": "read",
    "read_labels": "read",
    "score_frame": "read",
}


def import_function(name: str) -> Callable[..., Any]:
    module = import_module(f"{__name__}.{_MODULE_NAMES.get(name, name)}")
    return getattr(module, name)
