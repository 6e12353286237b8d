"""Contact sheets for videos that a browser may be unable to play."""

import io
from collections.abc import Iterator
from itertools import batched, islice
from pathlib import Path

import numpy as np
from PIL import Image

from extract.features.preprocessing import FrameGeometry
from extract.features.timeline import Timeline
from extract.video.reader_factory import Reader, open_reader
from extract.video.resampling import Resampler
from extract.video.transforms import FrameTransform

COLUMNS = 10
ROWS = 10

_TILE_GEOMETRY = FrameGeometry(resize=(180, 320), crop=(180, 320), fit="inside")
_BROWSER_CODECS = {".mp4": {"h264"}, ".m4v": {"h264"}, ".webm": {"vp8", "vp9"}}
_BROWSER_PIXEL_FORMATS = {"yuv420p", "yuvj420p"}
_MAX_FULLY_DECODED_SECONDS = 300  # of a longer video, only keyframes are decoded


def render_contact_sheet(
    path: Path, duration_seconds: float, thread_count: int, source_fps: float | None = None
) -> Iterator[bytes | None]:
    """Yield None as a heartbeat, and then a JPEG of evenly spaced frames.

    Yield nothing if browsers can play the video.
    """
    tile_count = COLUMNS * ROWS
    tile_fps = tile_count / max(duration_seconds, 0.01)
    timeline = Timeline.model_construct(window=tile_count, stride=1, fps=tile_fps)
    transform = FrameTransform(_TILE_GEOMETRY)
    tiles = []
    with open_reader(path, source_fps, thread_count=thread_count) as reader:
        if _is_playable_in_browser(path, reader):
            return
        if duration_seconds > _MAX_FULLY_DECODED_SECONDS and reader.has_exact_seeking:
            reader.skip_non_keyframes()
        frames = Resampler(timeline).resample_frames(reader.iterate_frames())
        for frame in islice(frames, tile_count):
            tiles.append(transform(frame))
            yield None
    sheet = np.vstack([np.hstack(row) for row in batched(tiles, COLUMNS, strict=True)])
    jpeg_file = io.BytesIO()
    Image.fromarray(sheet).save(jpeg_file, "JPEG", quality=60)
    yield jpeg_file.getvalue()


def _is_playable_in_browser(path: Path, reader: Reader) -> bool:
    codec_name, pixel_format = reader.codec
    supported_codecs = _BROWSER_CODECS.get(path.suffix.lower(), ())
    return codec_name in supported_codecs and pixel_format in _BROWSER_PIXEL_FORMATS
