"""Matching the video names in labels to video ids."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from detect.labels.marks import remove_unmarked_actions
from detect.labels.records import Annotations
from extract.common.console import format_name_list
from extract.common.errors import CommandError
from extract.features.ids import remove_video_suffix
from extract.features.training_videos import split_video_name

logger = logging.getLogger(__name__)

type VideoPaths = Mapping[str, Path]  # by video id, for the videos that have a source path
type _NameParts = tuple[str, ...]  # the normalized directories and stem


def match_names(
    names: Iterable[str], ids: Iterable[str], paths: VideoPaths | None = None
) -> dict[str, str]:
    """Map each name to the id that it matches, or else to itself.

    A name may differ from its id in letter case, extension, leading directories or a "v_" prefix.
    With `paths`, a name does not match a video in a sibling of its directory.
    """
    names = list(names)
    matcher = _NameMatcher(names, ids, paths or {})
    return {name: matcher.match_name(name) for name in names}


def match_videos(
    annotations: Annotations, ids: Iterable[str], paths: VideoPaths | None = None
) -> Annotations:
    """Rename the labelled videos to the ids that they match."""
    ids_by_name = match_names(annotations.subsets, ids, paths)
    _warn_of_directory_mismatches(ids_by_name, paths or {})
    renamed = rename_videos(annotations, ids_by_name)
    if len(renamed.subsets) < len(annotations.subsets):  # one name's marks now apply to another's
        return remove_unmarked_actions(renamed)
    return renamed


def rename_videos(annotations: Annotations, ids_by_name: Mapping[str, str]) -> Annotations:
    _require_consistent_names(annotations, ids_by_name)
    segments = annotations.segments
    ambiguous = annotations.ambiguous
    return replace(
        annotations,
        segments=segments.assign(video=segments["video"].map(ids_by_name)),
        subsets={ids_by_name[name]: subset for name, subset in annotations.subsets.items()},
        ambiguous=ambiguous.assign(video=ambiguous["video"].map(ids_by_name)),
        marks=annotations.marks.assign(video=annotations.marks["video"].map(ids_by_name)),
        video_metadata={
            ids_by_name[name]: annotations.video_metadata.get(name, {})
            for name in annotations.subsets
        },
        model_labelled=frozenset(ids_by_name[name] for name in annotations.model_labelled),
        corrected=frozenset(
            ids_by_name[name] for name in annotations.corrected if name in ids_by_name
        ),
    )


class _NameMatcher:
    def __init__(self, names: Iterable[str], ids: Iterable[str], paths: VideoPaths) -> None:
        self._paths = paths
        self._label_directories: set[str] = set()
        for name in names:
            self._label_directories.update(split_video_name(name)[:-1])
        self._ids_by_parts: dict[_NameParts, list[str]] = defaultdict(list)
        self._ids_by_suffix: dict[_NameParts, list[str]] = defaultdict(list)
        for video_id in ids:
            parts = split_video_name(video_id)
            self._ids_by_parts[parts].append(video_id)
            for suffix in _list_suffixes(parts):
                self._ids_by_suffix[suffix].append(video_id)

    def match_name(self, name: str) -> str:
        video_ids = self._find_equal_ids(name) or self._find_suffix_ids(name)
        if len(video_ids) > 1:
            raise CommandError(
                f"The video name {name!r} in the labels is ambiguous. It could be any of: "
                f"{format_name_list(video_ids)}."
            )
        return video_ids[0] if video_ids else name

    def _find_equal_ids(self, name: str) -> list[str]:
        """Return the ids that equal `name` when normalized, preferring a unique literal match."""
        equal_ids = self._ids_by_parts.get(split_video_name(name), [])
        posix_name = name.replace("\\", "/")
        literal_names = (posix_name, remove_video_suffix(posix_name))
        literal_ids = [video_id for video_id in equal_ids if video_id in literal_names]
        return literal_ids if len(literal_ids) == 1 else equal_ids

    def _find_suffix_ids(self, name: str) -> list[str]:
        """Return the ids that have more or fewer leading directories than `name`."""
        parts = split_video_name(name)
        video_ids = list(self._ids_by_suffix.get(parts, ()))
        for suffix in _list_suffixes(parts)[1:]:
            for video_id in self._ids_by_parts.get(suffix, ()):
                path = self._paths.get(video_id)
                if path is None or not self._is_other_recording(name, path):
                    video_ids.append(video_id)
        return video_ids

    def _is_other_recording(self, name: str, path: Path) -> bool:
        """Whether there is evidence that `name` refers to a recording other than `path`.

        A different directory is not enough, because labels often come from another computer.
        """
        name_parts = split_video_name(name)
        path_parts = split_video_name(path.as_posix())
        depth = _find_mismatch_depth(name_parts, path_parts)
        if depth is None:
            return False
        name_directory = name_parts[-depth]
        path_directory = path_parts[-depth]
        # day1 and day2 hold different recordings, but /mnt/disk1 and /mnt/disk2 may not.
        is_mount_point = depth > 2 and re.match(r"[/\\]|\w:", name)
        if _mask_digits(name_directory) == _mask_digits(path_directory) and not is_mount_point:
            return True
        if path_directory in self._label_directories and path_directory not in name_parts:
            return True
        return _has_different_sibling(name, path, depth)


def _list_suffixes(parts: _NameParts) -> list[_NameParts]:
    return [parts[index:] for index in range(len(parts))]


def _find_mismatch_depth(first: _NameParts, second: _NameParts) -> int | None:
    """Compare from the end, where the stem has depth 1. None if one is a suffix of the other."""
    for depth in range(1, min(len(first), len(second)) + 1):
        if first[-depth] != second[-depth]:
            return depth
    return None


def _mask_digits(text: str) -> str:
    return re.sub(r"\d+", "0", text)


def _has_different_sibling(name: str, path: Path, depth: int) -> bool:
    """Whether `path`, with its last `depth - 1` directories from `name`, has another file size."""
    directories = [part for part in re.split(r"[/\\]", name)[:-1] if part != "."]
    try:
        sibling_path = path.parents[depth - 1].joinpath(*directories[1 - depth :], path.name)
        return sibling_path.stat().st_size != path.stat().st_size
    except OSError, ValueError, IndexError:
        return False


def _require_consistent_names(annotations: Annotations, ids_by_name: Mapping[str, str]) -> None:
    """Names that match the same id must have compatible directories and the same subset."""
    first_names: dict[str, str] = {}
    for name, video_id in ids_by_name.items():
        first_name = first_names.setdefault(video_id, name)
        depth = _find_mismatch_depth(split_video_name(name), split_video_name(first_name))
        if depth is not None or annotations.subsets[name] != annotations.subsets[first_name]:
            raise CommandError(
                f"The labels name both {first_name!r} and {name!r}, and either could be the video "
                f"{video_id!r}. Remove the labels of the wrong one."
            )


def _warn_of_directory_mismatches(ids_by_name: Mapping[str, str], paths: VideoPaths) -> None:
    stems = {split_video_name(video_id)[-1] for video_id in paths}
    unmatched_names = []
    match_descriptions = []
    for name, video_id in ids_by_name.items():
        *name_directories, stem = split_video_name(name)
        if not name_directories:
            continue
        if video_id not in paths:
            if stem in stems:
                unmatched_names.append(name)
        elif name != video_id:
            path_directories = split_video_name(paths[video_id].as_posix())[:-1]
            if path_directories and path_directories[-1] != name_directories[-1]:
                match_descriptions.append(f"{name} to {paths[video_id]}")
    if unmatched_names:
        logger.warning(
            "Not applying the labels of %s to a video of that name in another directory.",
            format_name_list(unmatched_names, 3),
        )
    if match_descriptions:
        logger.warning(
            "Applying labels although the directory differs: %s.",
            format_name_list(match_descriptions, 3),
        )
