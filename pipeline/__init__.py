"""The public functions, one per command. Each is imported on first use, as torch is slow."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pipeline.shadowing import require_unshadowed_packages

if TYPE_CHECKING:
    from extract.common.errors import CommandError as Refusal
    from pipeline.commands.arrays import export_features, import_features
    from pipeline.commands.backbones import backbones, fetch
    from pipeline.commands.demo import demo
    from pipeline.commands.detect import detect
    from pipeline.commands.evaluate import evaluate
    from pipeline.commands.export import export
    from pipeline.commands.export_labels import export_labels
    from pipeline.commands.extract import extract
    from pipeline.commands.finetune import finetune
    from pipeline.commands.read import read_detections, read_features, read_labels, score_frame
    from pipeline.commands.report import report
    from pipeline.commands.run import run
    from pipeline.commands.status import status
    from pipeline.commands.submit import submit
    from pipeline.commands.train import train

__all__ = [
    "Refusal",
    "backbones",
    "demo",
    "detect",
    "evaluate",
    "export",
    "export_features",
    "export_labels",
    "extract",
    "fetch",
    "finetune",
    "import_features",
    "read_detections",
    "read_features",
    "read_labels",
    "report",
    "run",
    "score_frame",
    "status",
    "submit",
    "train",
]

# OpenMP reads these when torch loads it. By default its idle threads spin for milliseconds, which
# on shared cores keeps the thread that they wait for from running.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")  # GNU's runtime, on Linux
    os.environ.setdefault("KMP_BLOCKTIME", "0")  # LLVM's and Intel's


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_unshadowed_packages()
    if name == "Refusal":
        return import_module("extract.common.errors").CommandError
    from pipeline.commands import import_function
    from pipeline.options.public_functions import create_public_function

    return create_public_function(import_function(name))
