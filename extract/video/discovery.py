"""Finding videos in directories and list files, and assigning their ids."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from extract.common.console import format_count, format_name_list
from extract.common.errors import CommandError, InputError
from extract.common.files import expand_user
from extract.common.text import read_text
from extract.features.ids import VIDEO_SUFFIXES, derive_video_ids
from extract.video.identity import compute_fingerprint
from extract.video.images import group_image_sequences

logger = logging.getLogger(__name__)

_LIST_FILE_SUFFIXES = {".txt", ".list", ".lst"}
_IMAGE_DIRECTORY_SUFFIX = ".frames"  # in an id only if a video file has the same stem


@dataclass(frozen=True)
class Video:
    id: str
    path: Path  # a file, or a directory of numbered images
    source_fps: float | None = None  # used only if the video states no frame rate

    def compute_fingerprint(self) -> str:
        try:
            return compute_fingerprint(self.path)
        except OSError as error:
            raise InputError(f"the file cannot be read: {error.strerror}") from None


def find_videos(source: Path | Sequence[Path], source_fps: float | None = None) -> list[Video]:
    """With `source_fps`, directories of numbered images are videos too.

    The ids are provisional: `plan_video_ids` reconciles them with a cache.
    """
    sources = [source] if isinstance(source, Path) else source
    if not sources:
        raise CommandError("videos is an empty list.")
    unique_paths: set[Path] = set()
    directories = []
    for source_path in sources:
        source_paths = _list_paths(source_path, include_image_directories=source_fps is not None)
        unique_paths.update(map(_make_absolute, source_paths))
        if source_path.is_dir():
            directories.append(_make_absolute(source_path))
    paths = sorted(unique_paths)
    directories += [path.parent for path in paths]
    root = os.path.commonpath(directories)
    ids = derive_video_ids([_add_directory_suffix(path).relative_to(root) for path in paths])
    return [Video(video_id, path, source_fps) for video_id, path in zip(ids, paths, strict=True)]


def _make_absolute(path: Path) -> Path:
    # Not resolve(): labels use a symlink's name, not its target's.
    return Path(os.path.abspath(path))  # noqa: PTH100


def _add_directory_suffix(path: Path) -> Path:
    """Prevent a dot in a directory's name from being parsed as the start of an extension."""
    return Path(f"{path}{_IMAGE_DIRECTORY_SUFFIX}") if path.is_dir() else path


def _list_paths(source: Path, *, include_image_directories: bool) -> list[Path]:
    if source.is_dir():
        paths = _search_directory(source, include_image_directories=include_image_directories)
    elif not source.exists():
        raise CommandError(f"{source} does not exist.")
    elif source.suffix.lower() in _LIST_FILE_SUFFIXES:
        paths = _read_list_file(source)
    else:
        paths = [source]
    if not paths:
        raise CommandError(f"There are no videos in {source}.")
    return paths


def _read_list_file(list_path: Path) -> list[Path]:
    """Read one path per line, relative to the list file's directory."""
    paths = []
    for line in read_text(list_path).splitlines():
        entry = line.strip().strip('"')
        if entry and not entry.startswith("#"):
            paths.append(list_path.parent / expand_user(entry))
    return paths


def _search_directory(root: Path, *, include_image_directories: bool) -> list[Path]:
    video_paths: list[Path] = []
    image_directories = []
    skipped_names = []
    for directory, names in _list_files_by_directory(root).items():
        video_names = {name for name in names if Path(name).suffix.lower() in VIDEO_SUFFIXES}
        # Numbered images in a directory with videos are photos or thumbnails.
        if not video_names and group_image_sequences(names):
            image_directories.append(directory)
        else:
            video_paths += [directory / name for name in video_names]
            skipped_names += [name for name in names if name not in video_names]
    if skipped_names:
        logger.info(
            "Skipping %s with no video extension: %s.",
            format_count(len(skipped_names), "file"),
            format_name_list(sorted(skipped_names)),
        )
    if include_image_directories:
        return video_paths + image_directories
    if image_directories:
        advice = (
            "To read numbered images as a video, set their frame rate with --source-fps: "
            f"{format_name_list(map(str, image_directories))}."
        )
        if not video_paths:
            raise CommandError(f"There are no videos in {root}. {advice}")
        logger.warning("Skipping directories of images. %s", advice)
    return video_paths


def _list_files_by_directory(root: Path) -> dict[Path, list[str]]:
    """Map each directory under `root` to the names of its non-hidden files."""

    def raise_search_error(error: OSError) -> None:
        raise CommandError(f"Cannot search {error.filename}: {error.strerror}.")

    names_by_directory = {}
    visited_paths = set()
    for directory, subdirectories, names in root.walk(
        on_error=raise_search_error, follow_symlinks=True
    ):
        resolved_path = directory.resolve()
        if resolved_path in visited_paths:  # through a symlink, which may form a cycle
            subdirectories.clear()
            continue
        visited_paths.add(resolved_path)
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith(".") and name != "lost+found"
        )
        names_by_directory[directory] = [name for name in names if not name.startswith(".")]
    return names_by_directory
