"""The marker that an export embeds, which distinguishes unchanged labels from corrected ones."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

import pandas as pd
from pydantic import BaseModel, ValidationError

from detect.formats.values import clean_text

MARKER_NAME = "actionspan"

type Span = tuple[float, float, str]  # start, end, label


@dataclass(frozen=True)
class ExportState:
    """Whether one video's exported labels are unchanged model or human labels, or corrected."""

    status: Literal["model", "human", "corrected"]
    digest: str = ""  # of the current spans
    original_digest: str = ""  # of the exported spans, if they have changed
    fingerprint: str = ""  # of the video file at the time of the export
    is_from_model: bool = True  # whether the export held detections, and not human labels

    @classmethod
    def from_model_output(cls, spans: Iterable[Span], *, is_edited: bool) -> Self:
        """Return the state of exported detections whose original digest is not stored."""
        return cls("corrected" if is_edited else "model", compute_digest(spans))


class Marker(BaseModel, frozen=True):
    """The field names are stored in exports. Unknown ones are ignored for forward compatibility."""

    source: Literal["model", "human"] = "model"
    digest: str = ""
    video: str = ""
    media_stem: str = ""
    fingerprint: str = ""
    is_correction: bool = False  # human labels that have already replaced those of other files
    subset: str = ""
    case_sensitive_labels: tuple[str, ...] = ()
    point_classes: tuple[str, ...] = ()  # their spans represent a point event at the start

    def is_point_class(self, label: str) -> bool:
        if label in self.case_sensitive_labels:
            return label in self.point_classes
        return any(label.casefold() == name.casefold() for name in self.point_classes)

    def compare_spans(self, spans: Iterable[Span]) -> ExportState:
        digest = compute_digest(spans)
        if digest != self.digest:
            return ExportState("corrected", digest, original_digest=self.digest)
        return ExportState("corrected" if self.is_correction else self.source, digest)

    def format_json(self) -> str:
        return json.dumps(self.model_dump(exclude_defaults=True))


def parse_marker(text: str) -> Marker:
    try:
        return Marker.model_validate(json.loads(text))
    except ValidationError, json.JSONDecodeError, RecursionError:
        raise ValueError(f"the {MARKER_NAME} marker is damaged: {text[:80]!r}") from None


def list_spans(segments: pd.DataFrame) -> list[Span]:
    columns = (segments[name].tolist() for name in ("start", "end", "label"))
    return list(zip(*columns, strict=True))


def compute_digest(spans: Iterable[Span]) -> str:
    """Hash one video's spans, ignoring what a tool may change when it saves them unedited."""
    canonical_spans = []
    for start, end, label in spans:
        start_milliseconds = round(start * 1000)
        end_milliseconds = round(end * 1000)
        canonical_label = _normalize_label(label)
        if canonical_label:
            canonical_spans.append((start_milliseconds, end_milliseconds, canonical_label))
    interval_labels = {label for start, end, label in canonical_spans if start < end}
    # Readers skip empty labels, and the points of an interval class.
    hashed_spans = [
        (start, end, label)
        for start, end, label in canonical_spans
        if start < end or label not in interval_labels
    ]
    serialized_spans = json.dumps(sorted(hashed_spans)).encode()
    # The prefix prevents a spreadsheet from parsing the digest as a number.
    return "sha256:" + hashlib.sha256(serialized_spans).hexdigest()[:16]


def _normalize_label(label: str) -> str:
    """A spreadsheet saves 01 as 1, and true as TRUE."""
    text = clean_text(label)
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return repr(float(text))
    return text.upper() if text.lower() in ("true", "false") else text
