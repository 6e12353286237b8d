"""WebVTT subtitles: one file per video, and one cue per action."""

import html
import re
from collections.abc import Sequence
from pathlib import Path

from detect.formats.builder import AnnotationBuilder
from detect.formats.markers import (
    MARKER_NAME,
    ExportState,
    Marker,
    Span,
    compute_digest,
    parse_marker,
)
from detect.labels.records import Annotations

_CUE = re.compile(
    r"^[ \t]*(?P<start>\S+?)[ \t]*-->[ \t]*(?P<end>\S+).*(?P<payload>(?:\n[ \t]*\S.*)*)",
    re.MULTILINE,
)
_CUE_TAG = re.compile(r"<[^<>]*>")
_VIDEO_NOTE = re.compile(r"^NOTE video: (.+)", re.MULTILINE)
_MARKER_NOTE = re.compile(rf"^NOTE\s+{MARKER_NAME}: (.+)", re.MULTILINE)


def read_annotations(path: Path, text: str) -> Annotations:
    builder = AnnotationBuilder(path, "WebVTT", is_free_text=True)
    video_note = _VIDEO_NOTE.search(text)
    video = html.unescape(video_note[1].strip()) if video_note else path.stem
    marker = None
    if marker_note := _MARKER_NOTE.search(text):
        with builder.use_location():
            marker = parse_marker(html.unescape(marker_note[1]))
        if marker.video.strip() == video:  # only the marker preserves surrounding whitespace
            video = marker.video
    _add_cues(builder, path, text, video)
    spans = builder.list_spans()
    if marker:
        builder.register_export(video, marker, marker.compare_spans(spans))
    elif video_note:
        # Release 0.1.0's exports have no marker, so only changed formatting reveals an edit.
        sorted_spans = sorted(spans, key=lambda span: span[:2])
        is_edited = text != _format_document(video, sorted_spans)
        state = ExportState.from_model_output(spans, is_edited=is_edited)
        builder.register_export(video, Marker(), state)
    return builder.build_labels()


def _add_cues(builder: AnnotationBuilder, path: Path, text: str, video: str) -> None:
    line_number = 1
    previous_offset = 0
    for cue in _CUE.finditer(text):
        line_number += text.count("\n", previous_offset, cue.start())
        previous_offset = cue.start()
        with builder.use_location(f"{path}, line {line_number}"):
            if "-->" in cue["payload"]:
                raise ValueError("an empty line must follow each cue")
            label = html.unescape(_CUE_TAG.sub("", cue["payload"]))
            builder.add_segment(video, cue["start"], cue["end"], label)


def format_segments(spans: list[Span], marker: Marker) -> str:
    marker = marker.model_copy(update={"digest": compute_digest(spans)})
    return _format_document(marker.video, spans, marker=marker)


def _format_document(video: str, spans: Sequence[Span], *, marker: Marker | None = None) -> str:
    blocks = ["WEBVTT", f"NOTE video: {_escape_text(video)}"]
    if marker:
        blocks.append(f"NOTE {MARKER_NAME}: {_escape_text(marker.format_json())}")
    for start, end, label in spans:
        timing = f"{_format_timestamp(start)} --> {_format_timestamp(end)}"
        blocks.append(f"{timing}\n{_escape_text(label)}")
    return "\n\n".join(blocks) + "\n"


def _escape_text(text: str) -> str:
    return html.escape(re.sub(r"[\r\n]", " ", text), quote=False)


def _format_timestamp(seconds: float) -> str:
    total_minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    hours, minutes = divmod(total_minutes, 60)
    return f"{hours:02}:{minutes:02}:{milliseconds / 1000:06.3f}"
