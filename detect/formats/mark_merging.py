"""Converting the `[labelled]` segments of several files to one table of marks."""

import difflib
import logging
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import pandas as pd

from detect.formats.errors import build_parse_error
from detect.formats.parsed_labels import ParsedLabels
from detect.formats.segments import SEGMENT_COLUMNS
from detect.labels.coverage import ALL_CLASSES
from detect.labels.marks import (
    CLASS_SEPARATOR,
    UNBOUNDED_END_SECONDS,
    find_mark_rows,
    normalize_video_name,
    parse_mark,
)
from detect.labels.records import Annotations
from extract.common.console import format_name_list

logger = logging.getLogger(__name__)

_MIN_TYPO_SIMILARITY = 0.75


def separate_marks[Record: Annotations](annotations: Record) -> Record:
    """Move the marks out of `segments`. A mark's label is then its unsplit list of classes."""
    is_mark_row = find_mark_rows(annotations.segments)
    if not is_mark_row.any():
        return annotations
    marks = annotations.segments.loc[is_mark_row, list(SEGMENT_COLUMNS)]
    class_lists = []
    for mark in marks.itertuples():
        try:
            class_lists.append(parse_mark(mark.label))
            if mark.end <= max(mark.start, 0):
                raise ValueError(f"the mark {mark.label!r} has no duration; give it an end time")
        except ValueError as error:
            raise build_parse_error(str(mark.Index), error) from None
    segments = annotations.segments[~is_mark_row]
    return replace(annotations, segments=segments, marks=marks.assign(label=class_lists))


def merge_marks(parts: Sequence[ParsedLabels], class_names: Collection[str]) -> pd.DataFrame:
    """Return one row for each class of each mark. `parts` come from `separate_marks`."""
    tables = [part.marks for part in parts if len(part.marks)]
    if not tables:
        return parts[0].marks
    resolver = _ClassResolver(class_names)
    marks = pd.concat(tables)
    names_by_list = {}
    for location, class_list in marks["label"].drop_duplicates().items():
        try:
            names_by_list[class_list] = resolver.resolve_list(class_list)
        except ValueError as error:
            raise build_parse_error(str(location), error) from None
    marks = marks.assign(label=marks["label"].map(names_by_list)).explode("label")
    if absent_names := sorted(set(marks["label"]) - {ALL_CLASSES, *class_names}):
        logger.warning(
            "The [labelled] marks name classes that no action has: %s.",
            format_name_list(map(repr, absent_names)),
        )
    implied_marks = _build_implied_marks(parts, marks, resolver)
    return pd.concat(filter(len, [marks, implied_marks])).drop_duplicates()


def _build_implied_marks(
    parts: Sequence[ParsedLabels], marks: pd.DataFrame, resolver: _ClassResolver
) -> pd.DataFrame:
    """Return whole-video marks for the classes of a file that leaves a marked video unmarked.

    They apply only if the video's marks are about other classes: each names its classes, and is in
    a file of actions that lacks the class. A file of marks alone describes all other files.
    """
    classes_by_part = [
        {resolver.find_class(label) or label for label in part.segments["label"].unique()}
        for part in parts
    ]
    restricted_classes = defaultdict(set)  # by normalized video name
    for mark in marks.itertuples():
        restricted_classes[normalize_video_name(mark.video)].add(mark.label)
    for part, part_classes in zip(parts, classes_by_part, strict=True):
        for video in part.marks["video"].unique():
            restricted_classes[normalize_video_name(video)] |= part_classes or {ALL_CLASSES}
    rows = []
    locations = []
    for part, part_classes in zip(parts, classes_by_part, strict=True):
        for video in part.subsets:
            class_names = restricted_classes.get(normalize_video_name(video))
            if not class_names or ALL_CLASSES in class_names or video in part.corrected:
                continue
            for label in sorted(part_classes - class_names):
                rows.append((video, 0.0, UNBOUNDED_END_SECONDS, label))
                locations.append(part.source_name)
    return pd.DataFrame(rows, index=locations, columns=SEGMENT_COLUMNS)


class _ClassResolver:
    """Matches the class names in marks to the actions' labels."""

    def __init__(self, class_names: Collection[str]) -> None:
        self._names_by_key: dict[str, list[str]] = defaultdict(list)
        for name in sorted(class_names):
            self._names_by_key[_normalize_class_name(name)].append(name)
        separator_counts = (len(CLASS_SEPARATOR.findall(name)) for name in class_names)
        self._max_item_count = max(separator_counts, default=0) + 1

    def find_class(self, name: str) -> str | None:
        candidates = self._names_by_key.get(_normalize_class_name(name), [])
        if name in candidates:
            return name
        if len(candidates) > 1:
            raise ValueError(f"the class {name!r} could be any of {format_name_list(candidates)}")
        return next(iter(candidates), None)

    def resolve_list(self, class_list: str) -> list[str]:
        """A class name may contain separators, so the longest match is used."""
        if class_list == ALL_CLASSES:
            return [ALL_CLASSES]
        items = CLASS_SEPARATOR.split(class_list)
        names = []
        while items:
            name, item_count = self._match_prefix(items)
            names.append(name)
            del items[:item_count]
        names = list(filter(None, names))
        for name in names:
            self._reject_typo(name, names)
        return names

    def _match_prefix(self, items: list[str]) -> tuple[str, int]:
        for item_count in range(min(len(items), self._max_item_count), 0, -1):
            if name := self.find_class(",".join(items[:item_count]).strip()):
                return name, item_count
        return items[0].strip(), 1

    def _reject_typo(self, name: str, listed_names: list[str]) -> None:
        """A name that resembles no class may be a class that never occurs."""
        key = _normalize_class_name(name)
        if key in self._names_by_key:
            return
        listed_keys = set(map(_normalize_class_name, listed_names))
        candidate_keys = [
            candidate
            for candidate in self._names_by_key.keys() - listed_keys
            if re.findall(r"\d+", candidate) == re.findall(r"\d+", key)
        ]
        if similar_keys := difflib.get_close_matches(key, candidate_keys, 1, _MIN_TYPO_SIMILARITY):
            raise ValueError(
                f"the mark names the class {name!r}, which no action has. If you meant "
                f"{self._names_by_key[similar_keys[0]][0]!r}, correct it; otherwise remove it"
            )


def _normalize_class_name(name: str) -> str:
    items = CLASS_SEPARATOR.split(name.casefold())
    return ",".join(item.strip().strip("\"'") for item in items)
