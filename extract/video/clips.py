"""Reading one window from anywhere in a video, with exactly the frames that extraction samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from extract.features.preprocessing import Preprocessing
from extract.video.decoding import DecodeRequest
from extract.video.flow import FLOW_ZERO
from extract.video.reader import SourceFrame
from extract.video.reader_factory import open_reader
from extract.video.resampling import Resampler
from extract.video.seeking import open_reader_before

_RGB_CHANNEL_COUNT = 3
_HORIZONTAL_FLOW_CHANNEL = -2


@dataclass(frozen=True)
class AugmentationParams:
    crop_fraction: float  # the crop's side, relative to the largest crop of the scaled frame
    crop_position: tuple[float, float]  # from 0 to 1, vertically and horizontally
    mirror: bool
    contrast: float
    brightness: float  # in 8-bit levels


def read_clip(
    request: DecodeRequest, first_frame: int, augmentation: AugmentationParams | None
) -> Iterator[np.ndarray | None]:
    """Yield None as a heartbeat, and then the window at the resampled frame `first_frame`.

    The window is uint8 [clips, frames, height, width, channels].
    """
    timeline = request.timeline
    (preprocessing,) = request.preprocessings
    crop_size = preprocessing.crop
    if augmentation:
        preprocessing = preprocessing.model_copy(update={"crop": preprocessing.resize})
    open_video = partial(
        open_reader, request.path, request.source_fps, thread_count=request.thread_count
    )
    with open_reader_before(open_video, first_frame / timeline.fps) as (reader, source_frames):
        # After a seek the first source frame is repeated from 0, so indices stay absolute.
        frames = Resampler(timeline).resample_frames(source_frames)
        previous_frame = None
        for frame_index, frame in enumerate(islice(frames, first_frame)):
            previous_frame = frame
            if not reader.has_sought and frame_index % timeline.window == 0:
                yield None
        pixels = _read_window(request, preprocessing, frames, previous_frame)
    yield _augment_window(pixels, crop_size, augmentation) if augmentation else pixels


def read_window_near(request: DecodeRequest, duration_fraction: float) -> Iterator[np.ndarray]:
    """Yield one window from near `duration_fraction` of the video, even if seeking is inexact."""
    with open_reader(request.path, request.source_fps, thread_count=request.thread_count) as reader:
        if duration_fraction:
            reader.seek(duration_fraction * reader.declared_seconds)
        source_frames = reader.iterate_frames(from_first_frame=True)
        frames = Resampler(request.timeline).resample_frames(source_frames)
        yield _read_window(request, request.preprocessings[0], frames, None)


def _read_window(
    request: DecodeRequest,
    preprocessing: Preprocessing,
    frames: Iterator[SourceFrame],
    previous_frame: SourceFrame | None,
) -> np.ndarray:
    """If `frames` ends early, repeat its last frame, or else `previous_frame`."""
    writer = request.create_writer(preprocessing)
    frame = previous_frame
    window = None
    while window is None:
        frame = next(frames, frame)
        assert frame is not None
        window = writer.add_frame(frame)
    return writer.buffer.gather_clips([window.new_clips[index] for index in window.clip_indices])


def _augment_window(
    pixels: np.ndarray, crop_size: tuple[int, int], augmentation: AugmentationParams
) -> np.ndarray:
    import cv2

    cv2.setNumThreads(1)  # each clip has its own process, and the frames are small
    clip_count, frame_count, *frame_shape = pixels.shape
    frames = _crop_frames(pixels.reshape(-1, *frame_shape), crop_size, augmentation)
    lookup_table = _build_lookup_table(frame_shape[-1], augmentation)
    resized_frames = (cv2.resize(frame, crop_size[::-1]) for frame in frames)
    frames = np.array([cv2.LUT(frame, lookup_table) for frame in resized_frames])
    if augmentation.mirror:
        frames = frames[:, :, ::-1]
    return frames.reshape(clip_count, frame_count, *crop_size, -1)


def _crop_frames(
    frames: np.ndarray, crop_size: tuple[int, int], augmentation: AugmentationParams
) -> np.ndarray:
    """Return a region that has the aspect ratio of `crop_size`."""
    _, height, width, _ = frames.shape
    scale = augmentation.crop_fraction * min(height / crop_size[0], width / crop_size[1])
    region_height = round(scale * crop_size[0])
    region_width = round(scale * crop_size[1])
    top = round(augmentation.crop_position[0] * (height - region_height))
    left = round(augmentation.crop_position[1] * (width - region_width))
    return frames[:, top : top + region_height, left : left + region_width]


def _build_lookup_table(channel_count: int, augmentation: AugmentationParams) -> np.ndarray:
    """Return the augmented value of each level, as uint8 [1, 256, channels]."""
    levels = np.tile(np.arange(256.0)[:, None], channel_count)
    has_rgb = channel_count >= _RGB_CHANNEL_COUNT
    has_flow = channel_count != _RGB_CHANNEL_COUNT
    if has_rgb:
        centred_levels = (levels[:, :_RGB_CHANNEL_COUNT] - 128) * augmentation.contrast
        levels[:, :_RGB_CHANNEL_COUNT] = centred_levels + 128 + augmentation.brightness
    if has_flow and augmentation.mirror:
        levels[:, _HORIZONTAL_FLOW_CHANNEL] = 2 * FLOW_ZERO - levels[:, _HORIZONTAL_FLOW_CHANNEL]
    return levels.round().clip(0, 255).astype(np.uint8)[None]
