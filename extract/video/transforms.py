"""Converting a source frame to upright, scaled and cropped SDR RGB."""

from collections.abc import Callable

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import ColorTrc

from extract.common.errors import InputError
from extract.features.preprocessing import FrameGeometry
from extract.video.filters import build_filter_graph, get_frame_layout
from extract.video.grey import is_high_depth_grey, scale_grey_range
from extract.video.reader import SourceFrame

MAX_ASPECT_RATIO = 50

_HDR_TRANSFERS = {ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67}
# The scaler rejects reserved and logarithmic tags, even where it converts no colours.
_SUPPORTED_TRANSFERS = set(range(1, 19)) - {3, 9, 10}
_SUPPORTED_PRIMARIES = {1, *range(4, 13), 22}
_RESERVED_MATRIX = 3
_UNSPECIFIED = 2
_MAX_CACHED_GRAPHS = 8

type Transform = Callable[[SourceFrame], np.ndarray]  # to uint8 [height, width, channels]


class FrameTransform:
    """Not thread-safe. Reuse it across videos: an HDR filter graph takes over 1 s to build."""

    def __init__(self, geometry: FrameGeometry, *, thread_count: int = 1) -> None:
        self._geometry = geometry
        self._thread_count = thread_count
        self._graphs: dict[tuple[int | str, ...], Graph] = {}

    def __call__(self, source_frame: SourceFrame) -> np.ndarray:
        """Return uint8 RGB, [height, width, 3]."""
        return crop_center(self.scale_upright(source_frame), self._geometry)

    def scale_upright(self, source_frame: SourceFrame) -> np.ndarray:
        """Return the frame before cropping."""
        display_height, display_width = source_frame.display_size
        long_side = max(display_height, display_width)
        if long_side > MAX_ASPECT_RATIO * min(display_height, display_width):
            raise InputError(
                f"the frame size {display_width}x{display_height} exceeds the aspect ratio limit "
                f"of {MAX_ASPECT_RATIO}:1"
            )
        height, width = self._geometry.compute_scaled_size(display_height, display_width)
        frame = source_frame.frame
        display = source_frame.display
        if display.grey_range and is_high_depth_grey(frame.format):
            frame = scale_grey_range(frame, display.grey_range)
        if display.transpose:
            pixels = self._scale_frame(frame, width, height).swapaxes(0, 1)
        else:
            pixels = self._scale_frame(frame, height, width)
        if display.flip_rows:
            pixels = pixels[::-1]
        if display.flip_columns:
            pixels = pixels[:, ::-1]
        return pixels

    def _scale_frame(self, frame: av.VideoFrame, height: int, width: int) -> np.ndarray:
        _clear_unsupported_tags(frame)
        key = (*get_frame_layout(frame), height, width)
        try:
            # Reinserted after use, so that the first entry is the least recently used.
            graph = self._graphs.pop(key, None) or self._build_graph(frame, height, width)
            graph.vpush(frame)
            pixels = graph.vpull().to_ndarray()
        except av.FFmpegError as error:
            raise InputError(
                f"frames in the pixel format {frame.format.name} cannot be converted to RGB: "
                f"{error.strerror}"
            ) from None
        self._graphs[key] = graph
        if len(self._graphs) > _MAX_CACHED_GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        return pixels

    def _build_graph(self, frame: av.VideoFrame, height: int, width: int) -> Graph:
        # The scaler takes the matrix and the range from each frame's tags. Without
        # full_chroma_int its output is two levels too dark, which changes the features.
        arguments = f"w={width}:h={height}:flags={self._geometry.interpolation}+full_chroma_int"
        if (frame.height, frame.width) == (height, width):
            arguments += "+accurate_rnd"  # the default for unscaled frames is one level too dark
        if frame.color_trc in _HDR_TRANSFERS:
            arguments += ":out_transfer=bt709:out_primaries=bt709"
        filters = [("scale", arguments), ("format", "rgb24")]
        return build_filter_graph(frame, *filters, thread_count=self._thread_count)


def _clear_unsupported_tags(frame: av.VideoFrame) -> None:
    if frame.color_trc not in _SUPPORTED_TRANSFERS:
        frame.color_trc = _UNSPECIFIED
    if frame.color_primaries not in _SUPPORTED_PRIMARIES:
        frame.color_primaries = _UNSPECIFIED
    if frame.colorspace == _RESERVED_MATRIX:
        frame.colorspace = _UNSPECIFIED


def crop_center(pixels: np.ndarray, geometry: FrameGeometry) -> np.ndarray:
    """Crop [height, width, 3] `pixels`, padding with `fill` any axis shorter than `crop`."""
    source_slices = []
    target_slices = []
    for size, crop_size in zip(pixels.shape, geometry.crop, strict=False):
        crop_start = max(round((size - crop_size) / 2), 0)
        padding = max((crop_size - size) // 2, 0)
        source_slices.append(slice(crop_start, crop_start + crop_size))
        target_slices.append(slice(padding, padding + size))
    cropped = pixels[tuple(source_slices)]
    if cropped.shape[:2] == geometry.crop:
        return np.ascontiguousarray(cropped)
    padded = np.full((*geometry.crop, 3), geometry.fill, np.uint8)
    padded[tuple(target_slices)] = cropped
    return padded
