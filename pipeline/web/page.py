"""Rendering the report as one HTML file."""

import base64
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import NamedTuple, TypedDict

import jinja2
import numpy as np
import pandas as pd

from detect.evaluation.diagnosis import Diagnosis, diagnose_errors
from detect.evaluation.scores import Score
from detect.evaluation.scoring import align_detections
from detect.evaluation.settings import EvaluationSettings
from detect.labels.coverage import ALL_CLASSES
from detect.labels.records import Annotations, Detections, has_pairs
from extract.common.console import format_count
from extract.common.outputs import write_output
from extract.video import previews
from extract.video.discovery import Video
from pipeline.stages.results import CrossValidation
from pipeline.web import score_text
from pipeline.web.charts import build_class_charts, format_class_colour, format_polyline
from pipeline.web.media import build_url, update_contact_sheets, warn_if_urls_reveal_home

PAGE_HEADER = r"(?s)\s*<!doctype html>.{,200}<title>Detected actions</title>"

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("pipeline.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_STYLESHEET_NAMES = ("base.css", "viewer.css", "analysis.css")
# In dependency order. They share one inline script, since file: pages cannot import modules.
_SCRIPT_NAMES = ("common.js", "marks.js", "painter.js", "timeline.js", "player.js", "report.js")

_MAX_DETECTIONS_PER_VIDEO = 2000  # confident detections are always included
_MAX_TABLE_CLASSES = 500
_HELD_OUT = "held out"
_TRAINED_ON = "trained on"
_ROLE_ORDER = (_HELD_OUT, None, _TRAINED_ON)


@dataclass(frozen=True)
class ReportData:
    detections: Detections
    videos: Mapping[str, Video]  # only the videos whose files were found
    explanation: str = ""
    labels: Annotations | None = None  # all labels to display
    scored: Annotations | None = None  # the labels that `scores` were computed on
    scores: dict[str, Score] = field(default_factory=dict)
    evaluation: EvaluationSettings = field(default_factory=EvaluationSettings)
    losses: Sequence[Sequence[float]] = ()
    cross_validation: CrossValidation | None = None


class _Mark(TypedDict):
    """Must match the `Mark` typedef in common.js."""

    startSeconds: float
    endSeconds: float
    className: str | None  # None for all classes


class _VideoEntry(TypedDict):
    """Must match the `VideoEntry` typedef in common.js."""

    id: str
    role: str | None
    durationSeconds: float
    confidentCount: int
    videoUrl: str | None
    contactSheetUrl: str | None
    hasLabels: bool
    marks: list[_Mark]


class _EncodedSegments(NamedTuple):
    detected: str
    labelled: str


def write_page(data: ReportData, path: Path) -> None:
    detections = data.detections
    labelled = detections.segments[:0]
    if data.labels is not None:
        labelled = data.labels.segments.assign(score=1.0)
    detected = _select_displayed_detections(detections)
    if data.labels and not has_pairs(labelled):
        # Use the labels' spelling of each class, so that the class has one colour.
        all_videos = dict.fromkeys(detections.videos, "")
        detected = align_detections(detected, Annotations(labelled, all_videos))
    classes = _list_classes(detected, labelled, detections.threshold)
    durations_seconds = _estimate_durations(detections, pd.concat([detected, labelled]))
    warn_if_urls_reveal_home(data.videos, path)
    videos = _build_video_entries(data, durations_seconds, path)
    video_ids = [video["id"] for video in videos]
    encoded_detections = _encode_segments(detected, video_ids, classes)
    encoded_labels = _encode_segments(labelled, video_ids, classes)
    diagnosis = _diagnose_scored_videos(data)
    html = _TEMPLATES.get_template("report.html").render(
        report=data,
        viewer_data={
            "videos": videos,
            "classes": classes,
            "threshold": detections.threshold,
            "contactSheetGrid": {"columnCount": previews.COLUMNS, "rowCount": previews.ROWS},
        },
        encoded_segments=map(_EncodedSegments, encoded_detections, encoded_labels, strict=True),
        class_colours={name: format_class_colour(index) for index, name in enumerate(classes)},
        diagnosis=diagnosis,
        charts=build_class_charts(diagnosis) if diagnosis else None,
        format_polyline=format_polyline,
        format_count=format_count,
        score_text=score_text,
        max_class_count=_MAX_TABLE_CLASSES,
        stylesheet=_read_assets(_STYLESHEET_NAMES),
        script=_read_assets(_SCRIPT_NAMES),
    )
    write_output(path, html)


def _select_displayed_detections(detections: Detections) -> pd.DataFrame:
    ranked = detections.segments.sort_values("score", ascending=False, kind="stable")
    is_top_ranked = ranked.groupby("video").cumcount() < _MAX_DETECTIONS_PER_VIDEO
    is_confident = ranked["score"] >= detections.threshold
    return ranked[is_top_ranked | is_confident]


def _list_classes(detected: pd.DataFrame, labelled: pd.DataFrame, threshold: float) -> list[str]:
    """Sort by descending frequency, since the first colours are the most distinct."""
    confident_labels = detected["label"][detected["score"] >= threshold]
    class_counts = pd.concat([labelled["label"], confident_labels]).value_counts()
    return list(dict.fromkeys([*class_counts.index, *detected["label"].unique()]))


def _estimate_durations(detections: Detections, segments: pd.DataFrame) -> dict[str, float]:
    """Return seconds per video: the stored duration, else the last segment's end, else 1."""
    last_ends = segments.groupby("video")["end"].max()
    return {
        video_id: detections.durations.get(video_id) or float(last_ends.get(video_id, 0)) or 1.0
        for video_id in detections.videos
    }


def _build_video_entries(
    data: ReportData, durations_seconds: Mapping[str, float], page_path: Path
) -> list[_VideoEntry]:
    """Return the entries in display order, rendering any missing contact sheets."""
    sheet_paths = update_contact_sheets(data.videos, durations_seconds, page_path)
    roles = dict.fromkeys(data.scored.subsets if data.scored else (), _HELD_OUT)
    roles |= dict.fromkeys(data.detections.trained_on, _TRAINED_ON)
    confident_counts = data.detections.confident["video"].value_counts()
    marks_by_video = _group_marks(data.labels.marks) if data.labels else {}
    entries = []
    for video_id in data.detections.videos:
        video = data.videos.get(video_id)
        sheet_path = sheet_paths.get(video_id)
        entry = _VideoEntry(
            id=video_id,
            role=roles.get(video_id),
            durationSeconds=durations_seconds[video_id],
            confidentCount=int(confident_counts.get(video_id, 0)),
            videoUrl=build_url(video.path, page_path) if video else None,
            contactSheetUrl=build_url(sheet_path, page_path) if sheet_path else None,
            hasLabels=data.labels is not None and video_id in data.labels.subsets,
            marks=marks_by_video.get(video_id, []),
        )
        entries.append(entry)
    return sorted(entries, key=lambda entry: _ROLE_ORDER.index(entry["role"]))


def _group_marks(marks: pd.DataFrame) -> dict[str, list[_Mark]]:
    """Return each video's marks, in order of time."""
    marks_by_video: dict[str, list[_Mark]] = {}
    for row in marks.sort_values("start").itertuples():
        mark = _Mark(
            startSeconds=float(row.start),
            endSeconds=min(float(row.end), sys.float_info.max),  # JSON has no infinity
            className=None if row.label == ALL_CLASSES else row.label,
        )
        marks_by_video.setdefault(row.video, []).append(mark)
    return marks_by_video


def _encode_segments(segments: pd.DataFrame, video_ids: list[str], classes: list[str]) -> list[str]:
    """Return each video's (start, end, score, class index) rows as base64 float32.

    The browser decodes only the selected video's rows, so a large report still loads quickly.
    """
    class_indices = pd.Index(classes).get_indexer(segments["label"])
    rows = np.column_stack([segments[["start", "end", "score"]].to_numpy(float), class_indices])
    row_indices = segments.groupby("video").indices
    encoded_videos = []
    for video_id in video_ids:
        video_rows = rows[row_indices.get(video_id, [])].astype("<f4")
        encoded_videos.append(base64.b64encode(video_rows.tobytes()).decode())
    return encoded_videos


def _diagnose_scored_videos(data: ReportData) -> Diagnosis | None:
    if not (data.scored and data.scores):
        return None
    detections = data.detections
    return diagnose_errors(detections.segments, data.scored, data.evaluation, detections.threshold)


def _read_assets(names: Sequence[str]) -> str:
    """Concatenate files verbatim. Jinja's `include` would parse the `{{` of JSDoc types."""
    directory = resources.files("pipeline.web") / "templates"
    return "\n".join((directory / name).read_text(encoding="utf-8") for name in names)
