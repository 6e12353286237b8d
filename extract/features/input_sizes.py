"""Selecting the network input size for a video. Recipes do not hash these rules: keep them."""

import math

type Size = tuple[int, int]  # height, width

# Long side over short side. There are few, because each input size needs its own runner.
_ASPECT_RATIOS = (1, 4 / 3, 16 / 9, 12 / 5, 4)


def select_input_size(display_size: Size, native_size: Size, size_multiple: int) -> Size:
    """Return a size near the aspect ratio of `display_size`, within the area of `native_size`."""
    display_ratio = max(display_size) / min(display_size)
    aspect_ratio = min(_ASPECT_RATIOS, key=lambda ratio: abs(math.log(ratio / display_ratio)))
    if aspect_ratio == 1:
        return native_size
    cell_count = math.prod(native_size) // size_multiple**2
    short_side, long_side = (size_multiple * side for side in _fit_grid(cell_count, aspect_ratio))
    height, width = display_size
    return (short_side, long_side) if height < width else (long_side, short_side)


def _fit_grid(cell_count: int, aspect_ratio: float) -> tuple[int, int]:
    """Return the short and long side of the nearest grid of at most `cell_count` cells."""
    exact_short_side = math.sqrt(cell_count / aspect_ratio)
    exact_long_side = exact_short_side * aspect_ratio

    def compute_error(grid: tuple[int, int]) -> float:
        return math.hypot(math.log(grid[0] / exact_short_side), math.log(grid[1] / exact_long_side))

    grids = [
        (short_side, long_side)
        for short_side in range(1, math.isqrt(cell_count) + 1)
        for long_side in range(short_side, cell_count // short_side + 1)
    ]
    return min(grids, key=compute_error)
