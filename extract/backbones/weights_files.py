"""Reading weights files without running code from them."""

import argparse
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from extract.backbones.state_dicts import Tensors
from extract.common.errors import CommandError

# The keys under which training checkpoints nest a state dict, outermost first.
_STATE_DICT_KEYS = ("model_state", "state_dict", "model", "trunk")


def read_tensors(path: Path) -> Tensors:
    return find_state_dict(read_checkpoint(path), path)


def read_checkpoint(path: Path) -> Any:
    """Load only tensors, primitive values and `argparse.Namespace`, so no file can run code."""
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # unpickling an invalid file can raise any exception
        raise CommandError(
            f"{path} is not a weights file: {_diagnose_read_error(path, error)}. "
            "Replace it, or delete it if it was downloaded."
        ) from error


def find_state_dict(checkpoint: Any, path: Path) -> Tensors:
    """Return `checkpoint`, or the state dict nested in it, without DataParallel's key prefix."""
    for key in _STATE_DICT_KEYS:
        if isinstance(checkpoint, Mapping) and isinstance(checkpoint.get(key), Mapping):
            checkpoint = checkpoint[key]
    if not isinstance(checkpoint, Mapping) or not all(map(torch.is_tensor, checkpoint.values())):
        raise CommandError(
            f"{path} does not hold a state dict, at the top level or under any of the keys "
            f"{', '.join(_STATE_DICT_KEYS)}."
        )
    return {str(key).removeprefix("module."): tensor for key, tensor in checkpoint.items()}


def _diagnose_read_error(path: Path, error: Exception) -> str:
    try:
        with path.open("rb") as file:
            header = file.read(100).lstrip()
    except OSError as open_error:
        return str(open_error.strerror)
    if header.startswith(b"<"):
        return "it is a web page"
    if header.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer"
    if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
        return "it contains pickled Python objects, which are never loaded"
    return "it is truncated, or in an unsupported format"
