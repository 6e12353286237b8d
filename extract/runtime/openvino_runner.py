"""The CPU runtime: a torch network, converted to OpenVINO once and cached on disk."""

import logging
import sys
import tempfile
import threading
import zipfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import torch

from extract.common.cpu import count_inference_streams
from extract.common.files import open_atomic_writer
from extract.features.recipe import hash_json
from extract.runtime.devices import get_cache_directory
from extract.runtime.network import Network
from extract.runtime.runner import Batch, Runner

# Importing OpenVINO sends telemetry, unless the import of its telemetry client fails.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

logger = logging.getLogger(__name__)

_MAX_RELATIVE_ERROR = 1e-3
_MAX_FLOAT32_DEPTH = 5  # a ResNet's stem and first block
_GRAPH_FILE_NAME = "network.xml"
_WEIGHTS_FILE_NAME = "network.bin"
_PRECISION_HINTS = {"fp32": "f32", "bf16": "bf16"}


class ConversionError(Exception):
    """OpenVINO cannot run the network correctly."""


class _SerializedModel(NamedTuple):
    graph_xml: bytes
    weights: bytes


class OpenVinoRunner(Runner):
    name = f"openvino {openvino.__version__.partition('-')[0]}"

    def __init__(self, network: Network, precision: str, *, exact_start: bool = False) -> None:
        """With `exact_start`, the first layers run in float32."""
        self.precision = precision
        self.map_shapes = network.map_shapes
        graph_xml, weights = _load_or_convert_network(network)
        if exact_start:
            self.name = f"{self.name} with the first layers in fp32"
            graph_xml = _mark_first_layers_precise(graph_xml)
        self.thread_count = count_inference_streams(torch.get_num_threads())
        model = openvino.Core().read_model(graph_xml, weights)
        try:
            self._compiled_model = _compile_model(model, precision, stream_count=self.thread_count)
        except RuntimeError as error:  # some layers fail at the boundary between two precisions
            raise ConversionError(f"OpenVINO cannot compile it in {precision}") from error
        self._thread_state = threading.local()

    def __call__(self, batch: Batch) -> np.ndarray:
        if not hasattr(self._thread_state, "request"):
            self._thread_state.request = self._compiled_model.create_infer_request()
        return _run_inference(self._thread_state.request, np.asarray(batch))


def _run_inference(request: openvino.InferRequest, pixels: np.ndarray) -> np.ndarray:
    return request.infer(pixels, share_inputs=True)[0]


def _initialize_bindings() -> None:
    """Make this process's first inference call, on a trivial model.

    The bindings build static tables on that call, and release the GIL while they hold the C++
    guard. A second thread that takes the GIL and then waits for the guard deadlocks the process.
    """
    pixels = openvino.opset13.parameter([1, 1], np.uint8)
    model = openvino.Model(openvino.opset13.convert(pixels, np.float32), [pixels])
    request = _compile_model(model, "fp32", stream_count=1).create_infer_request()
    _run_inference(request, np.zeros((1, 1), np.uint8))


def _compile_model(
    model: openvino.Model, precision: str, *, stream_count: int
) -> openvino.CompiledModel:
    options = {
        "INFERENCE_PRECISION_HINT": _PRECISION_HINTS[precision],
        "NUM_STREAMS": stream_count,
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_CPU_PINNING": False,  # other jobs may run on these cores
    }
    return openvino.Core().compile_model(model, "CPU", options)


def _mark_first_layers_precise(graph_xml: bytes) -> bytes:
    """Exclude from reduced precision the layers up to a depth of `_MAX_FLOAT32_DEPTH`."""
    root = ElementTree.fromstring(graph_xml)
    depths_by_id = _compute_layer_depths(root)
    for layer in root.iterfind("layers/layer"):
        depth = depths_by_id.get(layer.attrib["id"])
        if depth is None or depth > _MAX_FLOAT32_DEPTH:
            continue
        runtime_info = layer.find("rt_info")
        if runtime_info is None:
            runtime_info = ElementTree.SubElement(layer, "rt_info")
        ElementTree.SubElement(runtime_info, "attribute", name="precise", version="0")
    return ElementTree.tostring(root)


def _compute_layer_depths(root: ElementTree.Element) -> dict[str, int]:
    """Count convolutions and matrix products on the longest path from the input to each layer.

    Layers that do not depend on the input, such as constants, are omitted.
    """
    source_ids_by_id = defaultdict(list)
    for edge in root.iterfind("edges/edge"):
        source_ids_by_id[edge.attrib["to-layer"]].append(edge.attrib["from-layer"])
    depths_by_id: dict[str, int] = {}
    for layer in root.iterfind("layers/layer"):  # in topological order
        layer_id = layer.attrib["id"]
        layer_type = layer.attrib["type"]
        source_depths = [
            depths_by_id[source_id]
            for source_id in source_ids_by_id[layer_id]
            if source_id in depths_by_id
        ]
        if source_depths or layer_type == "Parameter":
            depths_by_id[layer_id] = max(source_depths, default=0)
            if layer_type.endswith(("Convolution", "MatMul")):
                depths_by_id[layer_id] += 1
    return depths_by_id


def _load_or_convert_network(network: Network) -> _SerializedModel:
    cache_key = hash_json([network.key, network.input_shape, openvino.__version__])
    # A zip is a single file to rename atomically, and reading it verifies its checksums.
    path = get_cache_directory() / "networks" / f"{cache_key}.zip"
    with suppress(OSError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return _SerializedModel(archive.read(_GRAPH_FILE_NAME), archive.read(_WEIGHTS_FILE_NAME))
    logger.info("Preparing the network for this CPU. Later runs use the cached conversion.")
    model = _serialize_model(_convert_network(network.simplify_graph(torch.device("cpu"))))
    try:
        with open_atomic_writer(path) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr(_GRAPH_FILE_NAME, model.graph_xml)
            archive.writestr(_WEIGHTS_FILE_NAME, model.weights)
    except OSError as error:
        logger.warning("Cannot cache the converted network in %s: %s", path.parent, error)
    return model


def _serialize_model(model: openvino.Model) -> _SerializedModel:
    with tempfile.TemporaryDirectory() as directory:
        graph_path = Path(directory, _GRAPH_FILE_NAME)
        weights_path = Path(directory, _WEIGHTS_FILE_NAME)
        openvino.save_model(model, graph_path, compress_to_fp16=False)
        del model  # frees a copy of the weights before they are read back
        return _SerializedModel(graph_path.read_bytes(), weights_path.read_bytes())


@torch.no_grad()
def _convert_network(network: Network) -> openvino.Model:
    pixels = np.random.default_rng(0).integers(0, 256, (1, *network.input_shape), np.uint8)
    example = torch.from_numpy(pixels)
    try:
        program = torch.export.export(network.module, (example,))
        model = openvino.convert_model(program, input=[list(pixels.shape)])
        actual = _compile_model(model, "fp32", stream_count=1)(pixels)[0]
    except Exception as error:  # tracing an arbitrary model can raise anything
        raise ConversionError(f"OpenVINO cannot convert it ({type(error).__name__})") from error
    expected = network.module(example).numpy()
    # Negated, so that NaN fails the check.
    if not np.linalg.norm(actual - expected) <= _MAX_RELATIVE_ERROR * np.linalg.norm(expected):
        raise ConversionError(f"OpenVINO's output has a relative error above {_MAX_RELATIVE_ERROR}")
    return model


_initialize_bindings()  # under the import lock, so before any other thread can call them
