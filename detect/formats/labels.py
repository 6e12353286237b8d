"""Reading labels from files and directories. The format is detected from each file's content."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from detect.formats import (
    activitynet,
    boris_project,
    boris_tables,
    elan,
    epic,
    label_studio,
    plain_csv,
    thumos,
    via,
    webvtt,
)
from detect.formats.corrections import apply_corrections
from detect.formats.data_frames import parse_data_frame
from detect.formats.export_videos import InputVideos
from detect.formats.json_documents import is_json, parse_json
from detect.formats.label_directories import PER_VIDEO_SUFFIXES, find_label_files
from detect.formats.merging import merge_parts
from detect.formats.parsed_labels import ParsedLabels, convert_to_parsed_labels
from detect.formats.table import Schema, Table
from detect.formats.table_reader import read_table
from detect.labels.records import Annotations
from extract.common.errors import CommandError
from extract.common.text import read_text, require_max_size

MAX_LABEL_BYTES = 300_000_000

# In both registries, the first matching entry is used.
TABLE_FORMATS: dict[Schema, Callable[[Table], Annotations]] = {
    epic.COLUMNS: epic.read_annotations,
    boris_tables.AGGREGATED_COLUMNS: boris_tables.read_aggregated,
    boris_tables.TABULAR_COLUMNS: boris_tables.read_tabular,
    via.COLUMNS: via.read_table,
    **dict.fromkeys(plain_csv.LABEL_SCHEMAS, plain_csv.read_annotations),
}
JSON_FORMATS: dict[Callable[[Any], bool], Callable[[Path, Any], Annotations]] = {
    activitynet.is_ground_truth: activitynet.read_annotations,
    boris_project.is_project: boris_project.read_project,
    via.is_project: via.read_project,
    label_studio.is_export: label_studio.read_annotations,
}

_HEADER_BYTES = 2048
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_ZIP_SIGNATURE = b"PK\x03\x04"
_SUBSET_NAME = re.compile("train(ing)?|val(id|idation)?|test(ing)?")


def read_annotations(
    paths: Sequence[Path], tiers: Sequence[str] = (), *, videos: InputVideos | None = None
) -> ParsedLabels:
    """Read and merge `paths`. `tiers` selects ELAN tiers, and exports are matched to `videos`."""
    if not paths:
        raise CommandError("--annotations is empty: expected at least one file or directory.")
    parts = []
    for path in dict.fromkeys(paths):
        parts += _read_path(path, tiers, has_other_paths=len(paths) > 1)
    if tiers and not any(part.tool == elan.TOOL for part in parts):
        raise CommandError("--tiers applies to ELAN files, and --annotations includes none.")
    source_name = ", ".join(map(str, paths))
    return merge_parts(apply_corrections(parts, videos), source_name)


def read_data_frame(frame: pd.DataFrame) -> ParsedLabels:
    parts = apply_corrections([parse_data_frame(frame)])
    return merge_parts(parts, "the DataFrame")


def _read_path(path: Path, tiers: Sequence[str], *, has_other_paths: bool) -> list[ParsedLabels]:
    """Return one part per file, or per sheet of a workbook."""
    annotations = _read_directory(path, tiers) if path.is_dir() else _read_file(path, tiers)
    parts = [convert_to_parsed_labels(part) for part in annotations]
    is_named_after_video = path.suffix.lower() in PER_VIDEO_SUFFIXES
    may_be_subset = has_other_paths or parts[0].pair_labels is not None
    if may_be_subset and not is_named_after_video:
        return [_infer_subset(part, path.stem) for part in parts]
    return parts


def _read_directory(directory: Path, tiers: Sequence[str]) -> list[Annotations]:
    parts = []
    for path in find_label_files(directory):
        for part in _read_file(path, tiers):
            # Labelling tools name their files after videos or observations, not subsets.
            if part.is_typed or part.pair_labels:
                part = _infer_subset(part, path.stem)
            parts.append(part)
    return parts or [thumos.read_annotations(directory)]


def _read_file(path: Path, tiers: Sequence[str]) -> list[Annotations]:
    header = _read_header(path)
    if not header.strip():
        raise CommandError(f"{path} is empty.")
    if header.startswith(_OLE_SIGNATURE):
        raise CommandError(
            f"{path} is an .xls or password-protected workbook. Save it as .xlsx or CSV."
        )
    if header.startswith(_ZIP_SIGNATURE):
        return _read_workbook(path)
    if b"<ANNOTATION_DOCUMENT" in header or path.suffix.lower() == ".eaf":
        return [elan.read_annotations(path, tiers=tiers)]
    return [_read_text_file(path)]


def _read_header(path: Path) -> bytes:
    """Return the first bytes of `path`, after checking its file type and size."""
    if path.exists() and not path.is_file():
        raise CommandError(f"Cannot read labels from {path}: it is not a regular file.")
    try:
        require_max_size(path, path.stat().st_size, MAX_LABEL_BYTES)
        with path.open("rb") as file:
            return file.read(_HEADER_BYTES)
    except OSError as error:
        raise CommandError(f"Cannot read {path}: {error.strerror}.") from None


def _read_workbook(path: Path) -> list[Annotations]:
    from detect.formats.workbook import read_tables  # openpyxl is slow to import

    tables = read_tables(path, list(TABLE_FORMATS))
    parts = []
    for sheet_name, table in tables.items():
        part = TABLE_FORMATS[table.schema](table)
        parts.append(_infer_subset(part, sheet_name) if len(tables) > 1 else part)
    return parts


def _read_text_file(path: Path) -> Annotations:
    text = read_text(path)
    if text.lstrip().startswith("WEBVTT"):
        return webvtt.read_annotations(path, text)
    if thumos.has_detections(text) or re.match(plain_csv.SUMMARY_HEADER, text):
        raise _build_model_output_error(path)
    if is_json(text):
        return _read_json_document(path, parse_json(path, text))
    table = read_table(path, text, list(TABLE_FORMATS))
    return TABLE_FORMATS[table.schema](table)


def _read_json_document(path: Path, document: Any) -> Annotations:
    for is_format, read_document in JSON_FORMATS.items():
        if is_format(document):
            return read_document(path, document)
    if isinstance(document, dict) and "results" in document:
        raise _build_model_output_error(path)
    raise CommandError(
        f"{path} has an unsupported JSON format: it is not from BORIS, Label Studio or VIA 3, and "
        "has no `database` object as in ActivityNet's labels."
    )


def _build_model_output_error(path: Path) -> CommandError:
    return CommandError(
        f"{path} is a model's output, not labels. To correct detections and train on them, run "
        "`pipeline export` with --format elan, label-studio or csv."
    )


def _infer_subset[Part: Annotations](part: Part, source_name: str) -> Part:
    """If `part` has no subsets, assign the one that occurs in a file's or sheet's name."""
    words = re.split(r"[\W_]+", source_name.casefold())
    subset_names = [word for word in words if _SUBSET_NAME.fullmatch(word)]
    if len(subset_names) != 1 or any(part.subsets.values()):
        return part
    return replace(part, subsets=dict.fromkeys(part.subsets, subset_names[0]))
