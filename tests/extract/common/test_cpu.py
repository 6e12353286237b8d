import loky
import pytest
import torch

from extract.common import cpu
from extract.runtime.devices import resolve_device


@pytest.fixture
def set_cpu_count(monkeypatch):
    monkeypatch.delenv(cpu.THREADS_VARIABLE, raising=False)
    return lambda count: monkeypatch.setattr(loky, "cpu_count", lambda: count)


@pytest.mark.parametrize(
    ("cpu_count", "cpu_decoder_count", "cuda_decoder_count", "clip_decoder_count", "probe_count"),
    [(1, 1, 1, 1, 1), (6, 1, 6, 3, 6), (128, 16, 16, 32, 8)],
)
def test_pool_sizes_follow_available_cpus(
    set_cpu_count, cpu_count, cpu_decoder_count, cuda_decoder_count, clip_decoder_count, probe_count
):
    set_cpu_count(cpu_count)
    assert cpu.count_video_decoders("cpu") == cpu_decoder_count
    assert cpu.count_video_decoders("cuda") == cuda_decoder_count
    assert cpu.count_clip_decoders("cpu") == clip_decoder_count
    assert cpu.count_probe_processes(1000, videos_per_process=10) == probe_count


def test_environment_overrides_cpu_count_except_torchrun_default(set_cpu_count, monkeypatch):
    set_cpu_count(16)
    monkeypatch.setenv(cpu.THREADS_VARIABLE, "1")
    assert cpu.count_cpus() == cpu.count_clip_decoders("cuda") == 1
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert cpu.count_clip_decoders("cuda") == 4


def test_torch_threads_are_limited_to_quota(set_cpu_count):
    previous_count = torch.get_num_threads()
    set_cpu_count(3)
    torch.set_num_threads(64)
    try:
        resolve_device("cpu")
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(previous_count)
