"""Finding, reading and concatenating caches: directories of feature files with one recipe."""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from extract.common.console import format_count, format_name_list
from extract.common.errors import CommandError, InputError
from extract.features.recipe import FeatureRecipe
from extract.features.recipe_flags import format_selecting_flags
from extract.features.storage import (
    FeatureHeader,
    FeatureMetadata,
    VideoFeatures,
    read_header,
    read_rows,
)

logger = logging.getLogger(__name__)

_CACHE_NAME = re.compile(r".+-[0-9a-f]{12}")
_ROW_COUNT_TOLERANCE = 2  # other tools drop the incomplete windows at the end of a video


@dataclass(frozen=True)
class Cache:
    folder: Path
    recipe: FeatureRecipe

    def path(self, video_id: str) -> Path:
        return self.folder / f"{video_id}.h5"

    def read(self, video_id: str) -> VideoFeatures:
        return FeatureSet((self,), ()).read(video_id)

    def read_header(self, video_id: str) -> FeatureHeader:
        """Raise InputError if the video's file is missing, damaged or has another recipe."""
        path = self.path(video_id)
        if not path.exists():
            raise InputError(f"its feature file is not in {self.folder}")
        header = read_header(path)
        if differences := header.recipe.list_differences(self.recipe):
            raise InputError(f"{path} has another recipe: {'; '.join(differences)}")
        return header


@dataclass(frozen=True)
class FeatureSet:
    """The videos `ids`, each with the features of all the caches concatenated."""

    caches: tuple[Cache, ...]
    ids: tuple[str, ...]  # the videos that every cache holds

    @property
    def recipes(self) -> tuple[FeatureRecipe, ...]:
        """The record of how each cache's features were made."""
        return tuple(cache.recipe for cache in self.caches)

    def select_videos(self, ids: Iterable[str]) -> FeatureSet:
        return replace(self, ids=tuple(ids))

    def read(self, video_id: str) -> VideoFeatures:
        """Return one video's `VideoFeatures`."""
        metadata = self.get_metadata(video_id)
        return VideoFeatures(
            features=self.read_rows(video_id, 0, metadata.row_count),
            duration_seconds=metadata.duration_seconds,
            timeline=metadata.timeline,
            is_seen=metadata.is_finetuned_on,
            gaps=metadata.gaps,
        )

    def get_metadata(self, video_id: str) -> FeatureMetadata:
        """Verify a video's files, without holding them in memory."""
        headers = [_read_header_or_touch(cache, video_id) for cache in self.caches]
        fingerprints = {header.fingerprint for header in headers if not header.recipe.is_imported}
        content_digests = {header.provenance.content_digest for header in headers} - {""}
        if len(fingerprints) > 1 or len(content_digests) > 1:
            raise InputError(f"the caches hold features of different files named {video_id}")
        _require_aligned_rows(video_id, headers)
        return FeatureMetadata(
            row_count=min(header.row_count for header in headers),
            duration_seconds=headers[0].duration_seconds,
            timeline=headers[0].timeline,
            is_finetuned_on=any(header.is_finetuned_on for header in headers),
            fingerprint=min(fingerprints, default=headers[0].fingerprint),
            gaps=max((header.gaps for header in headers), key=len),
        )

    def read_rows(self, video_id: str, start: int, stop: int) -> np.ndarray:
        """Read rows without verifying them, which `get_metadata` does."""
        arrays = [read_rows(cache.path(video_id), start, stop) for cache in self.caches]
        if len(arrays) == 1:
            return arrays[0]
        row_count = min(map(len, arrays))
        return np.hstack([array[:row_count] for array in arrays])


def _read_header_or_touch(cache: Cache, video_id: str) -> FeatureHeader:
    try:
        return cache.read_header(video_id)
    except InputError:
        # Corruption may leave the file's signature unchanged. A new modification time makes the
        # next extraction verify the file.
        with suppress(OSError):
            os.utime(cache.path(video_id))
        raise


def _require_aligned_rows(video_id: str, headers: list[FeatureHeader]) -> None:
    row_counts = [header.row_count for header in headers]
    timelines = {header.timeline for header in headers}
    if max(row_counts) - min(row_counts) > _ROW_COUNT_TOLERANCE or len(timelines) > 1:
        frame_rates = [header.timeline.fps for header in headers]
        raise InputError(
            f"the rows of {video_id} are not aligned across the caches: row counts {row_counts}, "
            f"fps {frame_rates}"
        )


def open_features(paths: Sequence[Path], recipes: Sequence[FeatureRecipe] = ()) -> FeatureSet:
    """Open `paths`, each a cache or an output directory of `extract` or `run`.

    With `recipes`, select one cache per recipe. Otherwise each path must hold exactly one cache.
    """
    if not paths:
        raise CommandError("--features names no directory.")
    caches_per_path = [find_caches(path) for path in paths]
    if recipes:
        all_caches = list(chain.from_iterable(caches_per_path))
        selected_caches = [_select_by_recipe(all_caches, recipe) for recipe in recipes]
    else:
        selected_caches = list(map(_require_single_cache, caches_per_path, paths, strict=True))
    _require_equal_timelines(selected_caches)
    return FeatureSet(tuple(selected_caches), _list_common_video_ids(selected_caches))


def _select_by_recipe(caches: list[Cache], recipe: FeatureRecipe) -> Cache:
    matches = [cache for cache in caches if not cache.recipe.list_differences(recipe)]
    if not matches:
        raise CommandError(_format_recipe_mismatch(caches, recipe))
    for cache in matches:
        if cache.recipe.digest == recipe.digest:
            return cache
    if len({cache.recipe.digest for cache in matches}) > 1:
        raise CommandError(
            "The checkpoint does not record its backbone's architecture, and several caches differ "
            f"only in that. Name one: {_format_directories(matches)}."
        )
    return matches[0]


def _format_recipe_mismatch(caches: list[Cache], recipe: FeatureRecipe) -> str:
    """Describe the cache with the fewest differences, preferring those of the same backbone."""
    closest_differences = min(
        (cache.recipe.list_differences(recipe) for cache in caches),
        key=lambda differences: (differences[0].startswith("backbone"), len(differences)),
    )
    message = (
        "These features are not those that the checkpoint was trained on: "
        f"{'; '.join(closest_differences)}."
    )
    if not recipe.is_imported:
        message += " `pipeline run --videos ... --checkpoint ...` extracts matching features."
    return message


def _require_single_cache(caches: list[Cache], path: Path) -> Cache:
    if len(caches) > 1:
        raise CommandError(
            f"{path} holds several caches. Name one, or several with commas to concatenate them: "
            f"{format_name_list(_describe_cache(cache, caches) for cache in caches)}."
        )
    return caches[0]


def _describe_cache(cache: Cache, caches: list[Cache]) -> str:
    """Return its directory, with any flags that distinguish it from another of `caches`."""
    for other_cache in caches:
        if flags := format_selecting_flags(cache.recipe, other_cache.recipe):
            return f"{cache.folder} ({flags})"
    return str(cache.folder)


def _require_equal_timelines(caches: list[Cache]) -> None:
    descriptions = [
        f"window {cache.recipe.window}, stride {cache.recipe.stride}, fps {cache.recipe.fps}"
        for cache in caches
    ]
    if len(set(descriptions)) > 1:
        raise CommandError(
            "Caches can be concatenated only if their window, stride and fps are equal. "
            f"These have: {'; '.join(descriptions)}."
        )


def _list_common_video_ids(caches: list[Cache]) -> tuple[str, ...]:
    id_sets = [set(list_video_ids(cache.folder)) for cache in caches]
    common_ids = set.intersection(*id_sets)
    if not common_ids:
        raise CommandError(f"No video is in all of these caches: {_format_directories(caches)}.")
    if skipped_ids := sorted(set.union(*id_sets) - common_ids):
        logger.warning(
            "Skipping %s that only some of the caches hold: %s.",
            format_count(len(skipped_ids), "video"),
            format_name_list(skipped_ids, 3),
        )
    return tuple(sorted(common_ids))


def _format_directories(caches: list[Cache]) -> str:
    return format_name_list(str(cache.folder) for cache in caches)


def find_caches(path: Path) -> list[Cache]:
    """Return the cache at `path`, or else those in `path` and in its features/ directory."""
    if not path.is_dir():
        raise CommandError(f"{path} is not a directory of features.")
    children = sorted([*path.glob("*"), *path.glob("features/*")])
    directories = [child for child in children if _CACHE_NAME.fullmatch(child.name)]
    if not directories or any(path.glob("*.h5")):
        directories = [path]
    caches = [cache for cache in map(_open_cache, directories) if cache]
    if not caches:
        raise CommandError(
            f"{path} holds no feature files. "
            "Create them with `pipeline extract`, or from arrays with `pipeline import-features`."
        )
    return caches


def list_extracted_caches(cache_root: Path) -> list[Cache]:
    """List the readable caches directly under `cache_root`, except imported ones."""
    caches = []
    for directory in sorted(cache_root.glob("*")):
        if not _CACHE_NAME.fullmatch(directory.name):
            continue
        with suppress(CommandError):
            cache = _open_cache(directory)
            if cache and not cache.recipe.is_imported:
                caches.append(cache)
    return caches


def list_video_ids(directory: Path) -> list[str]:
    # On other systems' disks, macOS stores the metadata of "x.h5" in "._x.h5".
    paths = (path for path in directory.rglob("*.h5") if not path.name.startswith("._"))
    return sorted(path.relative_to(directory).as_posix().removesuffix(".h5") for path in paths)


def _open_cache(directory: Path) -> Cache | None:
    """Take the recipe from the first readable feature file. Return None if there are no files."""
    last_error = None
    for video_id in list_video_ids(directory):
        try:
            return Cache(directory, read_header(directory / f"{video_id}.h5").recipe)
        except InputError as error:
            last_error = error
    if last_error:
        raise CommandError(f"No file in {directory} can be read. {last_error}")
    return None
