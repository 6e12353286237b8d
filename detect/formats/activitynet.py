"""ActivityNet JSON: ground truth, and results with or without EPIC's verb and noun."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import Field

from detect.formats.columns import normalize_column_name
from detect.formats.errors import build_parse_error
from detect.formats.json_documents import parse_json
from detect.formats.mark_merging import separate_marks
from detect.formats.segments import DETECTION_COLUMNS, SEGMENT_COLUMNS, is_sorted_by_start
from detect.formats.values import clean_text, parse_number, parse_span
from detect.labels.marks import format_mark, is_mark
from detect.labels.records import Annotations, Detections, has_pairs
from extract.common.errors import CommandError
from extract.common.outputs import write_output
from extract.common.settings import Settings
from extract.features.training_videos import hash_video_name

# Patterns for the start of a file from `write_detections`.
RESULT_HEADER = (
    r'\{"version": "VERSION 1.3", "external_data": \{"used": true, "details": "A pretrained b'
)
FULL_RANKING_HEADER = RESULT_HEADER + r'.{,20}"is_full_ranking": true'

_HEADER_BYTES = 200
_PREFIXED_YOUTUBE_ID = re.compile(r"v_[\w-]{10}[AEIMQUYcgkosw048]", re.ASCII)

type JsonObject = dict[str, Any]


class _ResultMetadata(Settings):
    """The keys that actionspan adds to a result file. All are fields of `Detections`."""

    trained_on: tuple[str, ...] = ()
    threshold: float = 0.0
    durations: dict[str, float] = Field(default_factory=dict)
    failures: dict[str, str] = Field(default_factory=dict)
    training_name_hashes: tuple[str, ...] = ()
    is_full_ranking: bool = True
    scored_videos: tuple[str, ...] = ()
    path_suffixes: dict[str, str] = Field(default_factory=dict)


def is_ground_truth(document: Any) -> bool:
    return isinstance(document, dict) and "database" in document


def is_actionspan_result(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return re.match(RESULT_HEADER.encode(), file.read(_HEADER_BYTES)) is not None


def get_official_name(video: str) -> str:
    """ActivityNet's files are named "v_" plus a YouTube id, but its evaluator expects the id."""
    return video.removeprefix("v_") if _PREFIXED_YOUTUBE_ID.fullmatch(video) else video


def get_section(path: Path, document: Any, key: str) -> JsonObject:
    """Return the required top-level object `key`, which maps videos to their data."""
    if not isinstance(document, dict) or not isinstance(document.get(key), dict):
        raise CommandError(f"{path} is not in ActivityNet format: it has no `{key}` object.")
    return document[key]


def read_annotations(path: Path, document: Any) -> Annotations:
    entries_by_video = {}
    subsets = {}
    video_metadata = {}
    for video, record in get_section(path, document, "database").items():
        if not isinstance(record, dict):
            raise CommandError(f"{path}, video {video}: expected an object with `annotations`.")
        if record.get("annotations") is None:  # unlabelled; an empty list means no actions
            continue
        entries_by_video[video] = record["annotations"]
        subset = record.get("subset")
        subsets[video] = "" if subset is None else clean_text(str(subset)).casefold()
        video_metadata[video] = {
            normalize_column_name(key): str(value)
            for key, value in record.items()
            if isinstance(value, str | int | float)
        }
    if not entries_by_video:
        raise CommandError(f"No video in {path} has a list of `annotations`.")
    records = _parse_entries(path, entries_by_video, lambda entry: {"label": _parse_label(entry)})
    locations = [f"{path}, video {record['video']}" for record in records]
    segments = pd.DataFrame(records, index=locations, columns=SEGMENT_COLUMNS)
    label_ids = _collect_label_ids(entries_by_video)
    is_benchmark = bool(label_ids) or "version" in document or "taxonomy" in document
    return Annotations(
        segments,
        subsets,
        video_metadata=video_metadata,
        label_ids=label_ids,
        is_benchmark=is_benchmark,
    )


def _collect_label_ids(entries_by_video: Mapping[str, list[JsonObject]]) -> dict[str, int]:
    label_ids = {}
    for entries in entries_by_video.values():
        for entry in entries:
            if isinstance(entry.get("label_id"), int) and not is_mark(_parse_label(entry)):
                label_ids[_parse_label(entry)] = entry["label_id"]
    return label_ids


def read_video_info(path: Path, text: str) -> dict[str, dict[str, float]]:
    video_info = {}
    for video, record in get_section(path, parse_json(path, text), "database").items():
        if not isinstance(record, dict):
            continue
        keys = [key for key in ("duration", "fps") if record.get(key) is not None]
        try:
            video_info[video] = {key: parse_number(record[key]) for key in keys}
        except ValueError as error:
            raise build_parse_error(f"{path}, video {video}, duration or fps", error) from None
    return video_info


def read_detections(path: Path, text: str) -> Detections:
    document = parse_json(path, text)
    results = get_section(path, document, "results")
    records = _parse_entries(path, results, _parse_detection_fields)
    segments = pd.DataFrame(records, columns=None if records else DETECTION_COLUMNS)
    if segments.isna().any(axis=None):
        raise CommandError(f"Only some of the detections in {path} have a verb and a noun.")
    stored_values = {key: document[key] for key in _ResultMetadata.model_fields if key in document}
    metadata = _ResultMetadata.parse(stored_values, str(path))
    if "is_full_ranking" not in document and _is_thresholded(segments, metadata.threshold):
        metadata = metadata.apply_overrides(is_full_ranking=False)
    human_labels = _read_human_labels(path, document.get("human_labels"))
    return Detections(segments, tuple(results), human_labels=human_labels, **dict(metadata))


def _is_thresholded(segments: pd.DataFrame, threshold: float) -> bool:
    """Release 0.1.0's exports lack `is_full_ranking`, but are sorted by time and not by score."""
    if threshold <= 0 or (segments["score"] < threshold).any():
        return False
    return is_sorted_by_start(segments)


def _read_human_labels(path: Path, database: JsonObject | None) -> Annotations | None:
    if not database:
        return None
    annotations = separate_marks(read_annotations(path, {"database": database}))
    corrected_videos = [video for video, record in database.items() if record.get("corrected")]
    return replace(annotations, corrected=frozenset(corrected_videos))


def _parse_entries(
    path: Path, entries_by_video: JsonObject, parse_fields: Callable[[JsonObject], JsonObject]
) -> list[JsonObject]:
    """Return video, start and end for each entry, plus the columns from `parse_fields`."""
    records = []
    for video, entries in entries_by_video.items():
        if not isinstance(entries, list):
            raise CommandError(f"{path}, video {video}: expected a list of segments.")
        for entry_number, entry in enumerate(entries, start=1):
            try:
                if not isinstance(entry["segment"], list) or len(entry["segment"]) != 2:
                    raise ValueError("`segment` must be [start, end]")
                start, end = parse_span(*entry["segment"])
                records.append({"video": video, "start": start, "end": end, **parse_fields(entry)})
            except (KeyError, OverflowError, TypeError, ValueError) as error:
                location = f"{path}, video {video}, segment {entry_number}"
                raise build_parse_error(location, error) from None
    return records


def _parse_label(entry: JsonObject) -> str:
    label = "" if entry["label"] is None else clean_text(str(entry["label"]))
    if not label:
        raise ValueError("`label` is empty")
    return label


def _parse_detection_fields(entry: JsonObject) -> JsonObject:
    score = parse_number(entry["score"])
    if "verb" not in entry:
        return {"label": _parse_label(entry), "score": score}
    verb = int(entry["verb"])
    noun = int(entry["noun"])
    if verb != float(entry["verb"]) or noun != float(entry["noun"]):
        raise ValueError(
            f"`verb` and `noun` must be integers, not {entry['verb']} and {entry['noun']}"
        )
    action = f"{verb},{noun}"
    if str(entry.get("action", action)).replace(" ", "") != action:
        raise ValueError(f"`action` is {entry['action']!r}, but `verb` and `noun` are {action!r}")
    return {"label": str(entry.get("label", action)), "score": score, "verb": verb, "noun": noun}


def write_detections(detections: Detections, path: Path) -> None:
    """Write all segments. Scores are not rounded, because ties would change the mAP."""
    results = _build_results(detections)
    # Training videos that are not in `results` are only hashed: their names may identify people.
    public_videos = [
        video for video in detections.trained_on if get_official_name(video) in results
    ]
    private_videos = set(detections.trained_on).difference(public_videos)
    name_hashes = {*detections.training_name_hashes, *map(hash_video_name, private_videos)}
    document = {
        "version": "VERSION 1.3",
        "external_data": {"used": True, "details": "A pretrained backbone"},
        "is_full_ranking": detections.is_full_ranking,
        "trained_on": list(map(get_official_name, public_videos)),
        "training_name_hashes": sorted(name_hashes),
        "threshold": detections.threshold,
        "durations": _key_by_official_name(detections.durations),
        "failures": _key_by_official_name(detections.failures),
        "path_suffixes": _key_by_official_name(detections.path_suffixes),
        "results": results,
    }
    if detections.human_labels:
        document["human_labels"] = _build_database(detections.human_labels, detections.videos)
        document["scored_videos"] = list(map(get_official_name, detections.scored_videos))
    write_output(path, json.dumps(document, ensure_ascii=False, allow_nan=False))


def _build_results(detections: Detections) -> dict[str, list[JsonObject]]:
    results: dict[str, list[JsonObject]] = {
        get_official_name(video): [] for video in detections.videos
    }
    has_verb_and_noun = has_pairs(detections.segments)
    for row in detections.segments.itertuples():
        entry = {"label": row.label, "score": row.score, "segment": [row.start, row.end]}
        if has_verb_and_noun:
            entry |= {"verb": row.verb, "noun": row.noun, "action": f"{row.verb},{row.noun}"}
        results[get_official_name(row.video)].append(entry)
    return results


def _build_database(annotations: Annotations, videos: tuple[str, ...]) -> JsonObject:
    """Return the human labels of `videos` in the ground-truth format."""
    human_labelled_videos = set(videos) - annotations.model_labelled
    database: JsonObject = {}
    for video, subset in annotations.subsets.items():
        if video in human_labelled_videos:
            is_corrected = video in annotations.corrected
            database[video] = {"subset": subset, "corrected": is_corrected, "annotations": []}
    selected_labels = annotations.select_videos(database)
    # Each entry names at most one class, so it is read back without resolving a list of names.
    mark_labels = [format_mark([name]) for name in selected_labels.marks["label"]]
    for segments in (selected_labels.segments, selected_labels.marks.assign(label=mark_labels)):
        for row in segments.itertuples():
            entry = {"label": row.label, "segment": [row.start, row.end]}
            database[row.video]["annotations"].append(entry)
    return _key_by_official_name(database)


def _key_by_official_name[Value](values: Mapping[str, Value]) -> dict[str, Value]:
    return {get_official_name(video): value for video, value in values.items()}
