"""Reading the cells of an Excel workbook as text, at a cost proportional to the nonempty cells."""

import datetime
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell  # type: ignore[import-untyped]
from openpyxl.worksheet._reader import WorkSheetParser  # type: ignore[import-untyped]

from detect.formats.table_reader import NumberedRow
from extract.common.errors import CommandError
from extract.common.text import require_max_size

MAX_UNCOMPRESSED_BYTES = 300_000_000  # approximately a million rows
MAX_CELL_COUNT = 20_000_000  # per sheet: nonempty rows times nonempty columns

_MINUTES_PER_DAY = 24 * 60

type _CellTexts = dict[int, dict[int, str]]  # by row number, then column number


@dataclass(frozen=True)
class Sheet:
    name: str
    is_hidden: bool
    rows: list[NumberedRow]  # without empty rows and columns


class _MergedRange(NamedTuple):
    text: str
    column_number: int
    row_indices: range  # in the sheet's nonempty rows


class _SparseParser(WorkSheetParser):
    """openpyxl's public readers create an object for each styled, merged or skipped cell."""

    row_counter: int

    def parse_row(self, row: Any) -> tuple[int, list[dict[str, Any]]]:
        has_values = any(len(cell_element) for cell_element in row)
        if has_values:
            return super().parse_row(row)
        self.row_counter = int(row.get("r", self.row_counter + 1))
        return self.row_counter, []


def read_sheets(path: Path) -> list[Sheet]:
    try:
        with zipfile.ZipFile(path) as archive:
            uncompressed_bytes = sum(entry.file_size for entry in archive.infolist())
        require_max_size(path, uncompressed_bytes, MAX_UNCOMPRESSED_BYTES)
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            workbook = openpyxl.load_workbook(
                file, read_only=True, data_only=True, keep_links=False
            )
            return [_read_sheet(path, worksheet) for worksheet in workbook.worksheets]
    except CommandError, MemoryError:
        raise
    except Exception as error:  # openpyxl raises arbitrary exception types for a damaged file
        raise CommandError(f"{path} is damaged or is not an .xlsx workbook: {error}") from None


def _read_sheet(path: Path, worksheet: Any) -> Sheet:
    with worksheet._get_source() as source:
        parser = _SparseParser(
            source,
            worksheet._shared_strings,
            data_only=True,
            epoch=worksheet.parent.epoch,
            date_formats=worksheet.parent._date_formats,
            timedelta_formats=worksheet.parent._timedelta_formats,
        )
        texts = _read_cell_texts(parser, worksheet)
    row_numbers = sorted(texts)
    column_numbers = sorted(set(chain.from_iterable(texts.values())))
    merged_ranges = _list_merged_ranges(parser, texts, row_numbers)
    dense_cell_count = len(row_numbers) * len(column_numbers)
    merged_cell_count = sum(len(merged_range.row_indices) for merged_range in merged_ranges)
    if max(dense_cell_count, merged_cell_count) > MAX_CELL_COUNT:
        raise CommandError(
            f"{path}, sheet {worksheet.title} spans over {MAX_CELL_COUNT:,} cells. Save it as CSV."
        )
    # A merged range's text, such as a video name beside its actions, applies to all of its rows.
    for text, column_number, row_indices in merged_ranges:
        for row_index in row_indices:
            texts[row_numbers[row_index]][column_number] = text
    rows = []
    for row_number in row_numbers:
        cells = [texts[row_number].get(column_number, "") for column_number in column_numbers]
        rows.append((row_number, cells))
    return Sheet(worksheet.title, is_hidden=worksheet.sheet_state != "visible", rows=rows)


def _read_cell_texts(parser: _SparseParser, worksheet: Any) -> _CellTexts:
    texts: _CellTexts = {}
    for row_number, cells in parser.parse():
        for cell in cells:
            if cell["value"] not in (None, ""):
                text = _format_cell(ReadOnlyCell(worksheet, **cell))
                texts.setdefault(row_number, {})[cell["column"]] = text
    return texts


def _list_merged_ranges(
    parser: _SparseParser, texts: _CellTexts, row_numbers: list[int]
) -> list[_MergedRange]:
    """Return the nonempty merged ranges. `parser` must have parsed the whole sheet."""
    if not parser.merged_cells:
        return []
    merged_ranges = []
    for bounds in parser.merged_cells.mergeCell:
        if text := texts.get(bounds.min_row, {}).get(bounds.min_col):
            start_index = bisect_left(row_numbers, bounds.min_row)
            stop_index = bisect_right(row_numbers, bounds.max_row)
            merged_ranges.append(_MergedRange(text, bounds.min_col, range(start_index, stop_index)))
    return merged_ranges


def _format_cell(cell: Any) -> str:
    match cell.value:
        case datetime.time() as time:
            duration = datetime.datetime.combine(datetime.date.min, time) - datetime.datetime.min
            return _format_duration(duration, cell.number_format)
        case datetime.timedelta() as duration:
            return _format_duration(duration, cell.number_format)
        case float(value) if value.is_integer():
            return str(int(value))
        case value:
            return str(value)


def _format_duration(duration: datetime.timedelta, number_format: str) -> str:
    """Return the text as typed, which the table's reader parses as minutes and seconds."""
    minutes, seconds = divmod(round(duration.total_seconds(), 3), 60)
    # Excel parses "1:02" as hours and minutes. From "24:00" on, its format also shows seconds.
    shows_seconds = "s" in number_format.lower()
    is_stored_as_hours = not shows_seconds or (minutes >= _MINUTES_PER_DAY and seconds == 0)
    if is_stored_as_hours:
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
    return f"{minutes:.0f}:{seconds:06.3f}"
