"""The tables in an Excel workbook. Every nonempty sheet is read, rejected or named in a warning."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from detect.formats.columns import find_column_indices, normalize_column_name
from detect.formats.sheets import Sheet, read_sheets
from detect.formats.table import Schema, Table
from detect.formats.table_reader import build_missing_header_error, find_table
from detect.formats.values import parse_seconds
from extract.common.errors import CommandError

logger = logging.getLogger(__name__)

_SAMPLE_ROW_COUNT = 200
_MIN_INTERVAL_FRACTION = 0.9


def read_tables(path: Path, schemas: Sequence[Schema]) -> dict[str, Table]:
    """Return a table for each sheet whose header matches one of `schemas`, by sheet name."""
    tables = {}
    skipped_sheets = []
    for sheet in read_sheets(path):
        if _is_excluded(sheet):
            skipped_sheets.append(sheet)
        elif table := _find_sheet_table(path, sheet, schemas):
            tables[sheet.name] = table
        elif sheet.rows:
            skipped_sheets.append(sheet)
    if not tables:
        raise build_missing_header_error(path, schemas)
    for sheet in skipped_sheets:
        if not _is_excluded(sheet) and _has_intervals(sheet):
            raise CommandError(
                f"{path}, sheet {sheet.name} appears to contain start and end times, but has no "
                "header row with the columns `video,start,end,label`. If it contains no labels, "
                "prefix its name with #."
            )
    if skipped_sheets:
        sheet_names = ", ".join(repr(sheet.name) for sheet in skipped_sheets)
        logger.warning("In %s, reading no labels from these sheets: %s.", path, sheet_names)
    return tables


def _is_excluded(sheet: Sheet) -> bool:
    return sheet.name.startswith("#")


def _find_sheet_table(path: Path, sheet: Sheet, schemas: Sequence[Schema]) -> Table | None:
    location = f"{path}, sheet {sheet.name}"
    table = find_table(path, f"{location}, row", iter(sheet.rows), schemas)
    if table is None:
        return None
    if sheet.is_hidden and table.rows:
        raise CommandError(
            f"{location} is hidden and contains labels. To use them, unhide it; to skip them, "
            "delete it or prefix its name with #."
        )
    return replace(table, is_workbook=True)


def _has_intervals(sheet: Sheet) -> bool:
    """Whether rows have several times, which either mostly increase or have a start column."""
    rows = [cells for _, cells in sheet.rows[:_SAMPLE_ROW_COUNT]]
    time_rows = [times for times in map(_parse_times, rows) if len(times) > 1]
    if not time_rows:
        return False
    if any(map(_has_start_column, rows)):
        return True
    interval_rows = list(filter(_has_increasing_pair, time_rows))
    return len(interval_rows) >= _MIN_INTERVAL_FRACTION * len(time_rows)


def _has_start_column(cells: list[str]) -> bool:
    names = [normalize_column_name(cell) for cell in cells]
    return bool(find_column_indices("start", names))


def _has_increasing_pair(times: list[float]) -> bool:
    return any(start < end for start, end in pairwise(times))


def _parse_times(cells: list[str]) -> list[float]:
    times = []
    for cell in cells:
        with suppress(ValueError):
            times.append(parse_seconds(cell, decimal_comma=True))
    return times
