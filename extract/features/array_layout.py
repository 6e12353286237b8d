"""Inferring the axis order of imported arrays, and rejecting ambiguous shapes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from extract.common.console import format_name_list
from extract.common.errors import CommandError, InputError

ROWS_FIRST = "rows,dimension"
DIMENSION_FIRST = "dimension,rows"
CROPS_FIRST = "crops,rows,dimension"
CROPS_SECOND = "rows,crops,dimension"
LAYOUTS = (ROWS_FIRST, DIMENSION_FIRST, CROPS_FIRST, CROPS_SECOND)

_CROP_COUNTS = {1, 3, 5, 10}
_USUAL_DIMENSIONS = {256, 384, 400, 512, 768, 1024, 1152, 1280, 1408, 1536, 2048, 2304, 3072, 4096}

type Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    is_transposed: bool = False
    crop_axis: int = 0
    explicit_axes: str | None = None  # the value of --layout

    def convert_to_rows(self, array: np.ndarray) -> np.ndarray:
        """Return float32 [rows, dimension], averaged over any crops."""
        if array.dtype.kind not in "fiub" or not array.size:
            raise InputError(
                f"the array is empty or not numeric (dtype {array.dtype}, shape {array.shape})"
            )
        if not self._is_valid_shape(array.shape):
            axes = self.explicit_axes or ROWS_FIRST
            raise InputError(f"the array has the shape {array.shape}, not [{axes}]; see --layout")
        if array.ndim == 3:
            return array.mean(axis=self.crop_axis, dtype=np.float32)
        rows = array.T if self.is_transposed else array.reshape(len(array), -1)
        return np.array(rows, np.float32, order="C")

    def _is_valid_shape(self, shape: Shape) -> bool:
        if self.explicit_axes:
            return len(shape) == len(self.explicit_axes.split(","))
        if len(shape) == 3:
            return shape[self.crop_axis] in _CROP_COUNTS
        return len(shape) in (1, 2)


def parse_layout(text: str) -> Layout:
    axes = "".join(text.lower().split()).strip("[]")
    if axes not in LAYOUTS:
        raise CommandError(f"--layout is {text!r}. Choose from: {'; '.join(LAYOUTS)}.")
    return Layout(
        is_transposed=axes == DIMENSION_FIRST,
        crop_axis=1 if axes == CROPS_SECOND else 0,
        explicit_axes=axes,
    )


def infer_layout(shapes: Sequence[Shape], time_axes: set[int]) -> Layout:
    """`time_axes` are the axes whose lengths match the videos' durations; empty without those."""
    _require_rows_first([shape for shape in shapes if len(shape) == 2], time_axes)
    crop_shapes = [shape for shape in shapes if len(shape) == 3]
    if not crop_shapes:
        return Layout()
    return Layout(crop_axis=_infer_crop_axis(crop_shapes, time_axes))


def _require_rows_first(shapes: Sequence[Shape], time_axes: set[int]) -> None:
    """Raise if axis 0 has one length in all `shapes` and may therefore be the dimension."""
    if _count_lengths(shapes, axis=0) != 1 or time_axes == {0}:
        return
    if _count_lengths(shapes, axis=1) > max(len(shapes) / 2, 1):
        raise CommandError(
            f"The array shapes are {_format_shapes(shapes)}, which suggests [dimension, rows]. "
            f"Transpose them, or pass --layout {DIMENSION_FIRST}."
        )
    first_length = shapes[0][0]
    if first_length in _USUAL_DIMENSIONS:
        raise CommandError(
            f"The array shapes are {_format_shapes(shapes)}, and {first_length} could be the rows "
            f"or the dimension. Pass --layout {ROWS_FIRST} or --layout {DIMENSION_FIRST}."
        )


def _infer_crop_axis(shapes: Sequence[Shape], time_axes: set[int]) -> int:
    votes: Counter[int] = Counter()
    for shape in shapes:
        candidate_axes = [axis for axis in (0, 1) if shape[axis] in _CROP_COUNTS]
        if len(candidate_axes) == 1:
            votes.update(candidate_axes)
    if votes:
        return max(votes, key=votes.__getitem__)
    constant_axes = [axis for axis in (0, 1) if _count_lengths(shapes, axis=axis) == 1]
    if len(constant_axes) == 1:
        return constant_axes[0]
    if len(time_axes) == 1:
        return 1 if time_axes == {0} else 0
    if all(shape[1] == 1 for shape in shapes):  # a batch axis of length 1 in each row
        return 1
    raise CommandError(
        f"The array shapes are {_format_shapes(shapes)}, so the crop axis is ambiguous. "
        f"Pass --layout {CROPS_FIRST} or --layout {CROPS_SECOND}."
    )


def _count_lengths(shapes: Sequence[Shape], *, axis: int) -> int:
    return len({shape[axis] for shape in shapes})


def _format_shapes(shapes: Sequence[Shape]) -> str:
    unique_shapes = dict.fromkeys(shapes)
    return format_name_list(map(str, unique_shapes), 3)
