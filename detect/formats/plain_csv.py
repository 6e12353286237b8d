"""Tables of labels (`video,start,end,label`), detections and video metadata."""

import csv
import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from detect.formats import score_digits
from detect.formats.columns import find_column_indices
from detect.formats.csv_provenance import DIGEST_COLUMN, find_exports
from detect.formats.formulas import escape_formula
from detect.formats.letter_case import CASE_COLUMN
from detect.formats.markers import MARKER_NAME, list_spans
from detect.formats.parsed_labels import ParsedLabels
from detect.formats.point_tables import TIME_SCHEMA, check_point_rows
from detect.formats.segments import DETECTION_COLUMNS, SEGMENT_COLUMNS, is_sorted_by_start
from detect.formats.table import Row, Table
from detect.formats.values import clean_text, parse_number, parse_span
from detect.labels.records import PAIR_SPACES, Detections
from extract.common.outputs import write_output

logger = logging.getLogger(__name__)

COLUMNS = SEGMENT_COLUMNS
LABEL_SCHEMAS = (COLUMNS, ("video", "start", "duration", "label"), TIME_SCHEMA)
VIDEO_INFO_SCHEMAS = (("video", "duration"), ("video", "fps"))

# Patterns for the start of actionspan's CSVs, also after a spreadsheet has changed the delimiter.
LABELS_HEADER = r"\W*video\W+start\W+end\W+label\b(?!\W+score\b)"
SUMMARY_HEADER = r"\W*video\W+label\W+count\W+seconds\b"
DETECTIONS_HEADER = (
    r"\W*video\W+start\W+end\W+label\W+score(?:\W+verb\W+noun)?\b"
    r'(?:\W*\Z|"?\r?\n[\s\S]*[,;\t]"?0[.,]\d{3})'  # human scores have fewer than three decimals
)

_TRUE_VALUES = ("yes", "true", "1")
_FALSE_VALUES = ("no", "false", "0", "")


def read_annotations(table: Table) -> ParsedLabels:
    subsets: dict[str, str] = {}
    is_case_sensitive = False

    def parse_row(row: Row) -> dict[str, Any]:
        nonlocal is_case_sensitive
        is_case_sensitive |= _parse_case_flag(row)
        _record_subset(subsets, row)
        return _parse_segment(table, row)

    records = table.parse_rows(parse_row, optional_columns=("end", "duration"))
    segments = pd.DataFrame(records.values(), index=list(records), columns=COLUMNS)
    check_point_rows(table, segments)
    exports = find_exports(table, segments)
    model_labelled_videos = {video for video, state in exports.items() if state.status == "model"}
    has_deliberate_case = segments["video"].isin(model_labelled_videos) | is_case_sensitive
    marker_columns = {DIGEST_COLUMN, CASE_COLUMN}
    if exports:
        marker_columns.add("score")
    other_cells = {
        location: table.get_other_cells(row, marker_columns)
        for location, row in zip(records, table.rows.values(), strict=True)
    }
    return ParsedLabels(
        segments,
        subsets,
        video_metadata=table.collect_video_metadata(),
        is_typed=True,
        source_name=str(table.path),
        tool=MARKER_NAME,
        exports=exports,
        vocabulary=frozenset(segments["label"][has_deliberate_case].unique()),
        other_cells=other_cells,
    )


def _parse_case_flag(row: Row) -> bool:
    value = row.get(CASE_COLUMN, "").casefold()
    if value not in _TRUE_VALUES and value not in _FALSE_VALUES:
        raise ValueError(f"{CASE_COLUMN} is {row[CASE_COLUMN]!r}, expected yes or no")
    return value in _TRUE_VALUES


def _record_subset(subsets: dict[str, str], row: Row) -> None:
    video = row["video"]
    subset = clean_text(row.get("subset", "")).casefold()
    previous_subset = subsets.get(video)
    if previous_subset and subset and previous_subset != subset:
        raise ValueError(f"{video} is in subset {subset!r}, but in {previous_subset!r} above")
    subsets[video] = previous_subset or subset


def _parse_segment(table: Table, row: Row) -> dict[str, Any]:
    start, end = parse_span(*_parse_times(table, row))
    return {"video": row["video"], "start": start, "end": end, "label": clean_text(row["label"])}


def _parse_times(table: Table, row: Row) -> tuple[float, float]:
    """A row without an end or a duration is a point event."""
    if table.schema == TIME_SCHEMA:
        time = table.parse_time(row, "time")
        return time, time
    start = table.parse_time(row, "start")
    if "duration" in table.schema:
        duration = table.parse_time(row, "duration") if row["duration"] else 0
        return start, round(start + duration, 6) if duration else start
    end = table.parse_time(row, "end") if row["end"] else start
    if table.column_names["end"].startswith("offset") or not row["end"]:
        _require_consistent_duration(table, row, end - start)
    return start, end


def _require_consistent_duration(table: Table, row: Row, expected_seconds: float) -> None:
    """`offset` means the end time in psychology, but a time shift in other fields."""
    names = list(row)
    for index in find_column_indices("duration", names):
        column = names[index]
        if not row[column] or "frame" in column:
            continue
        duration_seconds = table.parse_time(row, column)
        # Allow for rounding to whole seconds, or else for one frame.
        tolerance_seconds = 0.5 if duration_seconds.is_integer() else 0.11
        if abs(duration_seconds - expected_seconds) > tolerance_seconds:
            if not row["end"]:
                raise ValueError(f"end must not be empty, because {column} is {row[column]}")
            raise ValueError(
                f"offset ({row['end']}) is not start ({row['start']}) plus {column} "
                f"({row[column]}). If offset is the end time, rename it to `end`; if {column} "
                "is the action's duration, rename or remove offset"
            )


def read_video_info(table: Table) -> dict[str, dict[str, float]]:
    def parse_row(row: Row) -> dict[str, float]:
        values = {}
        if row.get("duration"):
            values["duration"] = table.parse_time(row, "duration", decimal_comma=True)
        if row.get("fps"):
            values["fps"] = parse_number(row["fps"], decimal_comma=True)
        return values

    videos = [row["video"] for row in table.rows.values()]
    return dict(zip(videos, table.parse_rows(parse_row).values(), strict=True))


def read_detections(table: Table) -> Detections:
    def parse_row(row: Row) -> dict[str, Any]:
        class_indices = {space: int(row[space]) for space in PAIR_SPACES if space in row}
        segment = _parse_segment(table, row)
        score = parse_number(row["score"], decimal_comma=True)
        return {**segment, "score": score, **class_indices}

    records = list(table.parse_rows(parse_row).values())
    segments = pd.DataFrame(records, columns=None if records else DETECTION_COLUMNS)
    detections = Detections(segments, tuple(segments["video"].unique()))
    if score_digits.has_marker(segments["score"].tolist()):
        scores = segments["score"].map(score_digits.remove_marker)
        return replace(detections, segments=segments.assign(score=scores), is_full_ranking=False)
    if is_sorted_by_start(segments):
        logger.warning(
            "%s is sorted by start time, like a table of only the confident detections. If it "
            "lacks the low-scoring detections, its mAP is underestimated.",
            table.path,
        )
    return detections


def write_detections(detections: Detections, path: Path) -> None:
    """Write the confident detections, sorted by video and start time."""
    segments = detections.confident.round({"start": 3, "end": 3})
    spans = list_spans(segments)
    scores = segments["score"].to_numpy(float, copy=True)
    for row_indices in segments.groupby("video").indices.values():
        video_spans = [spans[index] for index in row_indices]
        scores[row_indices] = score_digits.mark_scores(scores[row_indices].tolist(), video_spans)
    pair_columns = [space for space in PAIR_SPACES if space in segments]
    write_table(segments.assign(score=scores)[[*DETECTION_COLUMNS, *pair_columns]], path)


def write_summary(detections: Detections, path: Path) -> None:
    write_table(detections.summary, path)


def write_table(rows: pd.DataFrame, path: Path) -> None:
    """Write a CSV whose text cells a spreadsheet does not evaluate as formulas."""
    non_numeric_columns = rows.select_dtypes(exclude="number").columns
    text_columns = non_numeric_columns.drop(["start", "end"], errors="ignore")
    escaped_columns = {name: rows[name].astype(str).map(escape_formula) for name in text_columns}
    # A spreadsheet that also splits unquoted text at these could find a formula inside a cell.
    has_other_delimiter = any(
        re.search(r"[;\t|]", "".join(column.unique())) for column in escaped_columns.values()
    )
    quoting = csv.QUOTE_NONNUMERIC if has_other_delimiter else csv.QUOTE_MINIMAL
    text = rows.assign(**escaped_columns).to_csv(index=False, lineterminator="\n", quoting=quoting)
    encoding = "utf-8" if text.isascii() else "utf-8-sig"  # Excel detects UTF-8 only by its BOM
    write_output(path, text, encoding)
