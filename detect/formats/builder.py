"""Collecting the segments of a labelling tool's file, and counting the skipped entries."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from json import JSONDecodeError
from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from detect.formats.errors import build_parse_error
from detect.formats.markers import ExportState, Marker, Span
from detect.formats.parsed_labels import ParsedLabels
from detect.formats.segments import SEGMENT_COLUMNS
from detect.formats.values import clean_text, parse_span
from extract.common.console import format_count
from extract.common.errors import CommandError

logger = logging.getLogger(__name__)

type _Record = tuple[str, float, float, str]  # a row of SEGMENT_COLUMNS


class AnnotationBuilder:
    """Builds one file's labels.

    A video without segments counts as unlabelled, because tools also list videos that nobody has
    labelled yet. `is_free_text` means that the tool's labels are typed, not chosen from a list.
    """

    def __init__(self, path: Path, tool: str, *, is_free_text: bool = False) -> None:
        self._path = path
        self._tool = tool
        self._is_free_text = is_free_text
        self._current_location = str(path)
        self._records: list[_Record] = []
        self._locations: list[str] = []
        self._exports: dict[str, ExportState] = {}
        self._export_markers: dict[str, Marker] = {}
        self._vocabulary: set[str] = set()
        self._skipped_counts: Counter[str] = Counter()

    @contextmanager
    def use_location(self, location: str = "") -> Iterator[None]:
        """Attribute the block's segments and parsing errors to `location`, by default the path."""
        self._current_location = location or str(self._path)
        try:
            yield
        except (AttributeError, IndexError, JSONDecodeError, OverflowError, TypeError) as error:
            message = f"{self._current_location}: invalid {self._tool} data ({error})."
            raise CommandError(message) from None
        except (KeyError, ValueError) as error:
            raise build_parse_error(self._current_location, error) from None

    def add_segment(self, video: str, start: object, end: object, label: object) -> None:
        start_seconds, end_seconds = parse_span(start, end)
        label_text = clean_text(str(label or ""))
        if not label_text:
            self.count_skipped("empty label")
        else:
            record = (video, round(start_seconds, 6), round(end_seconds, 6), label_text)
            self._records.append(record)
            self._locations.append(self._current_location)

    def add_vocabulary_label(self, label: str) -> None:
        """Record that `label` was chosen from a list, so its letter case is deliberate."""
        self._vocabulary.add(clean_text(label))

    def count_skipped(self, entry_type: str, count: int = 1) -> None:
        if count:
            self._skipped_counts[entry_type] += count

    def list_spans(self) -> list[Span]:
        return [record[1:] for record in self._records]

    def register_export(self, video: str, marker: Marker, state: ExportState) -> None:
        """Record that the segments of `video` originate from an actionspan export."""
        self._exports[video] = replace(
            state, fingerprint=marker.fingerprint, is_from_model=marker.source == "model"
        )
        self._export_markers[video] = marker
        self._vocabulary.update(marker.case_sensitive_labels)

    def build_labels(self) -> ParsedLabels:
        self._log_skipped_entries()
        records = list(map(self._restore_point, self._records))
        segments = pd.DataFrame(records, index=self._locations, columns=SEGMENT_COLUMNS)
        subsets = dict.fromkeys(segments["video"], "")
        exports = {}
        for video, state in self._exports.items():
            # An empty export means "no actions" only if a person labelled or corrected it.
            if video in subsets or state.status != "model":
                subsets[video] = self._export_markers[video].subset
                exports[video] = state
        return ParsedLabels(
            segments,
            subsets,
            source_name=str(self._path),
            tool=self._tool,
            exports=exports,
            vocabulary=frozenset(self._vocabulary if self._is_free_text else segments["label"]),
        )

    def _restore_point(self, record: _Record) -> _Record:
        """An export represents a point event by a span that starts at its time."""
        video, start, _, label = record
        marker = self._export_markers.get(video)
        if marker and marker.is_point_class(label):
            return video, start, start, label
        return record

    def _log_skipped_entries(self) -> None:
        descriptions = [
            format_count(count, entry_type) for entry_type, count in self._skipped_counts.items()
        ]
        if descriptions:
            logger.warning("In %s, skipping %s.", self._path, ", ".join(descriptions))


def get_media_name(path_or_url: str) -> str:
    """Return the path, without an audio suffix: audio stands for the video with the same stem."""
    path = path_or_url
    if re.match(r"(file|https?|s3|gs|azure-blob):", path_or_url):
        path = unquote(re.sub(r"^[\w-]+:/*|[?#].*", "", path_or_url))
    return re.sub(r"(?i)\.(wav|mp3|flac|m4a|aac)$", "", path)
