import os
import subprocess
import sys
import time
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from torch import nn

from extract.common.errors import CommandError
from extract.runtime import precision
from extract.runtime.batching import BatchQueue
from extract.runtime.devices import list_native_precisions, resolve_device
from extract.runtime.factory import ExecutionMode, create_runner, list_reduced_modes
from extract.runtime.network import Network
from extract.runtime.runner import Runner, TorchRunner, compute_min_cosine
from extract.runtime.tf32 import disable_tf32

CPU = torch.device("cpu")
INPUT_SHAPE = (1, 8, 8, 1)
WINDOWS = list(np.random.default_rng(0).integers(0, 256, (4, 2, *INPUT_SHAPE), np.uint8))
needs_openvino = pytest.mark.skipif(not find_spec("openvino"), reason="needs OpenVINO")


class OffsetModule(nn.Module):
    """With a large offset, its output is a small difference that 16 bits cannot represent."""

    def __init__(self, offset):
        super().__init__()
        torch.manual_seed(0)
        self.first = nn.Linear(64, 32)
        self.second = nn.Linear(32, 32)
        self.first.bias.data += offset
        self.second.bias.data -= offset * self.second.weight.data.sum(1)

    def forward(self, pixels):
        return self.second(self.first(pixels.flatten(1).float() / 255).relu())


def build_network(offset=2):
    return Network(OffsetModule(offset).eval(), INPUT_SHAPE, f"offset {offset}")


def create_torch_runner(network, device, mode):
    return TorchRunner(network, device, mode.precision)


def select_precision(network, windows):
    return precision.select_runner(network, CPU, lambda: windows).precision


@pytest.fixture(autouse=True)
def bf16_candidate(tmp_path, monkeypatch):
    """Offer bf16 on any CPU, with no stored results."""
    monkeypatch.setenv("ACTIONSPAN_CACHE", str(tmp_path))
    monkeypatch.setattr(precision, "list_reduced_modes", lambda *_: [ExecutionMode("bf16")])
    monkeypatch.setattr(precision, "create_runner", create_torch_runner)


@pytest.mark.parametrize(("offset", "expected"), [(2, "bf16"), (1000, "fp32")])
def test_precision_check_result_is_stored(offset, expected):
    assert select_precision(build_network(offset), WINDOWS) == expected
    assert precision.select_runner(build_network(offset), CPU, pytest.fail).precision == expected


def test_precision_check_result_is_specific_to_weights_and_device(monkeypatch):
    assert select_precision(build_network(), WINDOWS) == "bf16"
    assert select_precision(build_network(1000), WINDOWS) == "fp32"
    monkeypatch.setattr(precision, "get_device_name", lambda _: "another device")
    assert select_precision(build_network(), []) == "fp32"


def test_precision_check_on_too_few_windows_is_not_stored():
    assert select_precision(build_network(), WINDOWS[:1]) == "bf16"
    assert select_precision(build_network(), []) == "fp32"


def test_precision_check_fails_on_overflow(monkeypatch):
    monkeypatch.setattr(precision, "list_reduced_modes", lambda *_: [ExecutionMode("fp16")])
    assert select_precision(build_network(offset=1e5), WINDOWS) == "fp32"
    assert compute_min_cosine(np.array([[1, 2], [np.inf, 1]]), np.ones((2, 2))) == 0


@needs_openvino
def test_converted_network_is_cached_and_rebuilt_if_damaged(tmp_path, caplog):
    batch = WINDOWS[0][:1]
    expected = TorchRunner(build_network(), CPU, "fp32")(batch)

    def assert_conversion_count(expected_count):
        runner = create_runner(build_network(), CPU, ExecutionMode("fp32"))
        assert runner.name.startswith("openvino")
        assert runner(batch) == pytest.approx(expected, abs=1e-5)
        assert caplog.text.count("Preparing") == expected_count

    assert_conversion_count(1)
    assert_conversion_count(1)
    (path,) = tmp_path.glob("networks/*")
    data = path.read_bytes()
    path.write_bytes(data[:-2000] + bytes(100) + data[-1900:])
    assert_conversion_count(2)


@needs_openvino
def test_unconvertible_network_runs_in_torch():
    class BranchingModule(nn.Module):
        def forward(self, pixels):
            return pixels.float() if pixels.max() > 3 else -pixels.float()

    network = Network(BranchingModule(), INPUT_SHAPE, "branching")
    assert create_runner(network, CPU, ExecutionMode("fp32")).name.startswith("torch")


@needs_openvino
def test_openvino_sends_and_writes_no_telemetry(tmp_path):
    script = """
import sys
def reject_event(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request", "os.fork"):
        print(event)
        raise RuntimeError(event)
sys.addaudithook(reject_event)
from tests.extract.runtime.test_runtime import CPU, ExecutionMode, build_network, create_runner
runner = create_runner(build_network(), CPU, ExecutionMode("fp32"))
print(runner.name.split()[0], sys.modules["openvino_telemetry"])
"""
    home_directory = tmp_path / "home"
    home_directory.mkdir()
    environment = os.environ | {"HOME": str(home_directory)}
    environment.pop("CI", None)  # which disables the telemetry by itself
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output == "openvino None\n"
    assert not (home_directory / "intel").exists()


@needs_openvino
def test_openvino_runner_has_one_thread_for_each_stream(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert create_runner(build_network(), CPU, ExecutionMode("fp32")).thread_count == 2


@pytest.mark.parametrize("batch_size", [1, 4])
def test_batch_queue_delivers_in_order_and_bounds_pending_clips(batch_size):
    class VariableLatencyRunner(Runner):
        thread_count = 2

        def __call__(self, batch):
            time.sleep(0.003 * (batch[0][0][0] % 3))
            return np.array(batch)[:, 0, :1]

    runner = VariableLatencyRunner()
    runner.batch_size = batch_size
    first_outputs = []
    second_outputs = []
    with BatchQueue(runner) as batch_queue:
        for index in range(50):
            outputs = first_outputs if index < 21 else second_outputs
            batch_queue.submit_clip([np.full(4 << 20, index, np.uint8)], outputs.append)
            assert index - len(first_outputs) - len(second_outputs) < 5 * batch_size
        batch_queue.flush_clips()
    assert np.concatenate(first_outputs).tolist() == list(range(21))
    assert np.concatenate(second_outputs).tolist() == list(range(21, 50))


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "meta", ""])
def test_resolve_device_rejects_unavailable_device(name):
    with pytest.raises(CommandError, match="cannot be used"):
        resolve_device(name)


def test_out_of_memory_halves_batch_size():
    class MemoryLimitedModule(OffsetModule):
        max_batch_size = 3

        def forward(self, pixels):
            if len(pixels) > self.max_batch_size:
                raise torch.OutOfMemoryError
            return super().forward(pixels)

    batch = np.concatenate(WINDOWS)
    module = MemoryLimitedModule(2)
    runner = TorchRunner(Network(module, INPUT_SHAPE, "memory limited"), CPU, "fp32")
    runner.batch_size = 8
    expected = TorchRunner(build_network(), CPU, "fp32")(batch)
    assert runner(batch) == pytest.approx(expected, abs=1e-5)
    assert runner.batch_size == 2
    module.max_batch_size = 0
    with pytest.raises(CommandError, match="too little free memory"):
        runner(batch)


def test_fp16_overflow_is_recomputed_in_fp32():
    network = build_network(offset=1e5)
    expected = TorchRunner(network, CPU, "fp32")(WINDOWS[0])
    assert np.array_equal(TorchRunner(network, CPU, "fp16")(WINDOWS[0]), expected)


def test_tf32_is_disabled_until_the_last_overlapping_block_ends():
    first_block = disable_tf32()
    first_block.__enter__()
    with disable_tf32():
        first_block.__exit__(None, None, None)
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32


def test_torch_runner_disables_tf32():
    network = build_network()
    flags = []
    network.module.register_forward_hook(lambda *_: flags.append(torch.backends.cudnn.allow_tf32))
    TorchRunner(network, CPU, "fp32")(WINDOWS[0][:1])
    assert flags == [False]


@needs_openvino
@pytest.mark.skipif("bf16" not in list_native_precisions(CPU), reason="this CPU has no bfloat16")
def test_precision_check_keeps_sensitive_first_layers_in_fp32(monkeypatch):
    monkeypatch.setattr(precision, "list_reduced_modes", list_reduced_modes)
    monkeypatch.setattr(precision, "create_runner", create_runner)

    class DeepModule(nn.Sequential):
        def forward(self, pixels):
            return super().forward(pixels[:, 0].permute(0, 3, 1, 2) / 255).flatten(1)

    torch.manual_seed(0)
    convolutions = [nn.Conv2d(32 if depth else 1, 32, 1) for depth in range(9)]
    convolutions[0].bias.data += 1000
    convolutions[1].bias.data -= 1000 * convolutions[1].weight.data.sum((1, 2, 3))
    for convolution in convolutions[2:]:
        convolution.weight.data *= 2.5
    layers = (layer for convolution in convolutions for layer in (convolution, nn.ReLU()))
    network = Network(DeepModule(*layers).eval(), INPUT_SHAPE, "deep")
    runner = precision.select_runner(network, CPU, lambda: WINDOWS)
    assert runner.precision == "bf16"
    assert runner.name.endswith("first layers in fp32")
    batch = WINDOWS[0][:1]
    expected = TorchRunner(network, CPU, "fp32")(batch)
    relative_error = np.linalg.norm(runner(batch) - expected) / np.linalg.norm(expected)
    assert 1e-4 < relative_error < 0.05
