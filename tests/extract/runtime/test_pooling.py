import numpy as np
import pytest
import torch
from torch import nn

from extract.runtime.gpu_runner import GpuRunner
from extract.runtime.network import ConcatenatedMaps, Network
from extract.runtime.pooling import ForegroundPooler
from extract.runtime.precision import compute_rows
from extract.runtime.runner import TorchRunner

CPU = torch.device("cpu")


class PixelMaps(nn.Module):
    """Each pixel is a cell."""

    def __init__(self, channel_count):
        super().__init__()
        self.scales = nn.Parameter(torch.ones(channel_count))

    def forward(self, pixels):
        return [pixels.flatten(1)[:, :, None] * self.scales]


def create_network(size, channel_count):
    return Network(ConcatenatedMaps(PixelMaps(channel_count)), (1, size, size, 1), "pixel maps")


def pool_clips(clips, interval_seconds=1):
    """`clips` is [clips, cells, channels]."""
    pooler = ForegroundPooler([clips.shape[1:]])
    outputs = clips.reshape(len(clips), -1).astype(np.float32)
    return np.array(
        [pooler.pool_maps(output, index * interval_seconds) for index, output in enumerate(outputs)]
    )


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_pool_maps_weights_cells_by_distance_from_previous_mean(scale):
    clips = scale * np.random.default_rng(0).normal(size=(6, 5, 3))
    features = pool_clips(clips)
    for index in range(1, len(clips)):
        distances = ((clips[index] - clips[:index].mean(0)) ** 2).sum(1)
        expected = np.average(clips[index], axis=0, weights=distances**2)
        np.testing.assert_allclose(features[index], expected, rtol=1e-4)


@pytest.mark.parametrize(("scale", "relative_noise"), [(1, 0), (0, 0), (1, 1e-4)])
def test_pool_maps_gives_plain_mean_of_still_video(scale, relative_noise):
    rng = np.random.default_rng(0)
    clips = scale * rng.random((5, 3)) * (1 + relative_noise * rng.normal(size=(4, 5, 3)))
    np.testing.assert_allclose(pool_clips(clips), clips.mean(1), rtol=1e-5)


def test_pool_maps_weights_each_map_separately():
    pooler = ForegroundPooler([(2, 1), (2, 2)])
    pooler.pool_maps(np.zeros(6, np.float32), 0)
    features = pooler.pool_maps(np.array([7, 0, 0, 0, 1, 2], np.float32), 1)
    assert features == pytest.approx([7, 1, 2])


def test_background_follows_lasting_change():
    clips = np.zeros((200, 2, 1))
    clips[100:, 0] = 10  # the lighting changes
    clips[-1, 1] = 1  # an actor appears
    assert pool_clips(clips, interval_seconds=30)[-1] == pytest.approx(1, abs=0.01)
    assert pool_clips(clips, interval_seconds=1)[-1] == pytest.approx(10, abs=0.1)


def test_compute_rows_pools_maps_for_precision_check():
    windows = np.zeros((2, 1, 1, 2, 2, 1), np.uint8)
    windows[1, 0, 0, 0, 0] = 200
    rows = compute_rows(TorchRunner(create_network(2, 3), CPU, "fp32"), list(windows))
    np.testing.assert_allclose(rows, [[0] * 3, [200] * 3], rtol=1e-5)


def test_gpu_batch_size_accounts_for_maps():
    runner = GpuRunner(create_network(32, 1024), CPU, "fp32")
    assert runner.map_bytes == 4 << 20
    assert runner.batch_size * runner.map_bytes <= 48 << 20
