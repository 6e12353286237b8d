"""Creating the transform that a backbone needs, and reusing it within a decoder process."""

from functools import lru_cache

from extract.common.worker_server import get_worker_state
from extract.features.preprocessing import Preprocessing
from extract.video.flow import FlowTransform
from extract.video.transforms import FrameTransform, Transform

_MAX_CACHED_TRANSFORMS = 16


def create_transform(
    preprocessing: Preprocessing, *, fps: float, device: str, thread_count: int
) -> Transform:
    """`fps` is the timeline's, and `device` is for RAFT."""
    if preprocessing.flow is None:
        return FrameTransform(preprocessing, thread_count=thread_count)
    return FlowTransform(preprocessing, fps, device)


def get_decoder_transform(
    preprocessing: Preprocessing, *, fps: float, device: str, thread_count: int
) -> Transform:
    """Reuse the transform of this worker's previous calls, with its filter graphs and network.

    Outside a worker process the transform is new, so threads never share one.
    """
    cache = get_worker_state(_TransformCache)
    return cache.get_transform(preprocessing, fps=fps, device=device, thread_count=thread_count)


class _TransformCache:
    def __init__(self) -> None:
        self.get_transform = lru_cache(_MAX_CACHED_TRANSFORMS)(_create_decoder_transform)


def _create_decoder_transform(
    preprocessing: Preprocessing, *, fps: float, device: str, thread_count: int
) -> Transform:
    if preprocessing.flow is not None:
        import cv2

        cv2.setNumThreads(thread_count)  # process-wide
    return create_transform(preprocessing, fps=fps, device=device, thread_count=thread_count)
