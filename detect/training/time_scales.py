"""The time scales at which a detector reads the rows, so that it spans seconds to hours.

At scale s, each input row is the mean of s feature rows. One network serves all scales, and each
scale learns only the actions whose length suits it.
"""

import math
from typing import NamedTuple

import numpy as np

_SCALE_FACTOR = 8
_MAX_ACTION_ROWS = 256
# Half the length at which the finer scale ends, so that the ranges of adjacent scales overlap.
_MIN_ACTION_ROWS = _MAX_ACTION_ROWS / _SCALE_FACTOR / 2
_MAX_COARSEST_ROWS = 384  # a slightly longer action does not justify another scale


class LengthRange(NamedTuple):
    """In the rows of one time scale."""

    min_rows: float
    max_rows: float

    def contains_lengths(self, lengths: np.ndarray) -> np.ndarray:
        return (lengths >= self.min_rows) & (lengths <= self.max_rows)


def select_time_scales(action_rows: np.ndarray) -> tuple[int, ...]:
    """Return the ascending scales that cover these lengths, which are in feature rows."""
    scales = [1]
    while action_rows.max() / scales[-1] > _MAX_COARSEST_ROWS:
        scales.append(scales[-1] * _SCALE_FACTOR)
    while len(scales) > 1 and action_rows.min() / scales[0] > _MAX_ACTION_ROWS:
        del scales[0]
    return tuple(scales)


def get_length_range(time_scale: int, time_scales: tuple[int, ...]) -> LengthRange:
    return LengthRange(
        min_rows=0 if time_scale == min(time_scales) else _MIN_ACTION_ROWS,
        max_rows=math.inf if time_scale == max(time_scales) else _MAX_ACTION_ROWS,
    )
