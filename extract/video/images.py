"""Listing a directory of numbered images, which is a video if `source_fps` is set."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from extract.common.console import format_name_list
from extract.common.errors import InputError

_NUMBERED_IMAGE_PATTERN = re.compile(
    r"(?!\.)(?P<prefix>.*?)(?P<index>\d+)(?P<suffix>\D*\.(?:jpe?g|png|bmp|tiff?|webp|p[gp]m))",
    re.IGNORECASE,
)


class NumberedImage(NamedTuple):
    name_index: int  # the integer in the file name
    name: str


def group_image_sequences(names: Iterable[str]) -> dict[str, list[NumberedImage]]:
    """Map each name pattern that matches two or more images to those images, sorted by index."""
    sequences = defaultdict(list)
    for name in names:
        if match := _NUMBERED_IMAGE_PATTERN.fullmatch(name):
            pattern = f"{match['prefix']}#{match['suffix']}"
            sequences[pattern].append(NumberedImage(int(match["index"]), name))
    return {pattern: sorted(images) for pattern, images in sequences.items() if len(images) > 1}


def list_images(directory: Path) -> dict[int, Path]:
    """Map each frame index, counted from 0, to its image. A missing image's index is omitted."""
    sequences = group_image_sequences(path.name for path in directory.iterdir())
    if not sequences:
        raise InputError("the directory has no numbered images")
    if len(sequences) > 1:
        raise InputError(
            f"the directory has several image sequences ({format_name_list(sorted(sequences), 3)})"
            ". Move each sequence to a separate directory"
        )
    (images,) = sequences.values()
    for image, next_image in pairwise(images):
        if image.name_index == next_image.name_index:
            raise InputError(
                f"the images {image.name} and {next_image.name} both have index {image.name_index}"
            )
    frame_indices = _compute_frame_indices([image.name_index for image in images])
    paths = [directory / image.name for image in images]
    return dict(zip(frame_indices, paths, strict=True))


def _compute_frame_indices(name_indices: list[int]) -> list[int]:
    increments = [next_index - index for index, next_index in pairwise(name_indices)]
    step = mode(sorted(increments))
    if any(increment % step for increment in increments):  # timestamps, not a frame counter
        return list(range(len(name_indices)))
    return [(index - name_indices[0]) // step for index in name_indices]
