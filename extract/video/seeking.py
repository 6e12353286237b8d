"""Starting in the middle of a video, with the timestamps of a sequential pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain

from extract.common.errors import InputError
from extract.video.reader import SourceFrame
from extract.video.reader_factory import Reader

_PREROLLS_SECONDS = (0.25, 5, 60)  # tried in order, because a seek may overshoot its target


@contextmanager
def open_reader_before(
    open_video: Callable[[], Reader], seconds: float
) -> Iterator[tuple[Reader, Iterator[SourceFrame]]]:
    """Provide a reader and its frames from shortly before `seconds`, or else from the start."""
    # A preroll of `seconds` needs no seek, so the last attempt always yields or raises.
    for preroll_seconds in (*_PREROLLS_SECONDS, seconds):
        with open_video() as reader:
            if reader.has_exact_seeking and seconds > preroll_seconds:
                reader.seek(seconds - preroll_seconds)
            frames = reader.iterate_frames()
            try:
                first_frame = next(frames)
            except InputError:
                if reader.has_sought:
                    continue
                raise
            max_start_seconds = seconds - preroll_seconds / 2
            if not reader.has_sought or first_frame.start_seconds <= max_start_seconds:
                yield reader, chain([first_frame], frames)
                return
