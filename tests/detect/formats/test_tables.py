"""Delimited tables of labels: layouts, column names, encodings and invalid rows."""

import pytest

from extract.common.errors import CommandError
from extract.common.text import read_text
from tests.detect.formats.helpers import list_rows, parse_labels, read_rows

TABLE = "video,start,end,label\na,1.5,62.25,sit down\na,70,71,NA\n007,0,3,sit down\n"
EXPECTED_ROWS = [["a", 1.5, 62.25, "sit down"], ["a", 70, 71, "NA"], ["007", 0, 3, "sit down"]]


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        TABLE.replace(",", "\t"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", " , "),
        "My labels, 2026\n,,,\n" + TABLE.replace("\n", ",\n,,,,\n"),
        TABLE.replace("video,start,end,label", "Video,START,End,Label"),
        TABLE.replace("62.25", "1:02.25").replace("70,", "00:01:10,").replace("71", "1m 11s"),
        TABLE.replace("3,sit down", "3,Sit  Down"),
        TABLE.replace("007", "video,start,end,label\n007"),
        "label,note,end,start,video\nsit down,,62.25,1.5,a\nNA,x,71,70,a\nsit down,,3,0,007",
    ],
)
def test_table_layout_does_not_affect_rows(tmp_path, text):
    assert list_rows(parse_labels(tmp_path, text)) == EXPECTED_ROWS


@pytest.mark.parametrize(
    "text",
    [
        "File name;Start time (s);Stop time (s);Behaviour;Category\na;1,5;62;walk;moving",
        "clip,onset_ms,offset_ms,Class\na,1500,62000,walk",
        "Video,Start [mm:ss],Duration,Action\na,0:01.5,1:00.5,walk",
        "video,start_frame,end_frame,begin,finish,activity\na,45,1860,1.5,62,walk",
    ],
)
def test_table_accepts_column_synonyms_and_units(tmp_path, text):
    assert list_rows(parse_labels(tmp_path, text)) == [["a", 1.5, 62, "walk"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "video,start,end,action,activity\na,1,2,x,y",
            "line 1: 'action' and 'activity' could each",
        ),
        ("video,Start frame,End frame,label\na,30,60,x", "line 2: start_frame counts frames"),
    ],
)
def test_table_rejects_ambiguous_and_frame_columns(tmp_path, text, message):
    with pytest.raises(CommandError, match=message):
        parse_labels(tmp_path, text)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,5,4,x", r"line 5: end \(4 s\) is before start \(5 s\)"),
        ("a,-5,-1,x", r"line 5: end \(-1 s\) is before the video starts"),
        ("a,,4,x", "line 5: start must not be empty"),
        ("a,1,4", "line 5: label must not be empty"),
        ("a,soon,4,x", "line 5: 'soon' is not a time"),
        ("a,1,nan,x", "line 5"),
        ("a,00:00:01:12,4,x", "line 5: .* is not a time"),
        ('a,1,"1,234",x', "could be 1234 or 1.234"),
        ("a,1,5,2,5,x", "line 5: the row has more cells"),
        ('a,1,5,"x\nb,2,3,y', "unclosed quote"),
    ],
)
def test_table_rejects_invalid_row(tmp_path, row, message):
    with pytest.raises(CommandError, match=message):
        parse_labels(tmp_path, TABLE + row)


def test_table_rejects_unclosed_quote_in_unmatched_column(tmp_path):
    text = 'video,start,end,label,note\na,1,2,x,"6 inch\na,3,4,x,\na,5,6,x,'
    with pytest.raises(CommandError, match="unclosed quote"):
        parse_labels(tmp_path, text)


def test_table_skips_point_events_and_duplicates(tmp_path, caplog):
    labels = parse_labels(tmp_path, TABLE + "007,0,3,SIT DOWN\na,4,4,NA")
    assert list_rows(labels) == EXPECTED_ROWS
    path = tmp_path / "labels.csv"
    assert f"1 repeated action; the first is at {path}, line 5" in caplog.text
    assert f"1 point event; the first is at {path}, line 6" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_table_accepts_excel_encodings(tmp_path, encoding):
    path = tmp_path / "a.txt"
    path.write_bytes("video\tstart\tend\tlabel\r\né\t1\t2\tGähnen".encode(encoding))
    assert read_rows(path) == [["é", 1, 2, "Gähnen"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text", ["", "a", "é", "été,ÉÀÈÙ", "Größe;5 €\n", "a,ÿþ¿¡±µ°", "\x01 é", "# coding: cp1252 é"]
)
def test_read_text_detects_encoding_of_short_text(tmp_path, text, encoding):
    path = tmp_path / "a.txt"
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_text(path) == text
