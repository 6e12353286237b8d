"""Creating the runner for a device and an execution mode."""

import logging
from dataclasses import dataclass
from importlib.util import find_spec

import torch

from extract.runtime.devices import list_native_precisions
from extract.runtime.gpu_runner import CompiledRunner, GpuRunner
from extract.runtime.network import Network
from extract.runtime.runner import Runner, TorchRunner

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExecutionMode:
    """The field names are hashed into the keys of cached precision checks."""

    precision: str
    # Keep the first layers in float32. They cause the majority of a convolutional network's
    # error: for 20% more time, SlowFast's cosine to float32 rose from 0.9972 to 0.9993 in bf16.
    exact_start: bool = False
    compiled: bool = False

    def __str__(self) -> str:
        return f"{self.precision} after the first layers" if self.exact_start else self.precision


def list_reduced_modes(device: torch.device, compiled: bool) -> list[ExecutionMode]:
    """Return the modes that are faster than float32, in order of preference."""
    modes = []
    for precision in list_native_precisions(device):
        modes.append(ExecutionMode(precision, compiled=compiled))
        if _has_openvino(device):
            modes.append(ExecutionMode(precision, exact_start=True, compiled=compiled))
    return modes


def create_runner(network: Network, device: torch.device, mode: ExecutionMode) -> Runner:
    if _has_openvino(device) and mode.precision in ("fp32", *list_native_precisions(device)):
        from extract.runtime.openvino_runner import ConversionError, OpenVinoRunner

        try:
            return OpenVinoRunner(network, mode.precision, exact_start=mode.exact_start)
        except ConversionError as error:
            logger.info("Running the network in torch: %s.", error)
    network = network.simplify_graph(device)
    if device.type == "cpu":
        return TorchRunner(network, device, mode.precision)
    if mode.compiled:
        return CompiledRunner(network, device, mode.precision)
    return GpuRunner(network, device, mode.precision)


def _has_openvino(device: torch.device) -> bool:
    return device.type == "cpu" and find_spec("openvino") is not None
