"""All arithmetic between frames, feature rows and seconds."""

import math
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from extract.common.errors import InputError
from extract.common.markers import Flag
from extract.common.settings import Settings

if TYPE_CHECKING:  # the command line imports the settings, and NumPy is slow to import
    import numpy as np

MAX_ROWS = 3_000_000  # more than one row per frame for a day at 30 fps


class Timeline(Settings):
    """Windows of `window` frames, `stride` frames apart, over video resampled to `fps`."""

    window: Annotated[int, Field(ge=1, le=1024), Flag("The number of frames in each window.")] = 32
    stride: Annotated[
        int, Field(ge=1, le=4096), Flag("The number of frames from one window to the next.")
    ] = 16
    fps: Annotated[
        float, Field(gt=0, le=1000), Flag("The frame rate that videos are resampled to.")
    ] = 30.0

    def count_frames_before(self, seconds: Fraction) -> int:
        """Count the resampled frames whose midpoint is before `seconds`."""
        return math.ceil(seconds * Fraction(self.fps) - Fraction(1, 2))

    def count_rows(self, frame_count: int) -> int:
        return math.ceil(max(frame_count - self.window, 0) / self.stride) + 1

    def check_row_limit(self, duration_seconds: float) -> None:
        frame_count = self.count_frames_before(Fraction(duration_seconds))
        row_count = self.count_rows(frame_count)
        if row_count > MAX_ROWS:
            raise InputError(
                f"--fps {self.fps:g} with --stride {self.stride} gives {row_count:,} rows, and "
                f"the limit is {MAX_ROWS:,}. Lower --fps or raise --stride"
            )

    def get_frame_range(self, row: int) -> range:
        return range(row * self.stride, row * self.stride + self.window)

    def compute_sample_offsets(self, sample_count: int) -> tuple[int, ...]:
        """Divide the window into `sample_count` equal intervals, and return their centre frames."""
        return tuple(
            (2 * index + 1) * self.window // (2 * sample_count) for index in range(sample_count)
        )

    def to_seconds[Numbers: (float, np.ndarray)](self, rows: Numbers) -> Numbers:
        """Return the time of the centre of each row's window. `rows` may be fractional."""
        return (rows * self.stride + self.window / 2) / self.fps

    def to_rows[Numbers: (float, np.ndarray)](self, seconds: Numbers) -> Numbers:
        return (seconds * self.fps - self.window / 2) / self.stride
