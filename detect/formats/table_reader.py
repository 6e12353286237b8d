"""Detecting the delimiter and header row of a table, and reading the rows below the header."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from detect.formats.columns import find_column_indices, normalize_column_name
from detect.formats.formulas import unescape_formula
from detect.formats.table import Row, Schema, Table
from extract.common.errors import CommandError

type NumberedRow = tuple[int, list[str]]  # as `enumerate` yields it

_DELIMITERS = ",;\t|"
_MAX_HEADER_SEARCH_ROWS = 100
_OPTIONAL_COLUMNS = ("subset",)
# A continuation line with two adjacent times: a row that an unclosed quote has joined to a cell.
_ROW_INSIDE_CELL = re.compile(
    r"\n(?:.*[,;\t|])? *\d[\d:.,]*[,;\t|] *\d[\d:.,]*(?:[,;\t|]|$)", re.MULTILINE
)


def read_table(path: Path, text: str, schemas: Sequence[Schema]) -> Table:
    """Parse delimited `text` with the first delimiter for which `find_table` succeeds."""
    for delimiter in _DELIMITERS:
        numbered_rows = _iterate_csv_rows(path, text, delimiter)
        if table := find_table(path, f"{path}, line", numbered_rows, schemas):
            return table
    raise build_missing_header_error(path, schemas)


def build_missing_header_error(path: Path, schemas: Sequence[Schema]) -> CommandError:
    generic_schema = next((schema for schema in schemas if schema[0] == "video"), schemas[0])
    return CommandError(
        f"{path} has an unsupported format. A table needs a header row with the columns "
        f"`{','.join(generic_schema)}`."
    )


def find_table(
    path: Path,
    location_prefix: str,
    numbered_rows: Iterator[NumberedRow],
    schemas: Sequence[Schema],
) -> Table | None:
    """Return the table below the first row that has all the columns of one of `schemas`."""
    preamble_rows: list[list[str]] = []
    for row_number, cells in islice(numbered_rows, _MAX_HEADER_SEARCH_ROWS):
        names = [normalize_column_name(cell) for cell in cells]
        schema = _match_schema(names, schemas)
        if schema is None:
            preamble_rows.append(cells)
            continue
        column_indices = _resolve_columns(schema, cells, f"{location_prefix} {row_number}")
        return Table(
            path=path,
            location_prefix=location_prefix,
            schema=schema,
            column_names={column: names[index] for column, index in column_indices.items()},
            preamble_rows=preamble_rows,
            rows=_read_rows(numbered_rows, names, column_indices, location_prefix),
        )
    return None


def _match_schema(names: Sequence[str], schemas: Sequence[Schema]) -> Schema | None:
    for schema in schemas:
        if all(find_column_indices(column, names) for column in schema):
            return schema
    return None


def _resolve_columns(schema: Schema, header_cells: list[str], location: str) -> dict[str, int]:
    """Return the index of each required column, and of each optional one that is present."""
    names = [normalize_column_name(cell) for cell in header_cells]
    column_indices = {}
    for column in (*schema, *_OPTIONAL_COLUMNS):
        indices = find_column_indices(column, names)
        if len(indices) > 1:
            candidates = " and ".join(repr(header_cells[index].strip()) for index in indices)
            raise CommandError(
                f"{location}: {candidates} could each be the {column} column. Rename one."
            )
        if indices:
            column_indices[column] = indices[0]
    return column_indices


def _iterate_csv_rows(path: Path, text: str, delimiter: str) -> Iterator[NumberedRow]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise CommandError(f"{path}, line {reader.line_num}: {error}.") from None


def _read_rows(
    numbered_rows: Iterator[NumberedRow],
    names: list[str],
    column_indices: dict[str, int],
    location_prefix: str,
) -> dict[int, Row]:
    rows = {}
    for row_number, raw_cells in numbered_rows:
        cells = [cell.strip() for cell in raw_cells]
        cells += [""] * (len(names) - len(cells))
        if not any(cells) or _is_repeated_header(cells, names, column_indices):
            continue
        if any(cells[len(names) :]):
            raise CommandError(
                f"{location_prefix} {row_number}: the row has more cells than the header's "
                f"{len(names)}. Quote any value that contains the separator."
            )
        values = list(map(unescape_formula, cells))
        row = dict(zip(names, values, strict=False))
        for column, index in column_indices.items():
            row[column] = values[index]
        if "\n" in row.get("label", "") or any(map(_ROW_INSIDE_CELL.search, cells)):
            raise CommandError(
                f"{location_prefix} {row_number}: a cell spans several lines. Check the lines "
                "above for an unclosed quote."
            )
        rows[row_number] = row
    return rows


def _is_repeated_header(cells: list[str], names: list[str], column_indices: dict[str, int]) -> bool:
    """Concatenated files repeat the header."""
    return all(
        normalize_column_name(cells[index]) == names[index] for index in column_indices.values()
    )
