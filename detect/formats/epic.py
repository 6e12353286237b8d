"""The EPIC-KITCHENS-100 annotation CSVs."""

from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from detect.formats.table import Row, Table
from detect.formats.table_reader import read_table
from detect.formats.values import parse_number, parse_span
from detect.labels.records import Annotations, Labels
from extract.common.errors import CommandError
from extract.common.text import read_text

# The frame columns do not index the video files, so only the timestamps are read.
COLUMNS = ("video_id", "start_timestamp", "stop_timestamp", "verb_class", "noun_class")
CLASS_COUNTS = {"verb": 97, "noun": 300}

_TEST_RECORDINGS_BY_PARTICIPANT = {
    1: [101], 2: [106, 117, 125, 136, 137], 3: [103, 104, 105], 4: [105, 122, 123], 6: [111, 112],
    7: [104, 105, 108, 109], 9: [101, 102], 11: [106, 108], 12: [102], 22: [114], 23: [103],
    25: [105], 26: [*range(120, 124)], 27: [102], 28: [*range(114, 119)], 30: [102, 105, 106],
    33: [*range(101, 112)], 34: [*range(101, 114)], 35: [102, 106], 36: [101, 102],
}  # fmt: skip
TEST_VIDEOS = tuple(
    f"P{participant:02}_{recording}"
    for participant, recordings in _TEST_RECORDINGS_BY_PARTICIPANT.items()
    for recording in recordings
)


class _Segment(NamedTuple):
    video: str
    start: float
    end: float
    verb: int
    noun: int


def read_video_ids(path: Path) -> tuple[str, ...]:
    """Read only the video column, because the test set's file also reveals segment boundaries."""
    table = read_table(path, read_text(path), [("video",)])
    if not table.rows:
        raise CommandError(f"{path} lists no videos.")
    video_ids = table.parse_rows(itemgetter("video")).values()
    return tuple(sorted(set(video_ids)))


def read_annotations(table: Table) -> Annotations:
    spaces = {space: _read_class_names(table.path.parent, space) for space in CLASS_COUNTS}
    labels = Labels(spaces=spaces)
    records = table.parse_rows(_parse_segment)
    segments = pd.DataFrame(records.values(), index=list(records), columns=_Segment._fields)
    class_indices = segments[list(CLASS_COUNTS)].to_numpy(np.int64)
    return Annotations(
        segments=segments.assign(**labels.decode_classes(class_indices)),
        subsets=dict.fromkeys(segments["video"], ""),
        pair_labels=labels,
        video_metadata=table.collect_video_metadata(),
        is_benchmark=True,
    )


def _parse_segment(row: Row) -> _Segment:
    verb = _parse_class_index(row, "verb")
    noun = _parse_class_index(row, "noun")
    start, end = parse_span(row["start_timestamp"], row["stop_timestamp"])
    return _Segment(row["video_id"], start, end, verb, noun)


def _parse_class_index(row: Row, space: str) -> int:
    value = parse_number(row[f"{space}_class"])
    max_index = CLASS_COUNTS[space] - 1
    if not value.is_integer() or not 0 <= value <= max_index:
        raise ValueError(f"{space}_class is {value:g}, expected an integer from 0 to {max_index}")
    return int(value)


def _read_class_names(directory: Path, space: str) -> tuple[str, ...]:
    """Use the official class list in `directory`, and placeholders such as "verb3" without it."""
    path = directory / f"EPIC_100_{space}_classes.csv"
    names_by_index = {}
    if path.exists():
        table = read_table(path, read_text(path), [("id", "key")])
        indexed_names = table.parse_rows(lambda row: (int(row["id"]), row["key"]))
        names_by_index = dict(indexed_names.values())
    class_indices = range(CLASS_COUNTS[space])
    return tuple(names_by_index.get(index, f"{space}{index}") for index in class_indices)
