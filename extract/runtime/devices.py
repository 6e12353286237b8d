"""Selecting a device, and listing the precisions that it supports natively."""

import logging
import os
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import platformdirs
import torch

from extract.common.cpu import count_cpus
from extract.common.errors import CommandError
from extract.runtime.cuda_diagnosis import INSTALL_ADVICE, get_cuda_status

logger = logging.getLogger(__name__)

_MIN_CUDA_CAPABILITIES = {"fp16": 7, "bf16": 8}  # major versions
_MAX_ERROR_MESSAGE_LENGTH = 200


def resolve_auto_device() -> str:
    """Return "cuda" or "cpu", with a warning if that leaves an NVIDIA GPU unused."""
    cuda_status = get_cuda_status()
    if cuda_status.is_available:
        return "cuda"
    if diagnosis := cuda_status.diagnosis:
        _log_warning_once(
            f"Running on the CPU, because {diagnosis} --device cpu suppresses this warning."
        )
    return "cpu"


@cache
def _log_warning_once(message: str) -> None:
    logger.warning("%s", message)


def resolve_device(name: str = "auto") -> torch.device:
    """Return the device, and limit torch's threads, whose default ignores a cgroup quota."""
    if torch.get_num_threads() > count_cpus():
        torch.set_num_threads(count_cpus())
    if name == "auto":
        name = resolve_auto_device()
    name = _expand_gpu_index(name)
    if name.startswith("cuda"):
        _require_usable_driver()
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        error_message = str(error).splitlines()[0][:_MAX_ERROR_MESSAGE_LENGTH]
        advice = "Set --device to auto, cpu, cuda or cuda:N."
        if "no kernel image" in error_message:  # the GPU is older or newer than this build
            advice = f"{INSTALL_ADVICE}, or set --device cpu."
        raise CommandError(
            f"The device {name!r} cannot be used ({error_message}). {advice}"
        ) from None
    return device


def list_devices(names: Sequence[str]) -> list[str]:
    """Validate `names` without allocating device memory. ["all"] expands to every GPU."""
    if set(names) != {"cpu"}:
        _require_usable_driver()
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if list(names) == ["all"]:
        if not gpus:
            raise CommandError("--device all needs a GPU, but torch finds none. Set --device cpu.")
        return gpus
    available_devices = [*gpus, "cpu"]
    devices = [_expand_gpu_index(name) for name in names]
    for device in devices:
        if device not in available_devices:
            raise CommandError(
                f"There is no device {device}. Available devices: {', '.join(available_devices)}."
            )
    return devices


def _expand_gpu_index(name: str) -> str:
    return f"cuda:{name}" if name.isdigit() else name


def _require_usable_driver() -> None:
    if diagnosis := get_cuda_status().diagnosis:
        raise CommandError(f"{diagnosis} Until then, set --device cpu.")


def get_device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "cpu":
        cpu_name = torch.cpu.get_capabilities().get("cpu_name", "CPU")
        return f"{cpu_name} ({torch.backends.cpu.get_cpu_capability()})"
    return device.type


def list_native_precisions(device: torch.device) -> list[str]:
    """Return the precisions that are faster than float32 on `device`, by descending accuracy."""
    # int8 is omitted: with NNCF it was twice as fast as bf16, but its cosine to float32 was 0.971.
    if device.type == "cuda":
        capability, _ = torch.cuda.get_device_capability(device)
        return [
            precision
            for precision, min_capability in _MIN_CUDA_CAPABILITIES.items()
            if capability >= min_capability
        ]
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return ["bf16"]
    return []


def get_cache_directory() -> Path:
    """Return the directory for converted networks and the results of precision checks."""
    return Path(os.environ.get("ACTIONSPAN_CACHE") or platformdirs.user_cache_path("actionspan"))


def get_runtime_versions() -> list[str]:
    return [version(name) for name in ("torch", "openvino") if find_spec(name)]
