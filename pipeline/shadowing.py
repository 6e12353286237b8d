"""Detecting a user's own `extract` or `detect` module, which hides the package of that name."""

import sys
from importlib.machinery import PathFinder
from pathlib import Path

INSTALL_DIRECTORY = Path(__file__).parent.parent


def find_shadowing_file() -> Path | None:
    for name in ("extract", "detect"):
        if name in sys.modules:
            origin = getattr(sys.modules[name], "__file__", None)
        else:
            origin = getattr(PathFinder.find_spec(name), "origin", None)
        if origin and Path(origin).parent.resolve() != (INSTALL_DIRECTORY / name).resolve():
            return Path(origin)
    return None


def require_unshadowed_packages() -> None:
    if path := find_shadowing_file():
        path = path.parent if path.stem == "__init__" else path
        raise ImportError(
            f"{path} hides actionspan's package {path.stem!r}. Rename it, or move it out of "
            "the script's directory, the working directory and PYTHONPATH."
        )
