"""Harder versions of the golf clips: a small actor, and videos that are only partly labelled."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import batched, chain
from pathlib import Path

import av
import numpy as np
import pandas as pd

from benchmarking.videos import read_rgb_frames

_PADDED_SHAPE = (270, 480, 3)
_JOINED_CLIP_COUNT = 4


def write_padded_clips(clip_directory: Path, output_directory: Path) -> None:
    """Put each clip in the top left corner of a black frame."""

    def pad_frames(frames: np.ndarray) -> Iterator[np.ndarray]:
        for frame in frames:
            padded = np.zeros(_PADDED_SHAPE, np.uint8)
            padded[: frame.shape[0], : frame.shape[1]] = frame
            yield padded

    for path in sorted(clip_directory.glob("*.mp4")):
        if not (output_directory / path.name).exists():
            frames = pad_frames(read_rgb_frames(path))
            _write_video(output_directory / path.name, frames, _read_frame_rate(path))


def write_joined_clips(
    clip_directory: Path, labels: pd.DataFrame, output_directory: Path
) -> pd.DataFrame:
    """Join clips of one subset, and return only the labels of each video's first clip."""
    first_ids = []
    for _, video_ids in labels.groupby("subset")["video"].unique().items():
        for group in batched(video_ids, _JOINED_CLIP_COUNT, strict=False):
            first_ids.append(group[0])
            paths = [clip_directory / f"{video_id}.mp4" for video_id in group]
            output_path = output_directory / paths[0].name
            if not output_path.exists():
                frames = chain.from_iterable(map(read_rgb_frames, paths))
                _write_video(output_path, frames, _read_frame_rate(paths[0]))
    return labels[labels["video"].isin(first_ids)]


def _read_frame_rate(path: Path) -> Fraction:
    with av.open(str(path)) as container:
        return Fraction(str(container.streams.video[0].average_rate))


def _write_video(path: Path, frames: Iterable[np.ndarray], frame_rate: Fraction) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{path.name}")
    with av.open(str(partial_path), "w") as container:
        stream = container.add_stream("libx264", frame_rate, {"preset": "veryfast", "crf": "18"})
        for frame_index, pixels in enumerate(frames):
            if frame_index == 0:
                stream.cctx.height, stream.cctx.width, _ = pixels.shape
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = frame_index
            frame.time_base = 1 / frame_rate
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    partial_path.replace(path)
