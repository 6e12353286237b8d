"""The record of a model's training videos. It holds only hashes, so it is shareable."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from extract.common.settings import Settings
from extract.features.ids import remove_video_suffix

# A video file's fingerprint starts with its size. An imported array's is the hash alone.
_VIDEO_FINGERPRINT = re.compile(r"\d+-[0-9a-f]{32}")
_FINGERPRINT = re.compile(r"(\d+-)?[0-9a-f]{32}")


def split_video_name(name: str) -> tuple[str, ...]:
    """Return the directories and the stem, without letter case, extension or "v_" prefix."""
    normalized = unicodedata.normalize("NFC", remove_video_suffix(name)).casefold()
    *directories, stem = normalized.replace("\\", "/").split("/")
    directories = [directory for directory in directories if directory != "."]
    return (*directories, stem.removeprefix("v_"))


def hash_name_suffixes(name: str) -> tuple[str, ...]:
    """Hash the whole name, and then the name without each leading directory in turn."""
    parts = split_video_name(name)
    return tuple(_hash_text("/".join(parts[index:])) for index in range(len(parts)))


def _hash_text(text: str) -> str:
    salted_bytes = f"actionspan:{text}".encode(errors="replace")
    return hashlib.sha256(salted_bytes).hexdigest()[:16]


def hash_video_name(name: str) -> str:
    return hash_name_suffixes(name)[0]


def is_fingerprint(text: str) -> bool:
    return _FINGERPRINT.fullmatch(text) is not None


class TrainingVideo(Settings):
    name_hashes: tuple[str, ...] = Field(min_length=1)
    fingerprint: str = ""

    @classmethod
    def from_name(cls, name: str, fingerprint: str = "") -> Self:
        return cls(name_hashes=hash_name_suffixes(name), fingerprint=fingerprint)


def _migrate_names(value: Any) -> Any:
    """Format version 1 lists names in a checkpoint, and maps them to fingerprints in weights."""
    if isinstance(value, Mapping):
        return [TrainingVideo.from_name(name, fingerprint) for name, fingerprint in value.items()]
    return [TrainingVideo.from_name(item) if isinstance(item, str) else item for item in value]


TrainingVideos = Annotated[tuple[TrainingVideo, ...], BeforeValidator(_migrate_names)]


class TrainingVideoIndex:
    def __init__(self, videos: Iterable[TrainingVideo]) -> None:
        self._fingerprints: set[str] = set()
        self._videos_by_stem: dict[str, list[TrainingVideo]] = defaultdict(list)
        for video in videos:
            if is_fingerprint(video.fingerprint):
                self._fingerprints.add(video.fingerprint)
            self._videos_by_stem[video.name_hashes[-1]].append(video)

    def has_video(self, name: str, fingerprint: str = "") -> bool:
        """Match by fingerprint, or by name where either video has no video file fingerprint."""
        if fingerprint in self._fingerprints:
            return True
        name_matches = self.find_by_name(name)
        if not _VIDEO_FINGERPRINT.fullmatch(fingerprint):
            return bool(name_matches)
        return any(not _VIDEO_FINGERPRINT.fullmatch(video.fingerprint) for video in name_matches)

    def find_by_name(self, name: str) -> list[TrainingVideo]:
        """Return the videos whose name equals `name`, apart from leading directories."""
        hashes = hash_name_suffixes(name)
        return [
            video
            for video in self._videos_by_stem.get(hashes[-1], ())
            if video.name_hashes[0] in hashes or hashes[0] in video.name_hashes
        ]
