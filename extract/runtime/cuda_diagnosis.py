"""Diagnosing why torch cannot use an installed NVIDIA GPU."""

import os
import subprocess
import warnings
from dataclasses import dataclass
from functools import cache

import torch

_NVIDIA_SMI_TIMEOUT_SECONDS = 10

INSTALL_ADVICE = (
    "Install the torch and torchvision builds that match this GPU and its driver "
    "(https://pytorch.org/get-started/locally/)"
)


@dataclass(frozen=True, kw_only=True)
class CudaStatus:
    is_available: bool
    diagnosis: str | None = None  # the error and its fix, if there is an unusable GPU


@cache
def get_cuda_status() -> CudaStatus:
    """The result is cached because torch reports a driver error only on its first query."""
    with warnings.catch_warnings(record=True, action="always") as torch_warnings:
        if torch.cuda.is_available():
            return CudaStatus(is_available=True)
    torch_warning = str(torch_warnings[0].message) if torch_warnings else None
    return CudaStatus(is_available=False, diagnosis=_diagnose_gpu(torch_warning))


def _diagnose_gpu(torch_warning: str | None) -> str | None:
    """Return None if there is no GPU, or if CUDA_VISIBLE_DEVICES hides all GPUs."""
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible_devices in ("", "-1", "NoDevFiles"):
        return None
    gpu_description = _query_nvidia_smi()
    if not (gpu_description or torch_warning):
        return None
    summary = f"torch {torch.__version__} cannot use the NVIDIA GPU"
    if gpu_description:
        summary += f" ({gpu_description})"
    if torch.version.cuda is None:
        return f"{summary}: this build has no CUDA support. {INSTALL_ADVICE}."
    error_message = torch_warning or "CUDA finds no device"
    error_message = error_message.partition(" (Triggered internally")[0].rstrip(". ")
    if visible_devices:
        error_message += f", with CUDA_VISIBLE_DEVICES={visible_devices}"
    return (
        f"{summary}: {error_message}. {INSTALL_ADVICE}, or update the driver to one that "
        f"supports CUDA {torch.version.cuda}."
    )


def _query_nvidia_smi() -> str | None:
    """Return the first GPU's name and driver version, or None if there is no GPU."""
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        process = subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=_NVIDIA_SMI_TIMEOUT_SECONDS
        )
    except OSError, subprocess.SubprocessError:
        return None
    first_line = process.stdout.partition("\n")[0]
    return first_line.replace(", ", ", driver ").strip() or None
