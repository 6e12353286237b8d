"""Optical flow for I3D, computed during decoding and never stored."""

import shlex
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import av
import numpy as np

from extract.common.errors import CommandError
from extract.features.preprocessing import Preprocessing
from extract.video.reader import SourceFrame
from extract.video.transforms import FrameTransform, crop_center

MAX_PIXELS = 20  # displacements are clipped to this, per resampled frame
FLOW_ZERO = 128  # the byte that encodes no motion

# Two RGB images -> the displacement of each pixel of the first, [height, width, (right, down)].
type FlowEstimator = Callable[[np.ndarray, np.ndarray], np.ndarray]


def require_tvl1() -> None:
    import cv2

    if not hasattr(cv2, "optflow"):
        # Every OpenCV distribution writes the same cv2 directory, so the last install replaces it.
        raise CommandError(
            "--flow tvl1 needs OpenCV's contrib build, which replaces the installed cv2: "
            f"{shlex.quote(sys.executable)} -m pip install --force-reinstall --no-deps "
            "opencv-contrib-python-headless"
        )


def create_flow_estimator(method: str | None, device: str) -> FlowEstimator:
    if method == "raft":
        from extract.backbones.raft import Raft

        return Raft(device)
    import cv2

    algorithm: Any
    if method == "tvl1":
        algorithm = cv2.optflow.DualTVL1OpticalFlow.create()
    else:
        algorithm = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)

    def estimate_flow(first_image: np.ndarray, second_image: np.ndarray) -> np.ndarray:
        first_grey = cv2.cvtColor(first_image, cv2.COLOR_RGB2GRAY)
        second_grey = cv2.cvtColor(second_image, cv2.COLOR_RGB2GRAY)
        return algorithm.calc(first_grey, second_grey, None)

    return estimate_flow


class _ScaledFrame(NamedTuple):
    frame: av.VideoFrame
    pixels: np.ndarray


class FlowTransform:
    """Encodes a frame's flow as two uint8 channels, after its RGB if the network takes both."""

    def __init__(self, preprocessing: Preprocessing, fps: float, device: str) -> None:
        self._preprocessing = preprocessing
        self._fps = fps
        self._rgb_transform = FrameTransform(preprocessing)
        self._estimate_flow = create_flow_estimator(preprocessing.flow, device)
        self._latest: _ScaledFrame | None = None  # a successor is usually the next input

    def __call__(self, source_frame: SourceFrame) -> np.ndarray:
        pixels = self._scale_frame(source_frame)
        flow = crop_center(self._compute_flow(source_frame, pixels), self._preprocessing)
        flow_levels = FLOW_ZERO + flow * (127.5 / MAX_PIXELS)
        flow_bytes = flow_levels.round().clip(0, 255).astype(np.uint8)
        channels = np.concatenate([crop_center(pixels, self._preprocessing), flow_bytes], axis=2)
        channel_count = len(self._preprocessing.mean)
        return channels[:, :, -channel_count:]

    def _compute_flow(self, source_frame: SourceFrame, pixels: np.ndarray) -> np.ndarray:
        """Return pixels per resampled frame; zero at the end, and where the frame size changes."""
        # The successor is the next distinct frame, so a repeated frame keeps its motion.
        successor = source_frame.successor
        if successor is not None:
            successor_pixels = self._scale_frame(successor)
            if successor_pixels.shape == pixels.shape:
                interval_seconds = float(successor.start_seconds - source_frame.start_seconds)
                interval_frames = interval_seconds * self._fps
                return self._estimate_flow(pixels, successor_pixels) / interval_frames
        return np.zeros((*pixels.shape[:2], 2), np.float32)

    def _scale_frame(self, source_frame: SourceFrame) -> np.ndarray:
        if self._latest is None or self._latest.frame is not source_frame.frame:
            pixels = np.ascontiguousarray(self._rgb_transform.scale_upright(source_frame))
            self._latest = _ScaledFrame(source_frame.frame, pixels)
        return self._latest.pixels
