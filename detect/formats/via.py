"""The VGG Image Annotator, version 3: its project JSON and both of its CSV exports."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detect.formats.builder import AnnotationBuilder, get_media_name
from detect.formats.table import Row, Table
from detect.labels.marks import is_mark
from detect.labels.records import Annotations
from extract.common.text import read_text

COLUMNS = ("file_list", "metadata")

_TOOL = "VIA"
_CHECKBOX_TYPE = 2  # such an attribute's value is a comma-separated list of option ids


@dataclass(frozen=True)
class _Entry:
    location: str
    video: str
    times: list[Any]  # start and end for a segment; fewer for an instant or a still region
    values: dict[str, Any]  # by attribute id
    has_shape: bool | None  # None in the temporal CSV, which omits the shapes


def is_project(document: Any) -> bool:
    return isinstance(document, dict) and {"metadata", "attribute", "file"} <= document.keys()


def read_project(path: Path, document: dict[str, Any]) -> Annotations:
    builder = AnnotationBuilder(path, _TOOL)
    entries = []
    with builder.use_location():
        for entry_id, record in document["metadata"].items():
            file_id = document["view"][record["vid"]]["fid_list"][0]
            entry = _Entry(
                location=f"{path}, entry {entry_id}",
                video=document["file"][str(file_id)]["fname"],
                times=record["z"],
                values=dict(record["av"]),
                has_shape=bool(record["xy"]) if "xy" in record else None,
            )
            entries.append(entry)
    return _build_labels(builder, entries, document["attribute"])


def read_table(table: Table) -> Annotations:
    builder = AnnotationBuilder(table.path, _TOOL)
    entries = []
    for location, row in table.parse_rows(dict).items():
        with builder.use_location(location):
            entries.append(_parse_row(location, row))
    with builder.use_location():
        attributes = _read_attribute_comment(table)
    return _build_labels(builder, entries, attributes)


def _parse_row(location: str, row: Row) -> _Entry:
    if "temporal_coordinates" in row:
        times = json.loads(row["temporal_coordinates"])
    else:
        times = [row["temporal_segment_start"], row["temporal_segment_end"]]
    if times[1:] == [""]:
        times = times[:1]
    video = json.loads(row["file_list"])[0]
    values = dict(json.loads(row["metadata"]))
    shape_text = row.get("spatial_coordinates")
    has_shape = bool(json.loads(shape_text)) if shape_text else None
    return _Entry(location, video, times, values, has_shape)


def _read_attribute_comment(table: Table) -> dict[str, Any]:
    """Return the attribute definitions, which only the full CSV export has, in a comment."""
    if table.is_workbook:
        return {}
    comment_match = re.search(r"# ATTRIBUTE = (\{.*\})", read_text(table.path))
    return json.loads(comment_match[1]) if comment_match else {}


def _build_labels(
    builder: AnnotationBuilder, entries: list[_Entry], attributes: dict[str, Any]
) -> Annotations:
    with builder.use_location():
        segments = [entry for entry in entries if len(entry.times) == 2]
        label_attribute = _select_label_attribute(segments)
        instants = [entry for entry in entries if _is_instant(entry, label_attribute)]
    builder.count_skipped("still region", len(entries) - len(segments) - len(instants))
    _add_entries(builder, segments, attributes)
    _add_entries(builder, instants, attributes)
    return builder.build_labels()


def _is_instant(entry: _Entry, label_attribute: str) -> bool:
    """If the shape is unknown, only the segments' attribute distinguishes it from a region."""
    if len(entry.times) != 1:
        return False
    if entry.has_shape is None:
        return label_attribute in entry.values
    return not entry.has_shape


def _select_label_attribute(entries: list[_Entry]) -> str:
    """Return the id of the attribute that the most entries have a value for."""
    value_counts: Counter[str] = Counter()
    for entry in entries:
        for key, value in entry.values.items():
            if value != "" and not is_mark(str(value)):
                value_counts[key] += 1
    return max(value_counts, key=value_counts.__getitem__, default="")


def _add_entries(
    builder: AnnotationBuilder, entries: list[_Entry], attributes: dict[str, Any]
) -> None:
    label_attribute = _select_label_attribute(entries)
    for entry in entries:
        with builder.use_location(entry.location):
            labels = []
            for key, value in entry.values.items():
                names = _list_option_names(attributes.get(key, {}), str(value))
                if key == label_attribute:
                    labels += names
                elif marks := list(filter(is_mark, names)):  # a mark may be in any attribute
                    labels += marks
                elif value != "":
                    builder.count_skipped("other attribute value")
            for label in labels or [""]:
                builder.add_segment(
                    get_media_name(entry.video), entry.times[0], entry.times[-1], label
                )


def _list_option_names(attribute: dict[str, Any], value: str) -> list[str]:
    """Resolve the option ids in `value`. Free text is returned unchanged."""
    option_ids = value.split(",") if attribute.get("type") == _CHECKBOX_TYPE else [value]
    option_names = attribute.get("options") or {}
    return [option_names.get(option_id, option_id) for option_id in option_ids]
