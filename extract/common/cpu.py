"""The sizes of all thread and process pools, derived from the CPUs that this process may use."""

import math
import os

THREADS_VARIABLE = "OMP_NUM_THREADS"

FILE_READER_THREAD_COUNT = 8  # bound by network file system latency, not by the CPU

_MAX_VIDEO_DECODERS = 16
_MAX_CLIP_DECODERS = 32
_MAX_PROBE_PROCESSES = 8
_MAX_CODEC_THREADS = 16  # FFmpeg's own limit for frame threading
_CPUS_PER_DECODER_ON_CPU = 4  # the remaining CPUs run the network
_MAX_INFERENCE_STREAMS = 2


def count_cpus() -> int:
    """Return OMP_NUM_THREADS if it is set, or else what the affinity and cgroup quota allow."""
    # OpenMP accepts a list, with one count per nesting level.
    text = os.environ.get(THREADS_VARIABLE, "").partition(",")[0].strip()
    if text.isdecimal() and int(text) > 0:
        return int(text)
    return _count_available_cpus()


def _count_available_cpus() -> int:
    import loky

    return loky.cpu_count()


def divide_cpus(process_count: int) -> int:
    """Return the CPU count per process, for `process_count` worker processes."""
    return max(count_cpus() // process_count, 1)


def count_inference_streams(thread_count: int) -> int:
    """Two streams keep all cores busy while the decoder preempts one of them."""
    return min(thread_count, _MAX_INFERENCE_STREAMS)


def count_video_decoders(device_type: str) -> int:
    cpus_per_decoder = _CPUS_PER_DECODER_ON_CPU if device_type == "cpu" else 1
    return min(divide_cpus(cpus_per_decoder), _MAX_VIDEO_DECODERS)


def count_clip_decoders(device_type: str) -> int:
    """Return the decoder process count of one fine-tuning rank."""
    # torchrun sets OMP_NUM_THREADS to 1 by default, which would leave a GPU waiting for clips.
    rank_count = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    cpu_count = count_cpus() if rank_count == 1 else _count_available_cpus() // rank_count
    decoder_count = cpu_count // 2 if device_type == "cpu" else cpu_count
    return min(max(decoder_count, 1), _MAX_CLIP_DECODERS)


def count_codec_threads(decoder_count: int = 1) -> int:
    """Return the thread count per decoder process: its CPU count plus one, as in FFmpeg."""
    return min(divide_cpus(decoder_count) + 1, _MAX_CODEC_THREADS)


def count_probe_processes(video_count: int, videos_per_process: int) -> int:
    """Use one process per `videos_per_process` videos, to amortise its startup time."""
    if video_count <= videos_per_process:
        return min(video_count, 1)
    process_count = math.ceil(video_count / videos_per_process)
    return min(process_count, count_cpus(), _MAX_PROBE_PROCESSES)
