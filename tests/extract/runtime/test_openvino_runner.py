from importlib.util import find_spec

import pytest
from torch import nn

from extract.runtime.network import Network

pytestmark = pytest.mark.skipif(not find_spec("openvino"), reason="OpenVINO is not installed")


class Normalize(nn.Module):
    def forward(self, pixels):
        return pixels.flatten(1).float() / 255


def test_openvino_runner_requests_one_thread_per_inference_stream(monkeypatch):
    from extract.runtime import openvino_runner

    monkeypatch.setattr(openvino_runner, "count_inference_streams", lambda _: 2)
    network = Network(Normalize(), (1, 8, 8, 1), "normalize")
    assert openvino_runner.OpenVinoRunner(network, "fp32").thread_count == 2
