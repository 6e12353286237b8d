"""Parsing times and numbers in human and spreadsheet notation. Invalid input raises ValueError."""

import math
import re
import string
import unicodedata
from contextlib import suppress

MAX_SECONDS = 1e7  # longer than any video; larger values are dates or milliseconds

# Both have the groups hours, minutes and seconds: "1:02:03.5" and "1h 2m 3.5s".
_COLON_TIME = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d+)?)")
_UNIT_TIME = re.compile(r"(?:(\d+) ?h ?)?(?:(\d+) ?m(?:in)? ?)?(?:([\d.,]+) ?s(?:ec(?:ond)?s?)?)?")
# The group is the thousands separator: "1 234.5" and "1.234,5".
_GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2}([ ,.'])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_AMBIGUOUS_COMMA = re.compile(r"[1-9]\d{0,2},\d{3}")
_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def clean_text(text: str) -> str:
    """Normalize to NFC, remove NUL characters and collapse whitespace."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").split())


def clean_xml_text(text: str) -> str:
    """Replace the characters that XML cannot represent, even escaped."""
    return _INVALID_XML_CHARACTER.sub("\ufffd", text)


def has_decimal_comma(text: str) -> bool:
    """Whether `text` has a comma that cannot be a thousands separator."""
    numeral = _remove_unit(text)
    is_decimal = re.fullmatch(r"[\d:]+(?:[ .']\d{3})*,\d+", numeral) is not None
    return is_decimal and not has_ambiguous_separator(numeral)


def has_decimal_point(text: str) -> bool:
    """Whether `text` has a point that cannot be a thousands separator."""
    numeral = _remove_unit(text)
    is_decimal = re.fullmatch(r"[\d:]+(?:[ ,']\d{3})*\.\d+", numeral) is not None
    return is_decimal and not has_ambiguous_separator(numeral)


def has_ambiguous_separator(text: str) -> bool:
    """Whether the separator could mark decimals or thousands, as in "1.234" and "1,234"."""
    return re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", _remove_unit(text)) is not None


def _remove_unit(text: str) -> str:
    return text.rstrip(string.ascii_letters + " ")


def parse_number(value: object, *, decimal_comma: bool = False) -> float:
    """Return a finite float. "1,234" is 1.234 with `decimal_comma`, and rejected without it."""
    if isinstance(value, str):
        result = _convert_to_float(_normalize_numeral(value, decimal_comma=decimal_comma))
    elif isinstance(value, int | float) and not isinstance(value, bool):
        result = _convert_to_float(value)
    else:
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"{value!r} is not a number")
    return result


def _convert_to_float(value: str | float) -> float:
    try:
        return float(value)
    except OverflowError, ValueError:
        return math.nan


def _normalize_numeral(value: str, *, decimal_comma: bool) -> str:
    """Remove thousands separators, and replace a decimal comma with a point."""
    text = clean_text(value)
    if _AMBIGUOUS_COMMA.fullmatch(text) and not decimal_comma:
        as_integer = text.replace(",", "")
        as_decimal = text.replace(",", ".")
        raise ValueError(f"{value!r} could be {as_integer} or {as_decimal}; write one of those")
    grouped_match = _GROUPED_NUMBER.fullmatch(text)
    if grouped_match and not re.fullmatch(r"\d+[.,]\d+", text):
        text = text.replace(grouped_match[1], "")
    return text.replace(",", ".")


def parse_seconds(value: object, *, decimal_comma: bool = False) -> float:
    if not isinstance(value, str):
        return parse_number(value)
    value = unicodedata.normalize("NFKC", value)
    text = clean_text(value).lower()
    time_match = _COLON_TIME.fullmatch(text) or _UNIT_TIME.fullmatch(text)
    if text and time_match:
        hours, minutes, seconds_text = time_match.groups("0")
        seconds = parse_number(seconds_text, decimal_comma=decimal_comma or ":" in text)
        with suppress(OverflowError):
            return int(hours) * 3600 + int(minutes) * 60 + seconds
    elif re.fullmatch(r"[\d.,' e+-]+", text):
        return parse_number(value, decimal_comma=decimal_comma)
    raise ValueError(f"{value!r} is not a time; write seconds, mm:ss.f or hh:mm:ss.f")


def parse_span(start: object, end: object) -> tuple[float, float]:
    start_seconds = parse_seconds(start)
    end_seconds = parse_seconds(end)
    require_ordered_times(start_seconds, end_seconds)
    if max(abs(start_seconds), abs(end_seconds)) > MAX_SECONDS:
        raise ValueError(
            f"{start} to {end} exceeds {MAX_SECONDS:,.0f} s; times must be in seconds from the "
            "video's start"
        )
    return start_seconds, end_seconds


def require_ordered_times(start_seconds: float, end_seconds: float) -> None:
    if end_seconds < start_seconds:
        raise ValueError(f"end ({end_seconds:g} s) is before start ({start_seconds:g} s)")
