"""Generating videos of any size, frame rate and duration."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import count, cycle, islice
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.frame import PictureType

from pipeline.stages.synthetic_videos import draw_video

_LOOP_SECONDS = 8
_BITS_PER_PIXEL = 0.2  # 25 Mbit/s for 1080p at 60 fps


class VideoGenerator:
    """Encodes `_LOOP_SECONDS` of video once, and repeats its packets to reach any duration."""

    def __init__(
        self, directory: Path, *, size: str, fps: float, source_path: Path | None = None
    ) -> None:
        """`size` is WIDTHxHEIGHT. Without `source_path`, the video shows stick figures."""
        self._directory = directory / f"{size}-{fps}"
        self._directory.mkdir(exist_ok=True)
        self._frame_rate = Fraction(fps).limit_denominator(1001)
        self._loop_path = self._directory / "loop.mp4"
        if source_path is None:
            source_path = self._directory / "synthetic.mp4"
            draw_video(source_path, seconds=20, seed=0)
        width, height = map(int, size.split("x"))
        self._encode_loop(source_path, width, height)

    def write_windows(self, window_count: int) -> Path:
        """Write a video with approximately `window_count` windows on the default timeline."""
        frame_count = 16 * (window_count + 1) - 4
        return self.write_video(frame_count / 30)

    def write_video(self, duration_seconds: float) -> Path:
        path = self._directory / f"{duration_seconds:.1f}s.mp4"
        frame_count = round(duration_seconds * self._frame_rate)
        with av.open(str(self._loop_path)) as loop, av.open(str(path), "w") as container:
            stream = container.add_stream_from_template(loop.streams.video[0])
            for packet in islice(_repeat_packets(loop), frame_count):
                packet.stream = stream
                container.mux(packet)
        return path

    def _encode_loop(self, source_path: Path, width: int, height: int) -> None:
        frame_rate = self._frame_rate
        with av.open(str(source_path)) as source, av.open(str(self._loop_path), "w") as container:
            stream = container.add_stream("libx264", frame_rate, {"preset": "veryfast", "g": "60"})
            stream.cctx.width = width
            stream.cctx.height = height
            stream.cctx.bit_rate = int(_BITS_PER_PIXEL * width * height * float(frame_rate))
            frames = islice(cycle(source.decode(video=0)), round(_LOOP_SECONDS * frame_rate))
            for frame_index, frame in enumerate(frames):
                frame.pts = frame_index
                frame.time_base = 1 / frame_rate
                frame.pict_type = PictureType.NONE  # the encoder chooses the keyframes
                container.mux(stream.encode(frame))
            container.mux(stream.encode())


def _repeat_packets(container: InputContainer) -> Iterator[av.Packet]:
    """Yield the video packets in an endless loop, with increasing timestamps."""
    stream = container.streams.video[0]
    for timestamp_offset in count(0, stream.duration or 0):
        container.seek(0)
        for packet in container.demux(stream):
            if packet.pts is not None and packet.dts is not None:
                packet.pts += timestamp_offset
                packet.dts += timestamp_offset
                yield packet


def read_rgb_frames(path: Path) -> np.ndarray:
    """Return uint8 [frames, height, width, 3]."""
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def write_lossless_video(path: Path, frames: np.ndarray, *, fps: int) -> None:
    """Encode uint8 RGB [frames, height, width, 3] with FFV1."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", fps)
        stream.cctx.height = frames.shape[1]
        stream.cctx.width = frames.shape[2]
        stream.cctx.pix_fmt = "bgr0"
        for frame_index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = frame_index
            frame.time_base = Fraction(1, fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
