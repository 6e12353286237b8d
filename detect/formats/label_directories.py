"""Selecting the label files in a directory."""

import logging
from collections.abc import Collection
from pathlib import Path

from detect.formats import thumos
from extract.common.console import format_count, format_name_list
from extract.common.errors import CommandError

logger = logging.getLogger(__name__)

PER_VIDEO_SUFFIXES = {".eaf", ".vtt"}

_MULTI_VIDEO_SUFFIXES = {".boris", ".csv", ".json", ".tsv", ".xls", ".xlsx"}
_IGNORED_PREFIXES = (".", "~$")  # hidden files, and Excel's lock files


def find_label_files(directory: Path) -> list[Path]:
    """Return the files to read individually; an empty list for a THUMOS14 directory."""
    paths = [path for path in sorted(directory.rglob("*")) if not _is_ignored(path, directory)]
    per_video_paths = _filter_by_suffix(paths, PER_VIDEO_SUFFIXES)
    multi_video_paths = _filter_by_suffix(paths, _MULTI_VIDEO_SUFFIXES)
    if len({path.suffix.lower() for path in per_video_paths}) > 1:
        raise CommandError(
            f"{directory} contains both .eaf and .vtt files. Keep one format, or list the files "
            "in --annotations."
        )
    has_thumos_files = any(thumos.LABEL_FILE_NAME.fullmatch(path.name) for path in paths)
    if per_video_paths or has_thumos_files:
        _log_skipped_files(directory, multi_video_paths, "other file")
        return per_video_paths
    if not multi_video_paths:
        raise CommandError(
            f"{directory} contains no label files: expected .eaf, .vtt, .csv, .tsv, .xlsx, .json, "
            ".boris, or THUMOS14's <class>_val.txt and <class>_test.txt."
        )
    _log_skipped_files(directory, _filter_by_suffix(paths, {".txt"}), ".txt file")
    return multi_video_paths


def _is_ignored(path: Path, directory: Path) -> bool:
    return any(part.startswith(_IGNORED_PREFIXES) for part in path.relative_to(directory).parts)


def _filter_by_suffix(paths: list[Path], suffixes: Collection[str]) -> list[Path]:
    return [path for path in paths if path.suffix.lower() in suffixes]


def _log_skipped_files(directory: Path, paths: list[Path], file_type: str) -> None:
    if paths:
        logger.warning(
            "Skipping %s in %s: %s. If any contains labels, add it to --annotations.",
            format_count(len(paths), file_type),
            directory,
            format_name_list(path.name for path in paths),
        )
