"""Checking that the rows of a table that have no end time are point events."""

import logging
import re

import pandas as pd

from detect.formats.table import Table
from extract.common.errors import CommandError

logger = logging.getLogger(__name__)

TIME_SCHEMA = ("video", "time", "label")

_INTERVAL_COLUMN = re.compile(r"(?<![a-z])(start|begin|onset|end|stop|offset|dur|length)")
_STOP_CELL = re.compile(r"(state )?(stop|end|off|offset)", re.IGNORECASE)
_MIN_SAMPLED_ROWS = 20
_MAX_SAMPLING_SECONDS = 1
_SAMPLING_TOLERANCE_SECONDS = 0.011  # times may be rounded to two decimals


def check_point_rows(table: Table, segments: pd.DataFrame) -> None:
    """Raise CommandError if they may be intervals. `segments` has a row for each of `table`."""
    if table.schema != TIME_SCHEMA:
        _reject_missing_ends(table, segments)
        return
    if reason := _find_interval_evidence(table, segments):
        raise CommandError(
            f"{table.path} has a single time column, as for point events, but {reason}. Use the "
            "columns `video,start,end,label`; a point's end is its start."
        )
    logger.warning("%s has no end column, so each row is read as a point event.", table.path)


def _reject_missing_ends(table: Table, segments: pd.DataFrame) -> None:
    """An empty end is an omission if other rows of the class have a duration."""
    end_column = table.schema[2]
    labels = segments["label"].map(str.casefold)
    interval_labels = set(labels[segments["end"] > segments["start"]])
    for (location, label), row in zip(labels.items(), table.rows.values(), strict=True):
        if not row[end_column] and label in interval_labels:
            raise CommandError(
                f"{location}: {end_column} must not be empty, because other rows of "
                f"{row['label']!r} have a duration."
            )


def _find_interval_evidence(table: Table, segments: pd.DataFrame) -> str | None:
    for row in table.rows.values():
        for name, cell in table.get_other_cells(row, set()).items():
            if _INTERVAL_COLUMN.search(name) or _STOP_CELL.fullmatch(cell):
                return f"its column {name} appears to describe intervals"
    steps_seconds = segments.groupby("video")["start"].diff().dropna()
    if len(steps_seconds) >= _MIN_SAMPLED_ROWS:
        median_seconds = steps_seconds.median()
        is_regular = (steps_seconds - median_seconds).abs() <= _SAMPLING_TOLERANCE_SECONDS
        if 0 < median_seconds <= _MAX_SAMPLING_SECONDS and is_regular.mean() > 0.9:
            return f"it has a row every {median_seconds:g} s, like a table of frames"
    return None
