"""Selecting the reader for a video."""

from pathlib import Path

from extract.video.image_reader import ImageReader
from extract.video.reader import FramePredicate, VideoReader

type Reader = VideoReader | ImageReader


def open_reader(
    path: Path,
    source_fps: float | None = None,
    *,
    thread_count: int = 2,
    is_used: FramePredicate | None = None,
    gpu: str | None = None,
) -> Reader:
    if path.is_dir():
        return ImageReader(path, source_fps=source_fps)
    return VideoReader(path, is_used, gpu=gpu, thread_count=thread_count, source_fps=source_fps)
