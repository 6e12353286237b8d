"""A table of text cells, from a delimited file, a workbook's sheet or a DataFrame."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from detect.formats.columns import get_time_unit
from detect.formats.errors import build_parse_error
from detect.formats.values import (
    has_ambiguous_separator,
    has_decimal_comma,
    has_decimal_point,
    parse_seconds,
)

type Row = dict[str, str]  # by normalized column name, and also by canonical name if matched
type Schema = tuple[str, ...]  # the canonical names of a format's required columns

_TIME_COLUMNS = ("start", "end", "duration", "time")
_SECONDS_PER_UNIT = {"milliseconds": 1e-3, "minutes": 60}


@dataclass(frozen=True)
class Table:
    path: Path
    location_prefix: str  # precedes a row number in messages: "labels.csv, line"
    schema: Schema
    column_names: dict[str, str]  # canonical name -> normalized name in the file
    preamble_rows: list[list[str]]  # the rows before the header
    rows: dict[int, Row]  # by row number
    is_workbook: bool = False  # numeric cells are then formatted with decimal points

    def parse_rows[Record](
        self, parse_row: Callable[[Row], Record], *, optional_columns: Collection[str] = ()
    ) -> dict[str, Record]:
        """Return `parse_row`'s results by location. A ValueError becomes a CommandError."""
        required_columns = [column for column in self.schema if column not in optional_columns]
        records = {}
        for row_number, row in self.rows.items():
            location = f"{self.location_prefix} {row_number}"
            try:
                _require_values(row, required_columns)
                records[location] = parse_row(row)
            except ValueError as error:
                raise build_parse_error(location, error) from None
        return records

    def parse_time(self, row: Row, column: str, *, decimal_comma: bool = False) -> float:
        """Return seconds, converted from the unit in the column's name.

        `decimal_comma` reads "1,234" as a decimal even if no other time has a decimal comma.
        """
        column_name = self.column_names.get(column, column)
        unit = get_time_unit(column_name)
        text = row[column]
        if unit == "frames":
            raise ValueError(f"{column_name} counts frames, but times must be in seconds")
        if "mm_ss" in column_name and re.fullmatch(r"\d+[.,]\d+", text):
            raise ValueError(
                f"{text!r} in {column_name} could be seconds or minutes; write it with a colon"
            )
        if self._has_decimal_commas and has_ambiguous_separator(text):
            if self._has_decimal_points:
                raise ValueError(
                    f"the separator in {text!r} could mark decimals or thousands, because the "
                    "file has both decimal commas and decimal points; use only one of them"
                )
            text = text.replace(".", "")
        if unit == "milliseconds" and "." in text and has_ambiguous_separator(text):
            raise ValueError(
                f"the point in {text!r} could mark thousands; write {column_name} as an integer"
            )
        value = parse_seconds(text, decimal_comma=decimal_comma or self._has_decimal_commas)
        if unit == "seconds" or re.search("[:hms]", text):  # a cell's unit overrides the column's
            return value
        return round(value * _SECONDS_PER_UNIT[unit], 6)

    @cached_property
    def _has_decimal_commas(self) -> bool:
        return any(map(has_decimal_comma, self._iterate_time_cells()))

    @cached_property
    def _has_decimal_points(self) -> bool:
        return self.is_workbook or any(map(has_decimal_point, self._iterate_time_cells()))

    def _iterate_time_cells(self) -> Iterator[str]:
        for row in self.rows.values():
            for column in _TIME_COLUMNS:
                if column in row:
                    yield row[column]

    def get_other_cells(self, row: Row, excluded_names: set[str]) -> Row:
        """Return the nonempty cells of the named columns that are neither matched nor excluded."""
        names = row.keys() - self._matched_names - excluded_names
        return {name: cell for name, cell in row.items() if cell and name in names}

    @cached_property
    def _matched_names(self) -> set[str]:
        return {"", *self.column_names, *self.column_names.values()}

    def collect_video_metadata(self) -> dict[str, dict[str, str]]:
        """For each video, return the unmatched columns whose nonempty cells are all equal."""
        video_column = self.schema[0]
        excluded_names = {"", *self.schema, *self.column_names.values()}
        values_by_video: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for row in self.rows.values():
            for name, cell in row.items():
                if cell and name not in excluded_names:
                    values_by_video[row[video_column]][name].add(cell.casefold())
        video_metadata = {}
        for video, values_by_column in values_by_video.items():
            video_metadata[video] = {
                name: values.pop() for name, values in values_by_column.items() if len(values) == 1
            }
        return video_metadata


def _require_values(row: Row, columns: list[str]) -> None:
    empty_columns = [column for column in columns if not row.get(column)]
    if empty_columns:
        raise ValueError(f"{' and '.join(empty_columns)} must not be empty")
