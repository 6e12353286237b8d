"""Writing small videos, and reading them back with the product's code."""

from fractions import Fraction
from functools import partial

import av
import numpy as np
from PIL import Image

from extract.features.preprocessing import FrameGeometry
from extract.features.timeline import Timeline
from extract.video.decoding import DecodedWindow, DecodeResult, decode_video
from extract.video.frame_buffer import FrameBuffer, compute_buffer_shape
from extract.video.reader_factory import open_reader
from extract.video.resampling import Resampler
from extract.video.transforms import FrameTransform


def write_video(path, images, fps=30, times=None, codec="libx264", prepare=None, **container):
    """`images` are RGB arrays or frames, and `times` are their timestamps in seconds.

    `prepare(stream)` may change the stream's settings.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    rate = Fraction(fps).limit_denominator(1001)
    time_base = 1 / rate if times is None else Fraction(1, 1000)
    codec_options = {"crf": "10", "g": "15"} if "x26" in codec else {}
    with av.open(str(path), "w", options=container) as file:
        stream = file.add_stream(codec, rate, codec_options)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image) if isinstance(image, np.ndarray) else image
            if index == 0:
                stream.cctx.width = frame.width
                stream.cctx.height = frame.height
                stream.cctx.time_base = time_base
                if prepare:
                    prepare(stream)
            frame.pts = index if times is None else round(times[index] * 1000)
            frame.time_base = time_base
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def _set_pixel_format(pixel_format, stream):
    stream.cctx.pix_fmt = pixel_format


def write_lossless(path, images, fps=30):
    return write_video(path, images, fps, codec="ffv1", prepare=partial(_set_pixel_format, "bgr0"))


def write_mjpeg(path, images):
    """Write concatenated JPEG images, which have no frame rate."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for image in images:
            Image.fromarray(image).save(file, "JPEG")
    return path


def write_images(directory, images, indices=None):
    directory.mkdir(parents=True, exist_ok=True)
    for index, image in zip(indices or range(1, len(images) + 1), images, strict=True):
        Image.fromarray(image).save(directory / f"img_{index}.png")
    return directory


def write_grey16(path, images):
    frames = [av.VideoFrame.from_ndarray(image.astype("<u2"), "gray16le") for image in images]
    return write_video(path, frames, codec="ffv1", prepare=partial(_set_pixel_format, "gray16le"))


def write_streams(path, *streams):
    """Each stream is (codec, pixel format, fps, RGB images)."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as file:
        outputs = [file.add_stream(codec, fps) for codec, _, fps, _ in streams]
        for output, (_, pixel_format, _, images) in zip(outputs, streams, strict=True):
            output.cctx.height, output.cctx.width, _ = images[0].shape
            output.cctx.pix_fmt = pixel_format
        for output, (_, _, fps, images) in zip(outputs, streams, strict=True):
            for index, image in enumerate(images):
                frame = av.VideoFrame.from_ndarray(image)
                frame.pts = index
                frame.time_base = Fraction(1, fps)
                file.mux(output.encode(frame))
            file.mux(output.encode())
    return path


def make_flat_image(colour, height=48, width=64):
    return np.full((height, width, 3), colour, np.uint8)


def make_scene_image(seed, height=96, width=128):
    """Return smoothly interpolated random colours."""
    cells = np.random.default_rng(seed).integers(30, 226, (6, 8, 3), np.uint8)
    return np.array(Image.fromarray(cells).resize((width, height), Image.Resampling.BICUBIC))


def make_moving_images(frame_count, seed=0):
    """Return a scene that moves right by 2 pixels in each frame."""
    scene = make_scene_image(seed)
    return [np.roll(scene, 2 * index, axis=1) for index in range(frame_count)]


def read_source_frames(path, source_fps=None):
    with open_reader(path, source_fps) as reader:
        return list(reader.iterate_frames())


def render_displayed_frame(source_frame):
    size = source_frame.display_size
    return FrameTransform(FrameGeometry(resize=size, crop=size))(source_frame)


def read_resampled_frames(path, fps=30):
    """Return the source frame at each resampled frame, and the video's duration in seconds."""
    resampler = Resampler(Timeline(window=1, stride=1, fps=fps))
    frames = list(resampler.resample_frames(read_source_frames(path)))
    return frames, resampler.duration_seconds


def decode_windows(request):
    """Return each row's clips as extraction gets them, or None if it needs a sequential retry."""
    (preprocessing,) = request.preprocessings
    buffer = FrameBuffer(compute_buffer_shape(request.timeline, preprocessing))
    clips = []
    rows = []
    for message in decode_video(request, [buffer]):
        if isinstance(message, DecodedWindow):
            clips.extend(buffer.gather_clips(message.window.new_clips))
            rows.append([clips[index] for index in message.window.clip_indices])
    return np.array(rows) if isinstance(message, DecodeResult) else None
