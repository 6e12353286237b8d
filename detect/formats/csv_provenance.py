"""Detecting model output, and edits to it, in a table of segments."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import pandas as pd

from detect.formats import activitynet, score_digits
from detect.formats.markers import ExportState, Span, compute_digest, list_spans
from detect.formats.segments import DETECTION_COLUMNS
from detect.formats.table import Row, Table
from detect.formats.values import parse_number
from detect.labels.records import PAIR_SPACES, Detections
from extract.common.errors import CommandError
from extract.common.text import read_text

DIGEST_COLUMN = "model_digest"  # written by `export_labels` and `read_labels`

_DETECTION_SCHEMAS = (DETECTION_COLUMNS, (*DETECTION_COLUMNS, *PAIR_SPACES))


def find_exports(table: Table, segments: pd.DataFrame) -> dict[str, ExportState]:
    """Return the state of each video that originates from model output.

    `segments` has one row for each row of `table`.
    """
    rows = list(table.rows.values())
    if not rows or not {"score", DIGEST_COLUMN} & rows[0].keys():
        return {}
    row_spans = list_spans(segments)
    spans_by_video = {}
    for video, row_indices in segments.groupby("video").indices.items():
        spans_by_video[video] = [row_spans[index] for index in row_indices]
    if DIGEST_COLUMN in rows[0]:
        return _compare_row_digests(rows, row_spans, spans_by_video)

    scores_by_video: dict[str, list[float]] = {video: [] for video in spans_by_video}
    for row in rows:
        with suppress(ValueError):  # a manually added row has no score
            scores_by_video[row["video"]].append(parse_number(row["score"], decimal_comma=True))
    all_scores = list(chain.from_iterable(scores_by_video.values()))
    if score_digits.has_marker(all_scores):
        return {
            video: score_digits.compare_scores(scores_by_video[video], spans)
            for video, spans in spans_by_video.items()
        }
    column_names = tuple(name for name in rows[0] if name)
    if column_names in _DETECTION_SCHEMAS and _has_model_precision(all_scores):
        return _compare_unmarked_videos(table.path, scores_by_video, spans_by_video)
    return {}


def read_sibling_ranking(csv_path: Path) -> Detections | None:
    """Return the full ranking that `run` writes beside `csv_path`, if it exists and is valid."""
    ranking_path = csv_path.with_suffix(".json")
    if csv_path.suffix.lower() != ".csv" or not activitynet.is_actionspan_result(ranking_path):
        return None
    try:
        ranking = activitynet.read_detections(ranking_path, read_text(ranking_path))
    except CommandError:
        return None
    return ranking if ranking.is_full_ranking else None


def compute_video_digests(segments: pd.DataFrame) -> dict[str, str]:
    """Hash each video's segments at a CSV's precision. The keys are the video names in JSON."""
    rounded_segments = segments.round({"start": 3, "end": 3})
    return {
        activitynet.get_official_name(video): compute_digest(list_spans(video_segments))
        for video, video_segments in rounded_segments.groupby("video")
    }


def _compare_row_digests(
    rows: Sequence[Row], row_spans: Sequence[Span], spans_by_video: Mapping[str, list[Span]]
) -> dict[str, ExportState]:
    """Digests are per row, so that filtering model output does not count as a correction."""
    edited_videos = set()
    for row, span in zip(rows, row_spans, strict=True):
        if row[DIGEST_COLUMN] != compute_digest([span]):
            edited_videos.add(row["video"])
    exported_videos = dict.fromkeys(row["video"] for row in rows if row[DIGEST_COLUMN])
    states = {}
    for video in exported_videos:
        is_edited = video in edited_videos
        states[video] = ExportState.from_model_output(spans_by_video[video], is_edited=is_edited)
    return states


def _has_model_precision(scores: Sequence[float]) -> bool:
    """Whether most scores have more than the two decimals of a human rating or confidence."""
    precise_scores = [score for score in scores if 0 < score < 1 and round(score, 2) != score]
    return len(precise_scores) > len(scores) / 2


def _compare_unmarked_videos(
    path: Path,
    scores_by_video: Mapping[str, list[float]],
    spans_by_video: Mapping[str, list[Span]],
) -> dict[str, ExportState]:
    """Without check digits, only a missing score or the sibling ranking reveals an edit."""
    ranking = read_sibling_ranking(path)
    original_digests: dict[str, str] = {}
    original_scores: set[tuple[str, float]] = set()
    if ranking:
        confident = ranking.confident.round({"score": 4})
        original_digests = compute_video_digests(confident)
        original_scores = set(zip(confident["video"], confident["score"], strict=True))
    states = {}
    for video, spans in spans_by_video.items():
        name = activitynet.get_official_name(video)
        scores = scores_by_video[video]
        is_from_same_run = any((name, score) in original_scores for score in scores)
        differs_from_run = is_from_same_run and compute_digest(spans) != original_digests[name]
        has_added_row = len(scores) < len(spans)
        is_edited = differs_from_run or has_added_row
        states[video] = ExportState.from_model_output(spans, is_edited=is_edited)
    return states
