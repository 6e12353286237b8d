"""THUMOS14's text formats: a directory with one label file per class, and a result file."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from detect.formats.errors import build_parse_error
from detect.formats.segments import DETECTION_COLUMNS, SEGMENT_COLUMNS
from detect.formats.values import parse_number, parse_span
from detect.labels.records import Annotations, Detections
from extract.common.console import format_name_list
from extract.common.errors import CommandError
from extract.common.outputs import write_output
from extract.common.text import read_text

logger = logging.getLogger(__name__)

# The benchmark's 20 classes, by UCF101 class id.
CLASSES = {
    7: "BaseballPitch",
    9: "BasketballDunk",
    12: "Billiards",
    21: "CleanAndJerk",
    22: "CliffDiving",
    23: "CricketBowling",
    24: "CricketShot",
    26: "Diving",
    31: "FrisbeeCatch",
    33: "GolfSwing",
    36: "HammerThrow",
    40: "HighJump",
    45: "JavelinThrow",
    51: "LongJump",
    68: "PoleVault",
    79: "Shotput",
    85: "SoccerPenalty",
    92: "TennisSwing",
    93: "ThrowDiscus",
    97: "VolleyballSpiking",
}

RESULT_HEADER = r"\S+ [\d.e+-]+ [\d.e+-]+ \d+ [\d.e+-]+\n"
LABEL_FILE_NAME = re.compile(r"(?P<label>[^.].*)_(?P<subset>val|test)\.txt", re.IGNORECASE)

_CLASS_IDS = {name.casefold(): class_id for class_id, name in CLASSES.items()}
_VIDEO_NAME_PATTERN = r"(?i)video_(?:validation|test)_\d+"
_INTERVAL_FIELDS = ("video", "start", "end")
_DETECTION_FIELDS = (*_INTERVAL_FIELDS, "class", "score")


class _Interval(NamedTuple):
    video: str
    start: float
    end: float


class _Detection(NamedTuple):
    video: str
    start: float
    end: float
    class_id: float
    score: float


def read_annotations(directory: Path) -> Annotations:
    records = []
    subsets = {}
    file_names = set()
    for path in sorted(directory.rglob("*")):
        name_match = LABEL_FILE_NAME.fullmatch(path.name)
        if not name_match:
            continue
        if path.name.casefold() in file_names:
            raise CommandError(
                f"{directory} contains {path.name} twice. List the subdirectories to read in "
                "--annotations."
            )
        file_names.add(path.name.casefold())
        subset = "test" if name_match["subset"].lower() == "test" else "validation"
        for interval in _parse_lines(path, read_text(path), _INTERVAL_FIELDS, _parse_interval):
            records.append((*interval, name_match["label"]))
            subsets[interval.video] = subset
    return Annotations(pd.DataFrame(records, columns=SEGMENT_COLUMNS), subsets, is_benchmark=True)


def separate_ambiguous_segments[Record: Annotations](annotations: Record) -> Record:
    """In THUMOS14's videos, "Ambiguous" marks intervals to ignore and is not a class."""
    segments = annotations.segments
    is_ambiguous = segments["label"].str.casefold() == "ambiguous"
    is_ambiguous &= segments["video"].str.match(_VIDEO_NAME_PATTERN)
    return replace(annotations, segments=segments[~is_ambiguous], ambiguous=segments[is_ambiguous])


def has_detections(text: str) -> bool:
    """Whether the first line is a name followed by four numbers."""
    return re.match(r"\s*[^\s,;|]+([ \t]+[\d.e+-]+){4}[ \t]*(\n|$)", text) is not None


def read_detections(path: Path, text: str) -> Detections:
    records = _parse_lines(path, text, _DETECTION_FIELDS, _parse_detection)
    segments = pd.DataFrame(records, columns=DETECTION_COLUMNS)
    class_names = _select_class_names(path, set(segments["label"]))
    segments["label"] = segments["label"].map(class_names)
    return Detections(segments, tuple(segments["video"].unique()))


def _select_class_names(path: Path, class_ids: set[float]) -> dict[int, str]:
    """Return names by UCF101 id if that covers `class_ids`, or else by 1-based index."""
    if class_ids <= CLASSES.keys():
        return CLASSES
    names_by_index = dict(enumerate(CLASSES.values(), start=1))
    if not class_ids <= names_by_index.keys():
        id_list = format_name_list(f"{class_id:g}" for class_id in sorted(class_ids))
        raise CommandError(
            f"{path} has the class ids {id_list}: expected those of THUMOS14's detclasslist.txt "
            "(7, 9, 12 ... 97), or 1 to 20."
        )
    logger.info("Reading the class ids in %s as indices 1 to 20 in THUMOS14's class list.", path)
    return names_by_index


def _parse_lines[Record](
    path: Path, text: str, field_names: Sequence[str], parse_fields: Callable[[list[str]], Record]
) -> list[Record]:
    records = []
    for line_number, line in enumerate(text.splitlines(), start=1):
        fields = line.split()
        if not fields:
            continue
        try:
            if len(fields) != len(field_names):
                raise ValueError(f"expected `{' '.join(field_names)}`")
            records.append(parse_fields(fields))
        except ValueError as error:
            raise build_parse_error(f"{path}, line {line_number}", error) from None
    return records


def _parse_interval(fields: list[str]) -> _Interval:
    video, start, end = fields
    return _Interval(video, *parse_span(start, end))


def _parse_detection(fields: list[str]) -> _Detection:
    video, start, end, class_id, score = fields
    span = parse_span(start, end)
    return _Detection(video, *span, parse_number(class_id), parse_number(score, decimal_comma=True))


def require_writable_names(labels: Iterable[str], videos: Iterable[str] = ()) -> None:
    unknown_labels = [label for label in labels if label.casefold() not in _CLASS_IDS]
    invalid_videos = [video for video in videos if len(video.split()) != 1]
    if invalid_names := unknown_labels or invalid_videos:
        raise CommandError(
            "A .txt result is in THUMOS14's format, which supports only its 20 classes and video "
            f"names without spaces, not {format_name_list(invalid_names, 3)}. Write .json or .csv."
        )


def write_detections(detections: Detections, path: Path) -> None:
    require_writable_names(detections.segments["label"].unique(), detections.videos)
    lines = (
        f"{row.video} {row.start} {row.end} {_CLASS_IDS[row.label.casefold()]} {row.score}\n"
        for row in detections.segments.itertuples()
    )
    write_output(path, "".join(lines))
