"""Sampling a GPU's utilization with nvidia-smi."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def sample_gpu_utilization(device: str) -> Iterator[list[float]]:
    """Yield a list that receives the percentages when the block ends. On a CPU it stays empty."""
    percentages: list[float] = []
    if device == "cpu":
        yield percentages
        return
    command = [
        "nvidia-smi",
        f"--id=GPU-{torch.cuda.get_device_properties(device).uuid}",
        "--query-gpu=utilization.gpu",
        "--format=csv,noheader,nounits",
        "--loop-ms=100",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield percentages
        finally:
            process.terminate()
        output, _ = process.communicate()
        percentages += [float(token) for token in output.split() if token.isdigit()]
