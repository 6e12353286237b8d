"""The forms in which the public functions take paths, lists, labels, features and detections."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from extract.common.errors import CommandError
from extract.common.files import expand_user

if TYPE_CHECKING:
    from pandas import DataFrame

    from detect.labels.records import Detections
    from extract.features.cache import FeatureSet

PathLike = str | os.PathLike[str]
Names = str | Sequence[str] | None
Paths = PathLike | Sequence[PathLike]
# A `type` statement is evaluated lazily, so the command line imports none of these classes.
type AnnotationsArgument = Paths | DataFrame
type FeaturesArgument = Paths | FeatureSet
type DetectionsArgument = PathLike | Detections

# Path("s3://x") keeps only one slash. A scheme has two letters or more, unlike a Windows drive.
_URL = re.compile(r"[A-Za-z][\w+.-]+://|(?i:s3a?|gs|gcs|https?|ftp|hdfs|az|abfss?|file):/")


def parse_path(value: PathLike) -> Path:
    text = os.fspath(value)
    if text == "":  # an unset shell variable, not a request for the current directory
        raise CommandError("A path is empty.")
    if _URL.match(text):
        raise CommandError(f"{text} is a URL, and only local paths are supported here.")
    if "\0" in text:
        raise CommandError(f"The path {text!r} contains a NUL character.")
    return expand_user(text)


def parse_names(value: Names) -> list[str]:
    names = value.split(",") if isinstance(value, str) else value or ()
    return [name.strip() for name in names if name.strip()]


def parse_paths(value: Paths) -> list[Path]:
    """A string is split at commas, unless it is the path of an existing file."""
    if isinstance(value, str) and not parse_path(value).exists():
        return [parse_path(name) for name in parse_names(value)]
    return parse_video_sources(value)


def parse_video_sources(value: PathLike | Iterable[PathLike]) -> list[Path]:
    """A string is one path, because the names of videos often contain commas."""
    values = [value] if isinstance(value, str | os.PathLike) else value
    return [parse_path(path) for path in values]


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")
