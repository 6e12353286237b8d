"""The video ids reserved under a cache root, with the last known path of each video.

A feature file records its source video. The registry also covers a video that is not yet
extracted, or that has moved since. Each update is a file named by its index, which only one
process can create, so concurrent commands never reserve one id for two videos.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from extract.common.files import write_if_absent
from extract.features.journal import STATE_DIRECTORY_NAME


class SourcePaths(NamedTuple):
    source: str
    relative_source: str  # from the cache root; empty if that is on another drive


@dataclass(frozen=True)
class Reservation:
    source: str
    relative_source: str
    fingerprint: str  # empty if the video could not be read


class IdRegistry:
    def __init__(self, cache_root: Path) -> None:
        self._directory = cache_root / STATE_DIRECTORY_NAME / "ids"
        paths = (path for path in self._directory.glob("*.json") if path.stem.isdecimal())
        paths_by_index = {int(path.stem): path for path in paths}
        self._next_index = max(paths_by_index, default=0) + 1
        self.reservations: dict[str, Reservation] = {}
        for _, path in sorted(paths_by_index.items()):
            self._read_update(path)

    def try_update(self, reservations: Mapping[str, Reservation]) -> bool:
        """Return False if another process has written a different update since `__init__`."""
        update = {video_id: vars(reservation) for video_id, reservation in reservations.items()}
        text = json.dumps(update)
        stored_text = write_if_absent(self._directory / f"{self._next_index}.json", text)
        return stored_text == text

    def _read_update(self, path: Path) -> None:
        with suppress(OSError, ValueError, TypeError, AttributeError):  # a damaged file
            update = json.loads(path.read_bytes())
            for video_id, values in update.items():
                self.reservations[video_id] = Reservation(**values)


def get_canonical_path(path: Path) -> Path:
    """Resolve symlinks in the parent, whose targets may change, but keep the file name."""
    return path.parent.resolve() / path.name


def get_source_paths(path: Path, cache_root: Path) -> SourcePaths:
    """Return the paths to record for the video at `path`."""
    source = str(get_canonical_path(path))
    try:
        relative_source = Path(os.path.relpath(source, cache_root.resolve())).as_posix()
    except ValueError:  # on another drive
        relative_source = ""
    return SourcePaths(source, relative_source)
