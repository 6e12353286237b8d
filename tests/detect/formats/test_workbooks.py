"""Labels in Excel workbooks."""

import datetime
import zipfile

import openpyxl
import pytest

from detect.formats import sheets
from detect.formats.labels import read_annotations
from extract.common.errors import CommandError
from tests.detect.formats.helpers import read_rows

HEADER = ["video", "start", "end", "label"]
LABEL_ROW = ["a", 1, 2, "walk"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "labels.xlsx"


@pytest.fixture
def study_workbook():
    """A sheet of notes, and two sheets with a title, time cells and a merged video cell."""
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes only"])
    for sheet_name, video in (("Train", 7), ("Test", "b.mp4")):
        sheet = workbook.create_sheet(sheet_name)
        for row in (["My study"], [], [None, "Video", "Start", "End", "Label"]):
            sheet.append(row)
        sheet.append([None, video, 1.5, datetime.time(0, 1, 2, 250_000), "sit"])
        sheet.append([None, None, datetime.time(1, 10), datetime.timedelta(seconds=71), "stand"])
        sheet["C5"].number_format = "h:mm"  # Excel's format for a typed 1:10
        sheet.merge_cells("B4:B5")
    return workbook


@pytest.fixture
def sparse_path(tmp_path):
    """A sheet with 2 x 6 nonempty rows and columns, whose bounds span a million rows."""
    workbook = build_workbook()
    workbook.active["F1"] = "note"
    workbook.active["XFD2"] = "last column"
    workbook.active["A900000"].number_format = "0.0"
    unmerged_path = tmp_path / "unmerged.xlsx"
    workbook.save(unmerged_path)
    # The XML is patched, because `merge_cells` would create an object for each merged cell.
    merged_xml = b'</sheetData><mergeCells><mergeCell ref="F1:H1048576"/></mergeCells>'
    merged_path = tmp_path / "merged.xlsx"
    with zipfile.ZipFile(unmerged_path) as source, zipfile.ZipFile(merged_path, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"</sheetData>", merged_xml))
    return merged_path


def build_workbook(other_rows=()):
    workbook = openpyxl.Workbook()
    workbook.active.append(HEADER)
    workbook.active.append(LABEL_ROW)
    other_sheet = workbook.create_sheet("Other")
    for row in other_rows:
        other_sheet.append(row)
    return workbook


def test_workbook_parses_time_cells_and_merged_cells(study_workbook, path):
    study_workbook.save(path)
    assert read_rows(path)[:2] == [["7", 1.5, 62.25, "sit"], ["7", 70, 71, "stand"]]


def test_workbook_infers_subsets_from_sheet_names(study_workbook, path):
    study_workbook.save(path)
    assert read_annotations([path]).subsets == {"7": "train", "b.mp4": "test"}


def test_workbook_error_names_sheet_and_row(study_workbook, path):
    study_workbook["Test"]["C4"] = 99
    study_workbook.save(path)
    with pytest.raises(CommandError, match=r"sheet Test, row 4: end .* is before start"):
        read_rows(path)


@pytest.mark.parametrize(
    ("rows", "sheet_state"),
    [
        ([["Film", "Von", "Bis", "Was"], ["a", 3, 4, "rear"]], "visible"),
        ([["video", "start", "lasts", "label"], ["a", 3, 1, "rear"]], "visible"),
        ([["a", "0:03", "0:04", "rear"]], "hidden"),
        ([HEADER, ["a", 3, 4, "rear"]], "hidden"),
    ],
)
def test_workbook_rejects_unread_labels_unless_sheet_is_excluded(path, caplog, rows, sheet_state):
    workbook = build_workbook(rows)
    workbook["Other"].sheet_state = sheet_state
    workbook.save(path)
    with pytest.raises(CommandError, match="sheet Other"):
        read_rows(path)
    workbook["Other"].title = "#Other"
    workbook.save(path)
    assert read_rows(path) == [LABEL_ROW]
    assert "'#Other'" in caplog.text


def test_workbook_logs_skipped_sheet_without_intervals(path, caplog):
    build_workbook([["mouse", "weight"], ["m1", 21.5]]).save(path)
    assert read_rows(path) == [LABEL_ROW]
    assert "'Other'" in caplog.text


def test_read_sheets_omits_empty_rows_and_columns(sparse_path):
    first_sheet = sheets.read_sheets(sparse_path)[0]
    assert [len(cells) for _, cells in first_sheet.rows] == [6, 6]
    assert read_rows(sparse_path) == [LABEL_ROW]


def test_read_sheets_rejects_sheet_above_max_cell_count(sparse_path, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_CELL_COUNT", 11)
    with pytest.raises(CommandError, match="spans over 11 cells"):
        read_rows(sparse_path)
