import warnings

import pytest
import torch

from extract.common.errors import CommandError
from extract.runtime import devices
from extract.runtime.cuda_diagnosis import get_cuda_status

OLD_DRIVER_WARNING = (
    "CUDA initialization: The NVIDIA driver on your system is too old (found version 12040)"
)


@pytest.fixture
def simulate_machine(tmp_path, monkeypatch):
    def configure_machine(*, has_gpu=True, cuda_version="13.2", torch_warning=None):
        def is_available():
            if torch_warning:
                warnings.warn(torch_warning, stacklevel=1)
            return False

        command = "echo 'NVIDIA A40, 550.54'" if has_gpu else "exit 6"
        script_path = tmp_path / "nvidia-smi"
        script_path.write_text(f"#!/bin/sh\n{command}")
        script_path.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.version, "cuda", cuda_version)

    get_cuda_status.cache_clear()
    devices._log_warning_once.cache_clear()
    yield configure_machine
    get_cuda_status.cache_clear()


parametrize_unusable_gpus = pytest.mark.parametrize(
    ("machine", "expected_phrases"),
    [
        ({"torch_warning": OLD_DRIVER_WARNING}, ["too old", "driver 550.54", "supports CUDA 13.2"]),
        ({"cuda_version": None}, ["NVIDIA A40", "no CUDA support"]),
    ],
    ids=["old driver", "CPU build"],
)


@parametrize_unusable_gpus
def test_auto_device_warns_once_with_diagnosis(simulate_machine, caplog, machine, expected_phrases):
    simulate_machine(**machine)
    assert [devices.resolve_device("auto").type for _ in range(2)] == ["cpu", "cpu"]
    (message,) = caplog.messages
    for phrase in [*expected_phrases, "pytorch.org"]:
        assert phrase in message


@parametrize_unusable_gpus
def test_explicit_gpu_raises_with_diagnosis(simulate_machine, machine, expected_phrases):
    simulate_machine(**machine)
    with pytest.raises(CommandError, match=expected_phrases[0]):
        devices.resolve_device("cuda")
    with pytest.raises(CommandError, match=expected_phrases[0]):
        devices.list_devices(["all"])


@pytest.mark.parametrize("is_hidden", [False, True])
def test_auto_device_is_silent_without_visible_gpu(
    simulate_machine, caplog, monkeypatch, is_hidden
):
    simulate_machine(has_gpu=is_hidden)
    if is_hidden:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.resolve_device("auto").type == "cpu"
    assert not caplog.messages
