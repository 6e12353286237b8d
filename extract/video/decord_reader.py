"""Decoding with decord, to match features that decord-based tools extracted."""

from collections.abc import Iterator
from dataclasses import replace

import av
import decord
import numpy as np

from extract.common.errors import InputError
from extract.features.preprocessing import FrameGeometry
from extract.video.reader import Display, SourceFrame, VideoReader
from extract.video.transforms import FrameTransform

_THUMBNAIL_GEOMETRY = FrameGeometry(resize=(128, 128), crop=(128, 128), fit="squash")
_MAX_MEAN_DIFFERENCE = 8  # in 8-bit levels; the two libraries' colour conversions differ by less

decord.logging.set_level(decord.logging.QUIET)  # its FFmpeg prints a line per damaged packet


class DecordReader(VideoReader):
    """Checks every frame against PyAV's, because decord misreads many files without an error."""

    @property
    def has_exact_seeking(self) -> bool:
        return False

    def iterate_frames(self, *, from_first_frame: bool = False) -> Iterator[SourceFrame]:
        pyav_frames = super().iterate_frames(from_first_frame=from_first_frame)
        try:
            yield from self._substitute_pixels(pyav_frames)
        except decord.DECORDError, decord.DECORDLimitReachedError, RuntimeError, AssertionError:
            raise _create_error("decoding failed") from None

    def _substitute_pixels(self, pyav_frames: Iterator[SourceFrame]) -> Iterator[SourceFrame]:
        """Yield frames with PyAV's timestamps and decord's pixels."""
        reader = decord.VideoReader(str(self.path.absolute()), num_threads=self._thread_count)
        timestamps = reader.get_frame_timestamp(np.arange(len(reader)))[:, 0].astype(float)
        transform = FrameTransform(_THUMBNAIL_GEOMETRY)
        frame_count = 0
        for index, pyav_frame in enumerate(pyav_frames):
            if index >= len(timestamps):
                raise _create_error(f"frame count {len(timestamps)}, expected more")
            if index == 0:
                timestamps = timestamps - timestamps[0] + float(pyav_frame.start_seconds)
            _check_timestamp(index, timestamps[index], pyav_frame)
            frame = av.VideoFrame.from_ndarray(reader.next().asnumpy())
            decord_frame = replace(pyav_frame, frame=frame, display=Display())  # already rotated
            _check_pixels(index, decord_frame, pyav_frame, transform)
            frame_count += 1
            yield decord_frame
        if frame_count < len(timestamps):
            raise _create_error(f"frame count {len(timestamps)}, expected {frame_count}")


def _check_timestamp(index: int, actual_seconds: float, expected: SourceFrame) -> None:
    tolerance_seconds = (expected.end_seconds - expected.start_seconds) / 2
    if abs(actual_seconds - expected.start_seconds) > tolerance_seconds:
        raise _create_error(
            f"frame {index} has timestamp {actual_seconds:.3f} s, "
            f"expected {float(expected.start_seconds):.3f} s"
        )


def _check_pixels(
    index: int, actual: SourceFrame, expected: SourceFrame, transform: FrameTransform
) -> None:
    if actual.display_size != expected.display_size:
        raise _create_error(
            f"frame {index} has shape {actual.display_size}, expected {expected.display_size}"
        )
    difference = np.abs(transform(actual) - transform(expected).astype(int)).mean()
    if difference > _MAX_MEAN_DIFFERENCE:
        raise _create_error(
            f"frame {index} differs from PyAV's by a mean of {difference:.1f} levels; "
            f"the limit is {_MAX_MEAN_DIFFERENCE}"
        )


def _create_error(reason: str) -> InputError:
    return InputError(f"decord misreads the file: {reason}. Use --decoder pyav")
