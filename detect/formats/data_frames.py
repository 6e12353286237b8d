"""Lossless conversion between labels and a DataFrame."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from detect.formats import plain_csv
from detect.formats.csv_provenance import DIGEST_COLUMN
from detect.formats.letter_case import CASE_COLUMN, find_case_variants
from detect.formats.markers import MARKER_NAME, compute_digest, list_spans
from detect.formats.parsed_labels import ParsedLabels
from detect.formats.segments import SEGMENT_COLUMNS
from detect.formats.table import Table
from detect.formats.table_reader import find_table
from detect.labels.marks import append_mark_segments, build_mark_segments
from detect.labels.records import PAIR_SPACES, Annotations, Labels, has_pairs
from extract.common.errors import CommandError


def build_label_rows(labels: Annotations) -> pd.DataFrame:
    """Return the actions followed by the marks, indexed by their locations in the label files."""
    return append_mark_segments(labels.segments, build_mark_segments(labels))


def build_data_frame(labels: Annotations) -> pd.DataFrame:
    """The digest and case columns are added only if reading the labels back requires them."""
    frame = build_label_rows(labels).reset_index(drop=True)
    frame["subset"] = frame["video"].map(labels.subsets)
    if labels.model_labelled:
        frame[DIGEST_COLUMN] = [
            compute_digest([span]) if video in labels.model_labelled else ""
            for video, span in zip(frame["video"], list_spans(frame), strict=True)
        ]
    if find_case_variants(frame["label"].unique()):
        frame[CASE_COLUMN] = "yes"
    frame.attrs[MARKER_NAME] = _build_metadata(labels)
    return frame


def _build_metadata(labels: Annotations) -> dict[str, Any]:
    """Return the parts of `labels` that the rows cannot represent."""
    videos_with_rows = {*labels.segments["video"].unique(), *labels.marks["video"]}
    empty_videos = {
        video: subset for video, subset in labels.subsets.items() if video not in videos_with_rows
    }
    return {
        "is_typed": labels.is_typed,
        "is_benchmark": labels.is_benchmark,
        "empty_videos": empty_videos,
        "ambiguous": labels.ambiguous[list(SEGMENT_COLUMNS)].to_numpy().tolist(),
        "label_ids": labels.label_ids,
        "pair_spaces": labels.pair_labels.spaces if labels.pair_labels else None,
    }


def parse_data_frame(frame: pd.DataFrame) -> ParsedLabels:
    """Validate `frame` like a table in a file. Errors name a row by its `iloc` index."""
    table = _convert_to_table(frame)
    labels = plain_csv.read_annotations(table)
    metadata = frame.attrs.get(MARKER_NAME)
    if not metadata:
        return labels
    if metadata["pair_spaces"] and has_pairs(frame):
        labels = _restore_pairs(labels, table, Labels(spaces=metadata["pair_spaces"]))
    labels = _restore_empty_videos(labels, metadata["empty_videos"])
    labels = _restore_ambiguous_rows(labels, metadata["ambiguous"])
    return replace(
        labels,
        label_ids=metadata["label_ids"],
        is_typed=metadata["is_typed"],
        is_benchmark=metadata.get("is_benchmark", False),
    )


def _convert_to_table(frame: pd.DataFrame) -> Table:
    header = [str(name) for name in frame.columns]
    filled_frame = frame.astype(object).where(frame.notna(), "")
    rows = filled_frame.map(str).to_numpy().tolist()
    numbered_rows = enumerate([header, *rows], start=-1)
    table = find_table(
        Path("annotations"), "annotations, row", numbered_rows, plain_csv.LABEL_SCHEMAS
    )
    if table is None:
        raise CommandError(
            "A DataFrame passed as annotations needs the columns video, start, end and label; "
            f"it has {header}."
        )
    return table


def _restore_pairs(labels: ParsedLabels, table: Table, pair_labels: Labels) -> ParsedLabels:
    class_indices = table.parse_rows(lambda row: [int(row[space]) for space in PAIR_SPACES])
    pairs = pd.DataFrame(class_indices.values(), index=list(class_indices), columns=PAIR_SPACES)
    return replace(labels, segments=labels.segments.join(pairs), pair_labels=pair_labels)


def _restore_empty_videos(labels: ParsedLabels, empty_videos: dict[str, str]) -> ParsedLabels:
    """Omit the videos of a subset whose rows the caller has all removed."""
    remaining_subsets = set(labels.subsets.values())
    restored_videos = {
        video: subset for video, subset in empty_videos.items() if subset in remaining_subsets
    }
    return replace(labels, subsets=restored_videos | labels.subsets)


def _restore_ambiguous_rows(labels: ParsedLabels, rows: list[list[Any]]) -> ParsedLabels:
    restored_rows = [[video, *span] for video, *span in rows if video in labels.subsets]
    if not restored_rows:
        return labels
    ambiguous_segments = pd.DataFrame(restored_rows, columns=SEGMENT_COLUMNS)
    return replace(labels, segments=pd.concat([labels.segments, ambiguous_segments]))
