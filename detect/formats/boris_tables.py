"""BORIS aggregated and tabular exports. The label is the behaviour's code."""

import re
from collections import defaultdict
from itertools import batched

from detect.formats.boris_events import (
    TOOL,
    PlaylistEntry,
    add_event,
    build_label,
    build_playlist,
    log_unpaired_states,
    reject_unpaired_mark,
)
from detect.formats.builder import AnnotationBuilder
from detect.formats.columns import normalize_column_name
from detect.formats.table import Row, Table
from detect.formats.values import parse_number, parse_seconds
from detect.labels.records import Annotations
from extract.common.errors import CommandError

AGGREGATED_COLUMNS = ("media", "observation_id", "behavior", "start", "end")
TABULAR_COLUMNS = ("media", "time", "behavior", "status")

_MISSING_VALUES = ("", "NA")
_STATE_QUALIFIER_PREFIXES = ("modifier", "subject", "observation_id")
_FIRST_PLAYER = re.compile(r"player #1:(.*?)(?:[| ]*player #\d|$)", re.IGNORECASE)
_USE_PROJECT_HINT = "Use the .boris project file instead"
_UNKNOWN_STARTS_MESSAGE = (
    "the observation has several videos on one timeline, and the export omits their start times. "
    f"{_USE_PROJECT_HINT}"
)


def read_aggregated(table: Table) -> Annotations:
    """Read an export with one row per event."""
    builder = AnnotationBuilder(table.path, TOOL)
    for location, row in _select_video_rows(table, builder).items():
        with builder.use_location(location):
            start = table.parse_time(row, "start", decimal_comma=True)
            is_point = row.get("behavior_type", "").upper() == "POINT"
            end = start if is_point else table.parse_time(row, "end", decimal_comma=True)
            add_event(builder, _parse_playlist(table, row), (start, end, _parse_label(row)))
    return builder.build_labels()


def read_tabular(table: Table) -> Annotations:
    """Read an export with one row per start or stop."""
    builder = AnnotationBuilder(table.path, TOOL)
    rows = _select_video_rows(table, builder)
    unpaired_states = []
    for locations in _group_state_rows(rows):
        behavior = rows[locations[0]]["behavior"]
        statuses = [rows[location]["status"].upper() for location in locations]
        if statuses != ["START", "STOP"] * (len(locations) // 2):
            with builder.use_location(locations[0]):
                reject_unpaired_mark(behavior)
            unpaired_states.append(f"{behavior!r} (first at {locations[0]})")
            continue
        for start_location, stop_location in batched(locations, 2, strict=True):
            with builder.use_location(start_location):
                start = table.parse_time(rows[start_location], "time", decimal_comma=True)
            with builder.use_location(stop_location):
                stop_row = rows[stop_location]
                end = table.parse_time(stop_row, "time", decimal_comma=True)
                event = (start, end, _parse_label(stop_row))
                add_event(builder, _parse_playlist(table, stop_row), event)
    for location, row in rows.items():
        if row["status"].upper() == "POINT":
            with builder.use_location(location):
                time = table.parse_time(row, "time", decimal_comma=True)
                add_event(builder, _parse_playlist(table, row), (time, time, _parse_label(row)))
    log_unpaired_states(table.path, unpaired_states)
    return builder.build_labels()


def _parse_label(row: Row) -> str:
    modifiers = [cell for name, cell in row.items() if name.startswith("modifier")]
    return build_label(row["behavior"], modifiers)


def _group_state_rows(rows: dict[str, Row]) -> list[list[str]]:
    """Return the locations of the START and STOP rows of each state."""
    locations_by_state = defaultdict(list)
    for location, row in rows.items():
        match row["status"].upper():
            case "POINT":
                continue
            case "START" | "STOP":
                qualifiers = [
                    row[name] for name in row if name.startswith(_STATE_QUALIFIER_PREFIXES)
                ]
                locations_by_state[row["behavior"], *qualifiers].append(location)
            case _:
                raise CommandError(
                    f"{location}: status is {row['status']!r}, expected START, STOP or POINT."
                )
    return list(locations_by_state.values())


def _select_video_rows(table: Table, builder: AnnotationBuilder) -> dict[str, Row]:
    """Return the rows that refer to a video, by location."""
    video_rows = {}
    for location, row in table.parse_rows(dict, optional_columns=table.schema).items():
        if row["media"] not in _MISSING_VALUES or _list_source_paths(row):
            video_rows[location] = row
        else:
            builder.count_skipped("live event")
    _require_playlist_or_single_video(table, video_rows)
    return video_rows


def _require_playlist_or_single_video(table: Table, rows: dict[str, Row]) -> None:
    preamble_paths = _list_preamble_values(table, "player_1")
    paths_by_observation: dict[str | None, set[str]] = defaultdict(set)
    for location, row in rows.items():
        if _list_source_paths(row):
            continue
        media_paths = paths_by_observation[row.get("observation_id")]
        media_paths.update([row["media"], *preamble_paths])
        if len(media_paths) > 1 or ";" in row.get("source", ""):
            raise CommandError(f"{location}: {_UNKNOWN_STARTS_MESSAGE}.")


def _list_source_paths(row: Row) -> list[str]:
    """Return the first player's files, which the `source` column lists since BORIS 8."""
    player_match = _FIRST_PLAYER.match(row.get("source", ""))
    if not player_match:
        return []
    media_paths = map(str.strip, re.split("[;|]", player_match[1]))
    return [media_path for media_path in media_paths if media_path]


def _parse_playlist(table: Table, row: Row) -> list[PlaylistEntry]:
    """`media` is only a fallback for `source`, because BORIS fills it ignoring the time offset."""
    media_paths = _list_source_paths(row) or [row["media"]]
    if media_paths == ["Not found"]:
        raise ValueError(f"the media file is 'Not found'. {_USE_PROJECT_HINT}")
    duration_texts = re.findall(r"\d[\d.,]*", row.get("media_duration_s", ""))
    if len(media_paths) > max(len(duration_texts), 1):
        raise ValueError(_UNKNOWN_STARTS_MESSAGE)
    bounded_count = len(media_paths) - 1
    durations = [parse_number(text, decimal_comma=True) for text in duration_texts[:bounded_count]]
    return build_playlist(media_paths, durations, _parse_time_offset(table, row))


def _parse_time_offset(table: Table, row: Row) -> float:
    """Return the offset in seconds that BORIS has added to all times of the row's observation."""
    text = row.get("time_offset_s")
    if not text:
        preamble_values = _list_preamble_values(table, "time_offset_s")
        text = preamble_values[0] if preamble_values else ""
    return 0 if text in _MISSING_VALUES else parse_seconds(text, decimal_comma=True)


def _list_preamble_values(table: Table, key: str) -> list[str]:
    """Older tabular exports have `key,value` rows before the header."""
    return [
        cells[1]
        for cells in table.preamble_rows
        if len(cells) > 1 and normalize_column_name(cells[0]) == key
    ]
