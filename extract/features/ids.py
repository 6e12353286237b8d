"""The suffixes of video files, and the derivation of video ids from paths."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

_SUFFIXES = """
.264 .265 .3g2 .3gp .asf .avi .divx .dv .f4v .flv .gif .h264 .h265 .hevc .m2t .m2ts .m2v .m4v .mj2
.mjpeg .mjpg .mkv .mod .mov .mp4 .mpeg .mpg .mts .mxf .nut .ogv .qt
.tod .ts .vob .webm .wmv .y4m
"""
VIDEO_SUFFIXES = frozenset(_SUFFIXES.split())


def derive_video_ids(paths: Sequence[PurePath]) -> list[str]:
    """Return the first unique name of each relative path: stem, path without suffix, or path."""
    candidates_by_path = [
        (path.stem, path.with_suffix("").as_posix(), path.as_posix()) for path in paths
    ]
    # File names are case-insensitive on macOS and Windows.
    path_counts: Counter[str] = Counter()
    for candidates in candidates_by_path:
        path_counts.update({name.casefold() for name in candidates})
    video_ids = []
    for candidates in candidates_by_path:
        unique_names = (name for name in candidates if path_counts[name.casefold()] == 1)
        video_ids.append(next(unique_names, candidates[-1]))
    return video_ids


def remove_video_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if stem and f"{dot}{suffix.lower()}" in VIDEO_SUFFIXES else name
