"""Deriving `Preprocessing` from a transformers processor, and verifying it on a test image."""

from fractions import Fraction
from typing import Any

import av
import numpy as np
from PIL import Image

from extract.features.preprocessing import FrameGeometry, Preprocessing
from extract.video.reader import Display, SourceFrame
from extract.video.transforms import FrameTransform

_MAX_MEAN_ERROR = 2  # in 8-bit levels; the two scalers round differently
_CONVNEXT_MIN_UNCROPPED_SIZE = 384


def infer_preprocessing(source: str, *, is_video: bool, frame_count: int) -> Preprocessing | None:
    """Return None if `Preprocessing` cannot reproduce the output of the model's processor."""
    from transformers import AutoImageProcessor, AutoVideoProcessor

    processor_class: Any = AutoVideoProcessor if is_video else AutoImageProcessor
    processor = processor_class.from_pretrained(source, trust_remote_code=False)

    def process_image(image: np.ndarray) -> np.ndarray:
        output = processor([[image, image]] if is_video else [image], return_tensors="pt")
        pixels = output.get("pixel_values", output.get("pixel_values_videos"))
        return pixels.flatten(0, -4)[0].permute(1, 2, 0).double().numpy()

    def process_color(color: tuple[int, int, int]) -> np.ndarray:
        return process_image(np.full((64, 64, 3), color, np.uint8))[0, 0]

    # Normalisation is measured, as processors configure it with several different attributes.
    black = process_color((0, 0, 0))
    white = process_color((255, 255, 255))
    red = process_color((255, 0, 0))
    std = 1 / (white - black)
    mean = -black * std
    image = _create_test_image()
    expected_pixels = 255 * (process_image(image) - black) * std
    geometry = _read_geometry(processor, crop=(expected_pixels.shape[0], expected_pixels.shape[1]))
    preprocessing = Preprocessing(
        **geometry.model_dump(exclude_unset=True),
        mean=tuple(mean.round(5).tolist()),
        std=tuple(std.round(5).tolist()),
        bgr=bool(red[2] > black[2]),
        frames=frame_count,
        frame_by_frame=not is_video,
    )
    mean_error = np.abs(_transform_image(image, preprocessing) - expected_pixels).mean()
    return preprocessing if mean_error < _MAX_MEAN_ERROR else None


def _create_test_image() -> np.ndarray:
    cells = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    return np.array(Image.fromarray(cells).resize((640, 480), Image.Resampling.BICUBIC))


def _read_geometry(processor: Any, *, crop: tuple[int, int]) -> FrameGeometry:
    is_bilinear = processor.resample == Image.Resampling.BILINEAR
    size = dict(processor.size)
    shortest_edge = size.get("shortest_edge")
    crop_fraction = getattr(processor, "crop_pct", None)  # of ConvNeXt's and ResNet's processor
    keeps_aspect_ratio = True
    if not shortest_edge:
        resize = (size["height"], size["width"])
        keeps_aspect_ratio = False
    elif not crop_fraction:
        resize = (shortest_edge, shortest_edge)
    elif shortest_edge < _CONVNEXT_MIN_UNCROPPED_SIZE:
        scaled_edge = int(shortest_edge / crop_fraction)
        resize = (scaled_edge, scaled_edge)
    else:
        resize = (shortest_edge, shortest_edge)
        keeps_aspect_ratio = False
    return FrameGeometry(
        resize=resize,
        crop=crop,
        fit="cover" if keeps_aspect_ratio else "squash",
        interpolation="bilinear" if is_bilinear else "bicubic",
    )


def _transform_image(image: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """Return the uint8 pixels that extraction would compute, in the network's channel order."""
    video_frame = av.VideoFrame.from_ndarray(image)
    source_frame = SourceFrame(video_frame, Display(), Fraction(0), Fraction(1))
    pixels = FrameTransform(preprocessing)(source_frame)
    return pixels[..., ::-1] if preprocessing.bgr else pixels
