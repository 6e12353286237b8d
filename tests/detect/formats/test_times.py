"""Time notations, and separators whose meaning depends on the rest of the table."""

import pytest
from hypothesis import given, strategies

from detect.formats.values import parse_number, parse_seconds
from extract.common.errors import CommandError
from tests.detect.formats.helpers import list_rows, parse_labels


@given(strategies.integers(0, 36_000_000))
def test_parse_seconds_agrees_across_notations(milliseconds):
    seconds = milliseconds / 1000
    total_minutes, remaining_milliseconds = divmod(milliseconds, 60_000)
    hours, minutes = divmod(total_minutes, 60)
    seconds_text = f"{remaining_milliseconds / 1000:06.3f}"
    timestamp = f"{hours}:{minutes:02}:{seconds_text}"
    values = [
        timestamp,
        timestamp.replace(".", ","),
        f"{total_minutes}:{seconds_text}",
        f"{seconds:,.3f}",
        f"{seconds} s",
        seconds,
    ]
    for value in values:
        assert parse_seconds(value) == pytest.approx(seconds, abs=1e-9)


def test_parsers_reject_float_overflow():
    with pytest.raises(ValueError, match="is not a number"):
        parse_number(10**400)
    with pytest.raises(ValueError, match="is not a time"):
        parse_seconds(f"{10**400}:00")


@pytest.mark.parametrize(
    ("text", "expected_span"),
    [
        ("video;start;end;label\na;1.300;1.310,5;x", [1300, 1310.5]),
        ("video;start;end;label\na;1.300 s;1.310 s;x\na;1,5 s;2 s;x", [1300, 1310]),
        ("video;start;end;label\na;1.300;1.310;x", [1.3, 1.31]),
        ("video,onset,offset,duration,label\na,1,3.5,2.5,x", [1, 3.5]),
        ("video,onset,offset,duration (ms),label\na,1,3.5,2500,x", [1, 3.5]),
        ("video,start,end,duration,label\na,1,3.5,600,x", [1, 3.5]),
    ],
)
def test_table_resolves_times_from_other_cells(tmp_path, text, expected_span):
    first_row = list_rows(parse_labels(tmp_path, text))[0]
    assert first_row[1:3] == expected_span


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video;start;end;label\na;1,5;2.5;x\na;1.300;1.400;x", "line 3: .* both decimal"),
        ("video,start,offset,duration,label\na,1,2,5,x", r"line 2: offset \(2\) is not start"),
        ("video,start,offset,duration,label\na,4,0,5,x", r"line 2: offset \(0\) is not start"),
        ("video,start (mm.ss),end (mm.ss),label\na,1.30,1.45,x", "with a colon"),
        ("video;start (ms);end (ms);label\na;1.500;2.500;x", "thousands"),
    ],
)
def test_table_rejects_ambiguous_times(tmp_path, text, message):
    with pytest.raises(CommandError, match=message):
        parse_labels(tmp_path, text)
