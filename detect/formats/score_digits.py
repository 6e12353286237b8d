"""The marker of a detections CSV, which is encoded in the trailing decimals of its scores.

A score has four decimals, then three check digits that depend on all of its video's segments, then
two signature digits that depend on the score alone. Excel keeps nine decimals when it saves a CSV.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

from detect.formats.markers import ExportState, Span, compute_digest

_SCORE_SCALE = 10_000
_CHECK_SCALE = 1000
_SIGNATURE_SCALE = 100
_MARKER_SCALE = _CHECK_SCALE * _SIGNATURE_SCALE
_TOTAL_SCALE = _SCORE_SCALE * _MARKER_SCALE


class _ScoreDigits(NamedTuple):
    quantized_score: int  # decimals 1 to 4
    marker: int  # decimals 5 to 9


def mark_scores(scores: Sequence[float], spans: Sequence[Span]) -> list[float]:
    """Append the marker to one video's scores. A score outside [0, 1] is only rounded."""
    digest = compute_digest(spans)
    return [_mark_score(score, digest) if 0 <= score <= 1 else round(score, 4) for score in scores]


def remove_marker(score: float) -> float:
    if not _is_signed(score):
        return score
    return _split_score(score).quantized_score / _SCORE_SCALE


def has_marker(scores: Sequence[float]) -> bool:
    """Whether most scores with over four decimals are signed. Shorter ones may be manual edits."""
    long_scores = [score for score in scores if round(score, 4) != score]
    signed_scores = list(filter(_is_signed, long_scores))
    return len(signed_scores) > len(long_scores) / 2


def compare_scores(scores: Sequence[float], spans: Sequence[Span]) -> ExportState:
    """Check one video's `spans` against the check digits in its `scores`."""
    digest = compute_digest(spans)
    signed_digits = [_split_score(score) for score in scores if _is_signed(score)]
    is_consistent = all(
        digits.marker == _compute_marker(digits.quantized_score, digest) for digits in signed_digits
    )
    return ExportState("model" if signed_digits and is_consistent else "corrected", digest)


def _mark_score(score: float, digest: str) -> float:
    max_quantized_score = _SCORE_SCALE - 1  # so that the marked score does not exceed 1
    quantized_score = min(round(score * _SCORE_SCALE), max_quantized_score)
    marker = _compute_marker(quantized_score, digest)
    return (quantized_score * _MARKER_SCALE + marker) / _TOTAL_SCALE


def _compute_marker(quantized_score: int, digest: str) -> int:
    check_digits = zlib.crc32(f"{digest} {quantized_score}".encode()) % _CHECK_SCALE
    return check_digits * _SIGNATURE_SCALE + _compute_signature(quantized_score)


def _compute_signature(quantized_score: int) -> int:
    """The last digit is never 0, so a score with fewer than nine decimals is never signed."""
    checksum = zlib.crc32(str(quantized_score).encode())
    tens, units = divmod(checksum % 90, 9)
    return tens * 10 + units + 1


def _split_score(score: float) -> _ScoreDigits:
    return _ScoreDigits(*divmod(round(score * _TOTAL_SCALE), _MARKER_SCALE))


def _is_signed(score: float) -> bool:
    if not 0 < score < 1 or abs(score - round(score, 9)) > 1e-14:
        return False
    digits = _split_score(score)
    return digits.marker % _SIGNATURE_SCALE == _compute_signature(digits.quantized_score)
