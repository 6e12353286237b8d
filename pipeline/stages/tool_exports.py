"""Exports that a person may correct: files for ELAN and Label Studio, and subtitles."""

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath

import pandas as pd

from detect.formats import elan, label_studio, webvtt
from detect.formats.letter_case import find_case_variants
from detect.formats.markers import Marker, list_spans
from detect.formats.points import widen_points
from detect.formats.values import clean_text
from detect.labels.marks import append_mark_segments, build_mark_segments
from detect.labels.records import Annotations, Detections, find_point_classes
from extract.common.console import format_count, format_name_list
from extract.common.errors import CommandError
from extract.common.outputs import is_unchanged_output, write_output

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class VideoExport:
    segments: pd.DataFrame  # sorted by time
    marker: Marker

    def update_marker(self, **values: object) -> VideoExport:
        return VideoExport(self.segments, self.marker.model_copy(update=values))


def collect_predictions(
    detections: Detections, labels: Annotations | None
) -> dict[str, VideoExport]:
    point_classes = _collect_point_classes(detections.segments, labels.segments if labels else None)
    subsets = dict.fromkeys(detections.videos, "")
    return _split_by_video(detections.confident, subsets, "model", point_classes)


def _collect_point_classes(
    segments: pd.DataFrame, other_segments: pd.DataFrame | None
) -> frozenset[str]:
    """`other_segments` decides for the classes that `segments` lacks, which a person may add."""
    point_classes = find_point_classes(segments)
    if other_segments is None:
        return point_classes
    return point_classes | find_point_classes(other_segments).difference(segments["label"].unique())


def collect_for_review(
    detections: Detections, labels: Annotations | None
) -> dict[str, VideoExport]:
    """Return human labels for the videos that have them, and predictions for the rest."""
    exports = collect_predictions(detections, labels)
    human_exports = _collect_human_labels(labels, detections) if labels else {}
    exports |= human_exports
    if labels is None and not (detections.trained_on or detections.training_name_hashes):
        logger.warning(
            "Exporting predictions for every video. If you have labelled some, pass --annotations, "
            "or a correction will replace those labels."
        )
    training_ids = exports.keys() & set(detections.trained_on)
    unlabelled_ids = sorted(training_ids - human_exports.keys())
    if not unlabelled_ids:
        return exports
    if labels:
        logger.warning(
            "Exporting predictions for %s, which the model was trained on but the labels lack.",
            format_name_list(unlabelled_ids, 3),
        )
        return exports
    return _exclude_training_videos(exports, unlabelled_ids)


def _collect_human_labels(labels: Annotations, detections: Detections) -> dict[str, VideoExport]:
    """A partly labelled video is exported with its marks, and without any detections."""
    human_ids = (set(detections.videos) & labels.subsets.keys()) - labels.model_labelled
    if not human_ids:
        return {}
    marks = _clip_to_videos(build_mark_segments(labels), detections.durations)
    segments = append_mark_segments(labels.segments, marks)
    segments = segments.assign(start=segments["start"].clip(lower=0))
    point_classes = _collect_point_classes(labels.segments, detections.segments)
    subsets = {video_id: labels.subsets[video_id] for video_id in human_ids}
    exports = _split_by_video(
        segments.sort_values(["start", "end"]), subsets, "human", point_classes
    )
    for video_id in human_ids & labels.corrected:
        exports[video_id] = exports[video_id].update_marker(is_correction=True)
    logger.info("Exporting your labels for %s.", format_count(len(human_ids), "video"))
    return exports


def _clip_to_videos(marks: pd.DataFrame, durations: dict[str, float]) -> pd.DataFrame:
    """A mark may end long after its video, where a tool's timeline cannot display it."""
    ends = []
    for mark in marks.itertuples():
        duration_seconds = durations.get(mark.video, 0)
        ends.append(duration_seconds if mark.start < duration_seconds < mark.end else mark.end)
    return marks.assign(end=ends)


def _exclude_training_videos(
    exports: dict[str, VideoExport], training_ids: list[str]
) -> dict[str, VideoExport]:
    """A corrected prediction for one of `training_ids` would replace its human labels."""
    message = (
        f"The model was trained on {format_name_list(training_ids, 3)}, and the detections do not "
        "include the labels. To export those, pass --annotations."
    )
    remaining_ids = sorted(exports.keys() - set(training_ids))
    if not remaining_ids:
        raise CommandError(message)
    logger.warning("Skipping %s. %s", format_count(len(training_ids), "video"), message)
    return {video_id: exports[video_id] for video_id in remaining_ids}


def _split_by_video(
    segments: pd.DataFrame, subsets: dict[str, str], source: str, point_classes: frozenset[str]
) -> dict[str, VideoExport]:
    segments = widen_points(segments, point_classes)
    row_indices = segments.groupby("video").indices
    case_variants = sorted(find_case_variants(segments["label"].unique()))
    common_fields = {
        "source": source,
        "case_sensitive_labels": case_variants,
        "point_classes": sorted(map(clean_text, point_classes)),
    }
    exports = {}
    for video_id, subset in subsets.items():
        marker = Marker.model_validate({"video": video_id, "subset": subset, **common_fields})
        exports[video_id] = VideoExport(segments.iloc[row_indices.get(video_id, [])], marker)
    return exports


def write_subtitles(exports: dict[str, VideoExport], directory: Path) -> list[Path]:
    texts = {}
    for video_id, path in _build_paths(exports, directory, ".vtt").items():
        export = exports[video_id]
        texts[path] = webvtt.format_segments(list_spans(export.segments), export.marker)
    return _write_files(texts)


def write_elan_files(
    exports: dict[str, VideoExport], video_paths: dict[str, Path], directory: Path
) -> list[Path]:
    texts = {}
    for video_id, path in _build_paths(exports, directory, ".eaf").items():
        export = exports[video_id]
        spans = list_spans(export.segments)
        texts[path] = elan.format_segments(spans, export.marker, video_paths[video_id], path)
    return _write_files(texts)


def write_label_studio_tasks(
    exports: dict[str, VideoExport], video_paths: dict[str, Path], classes: set[str], path: Path
) -> list[Path]:
    """Write the tasks to `path`, and an .xml configuration with their labels and `classes`."""
    video_directories = [video_paths[video_id].parent for video_id in exports]
    document_root = Path(os.path.commonpath(video_directories)).parent
    tasks = []
    for video_id, export in exports.items():
        relative_path = video_paths[video_id].relative_to(document_root).as_posix()
        tasks.append(label_studio.build_task(export.segments, export.marker, relative_path))
    all_classes = classes.union(*(export.segments["label"] for export in exports.values()))
    texts = {
        path: label_studio.format_tasks(tasks),
        path.with_suffix(".xml"): label_studio.format_configuration(all_classes),
    }
    paths = _write_files(texts)
    logger.info("Label Studio finds the videos with LOCAL_FILES_DOCUMENT_ROOT=%s", document_root)
    return paths


def _build_paths(video_ids: Iterable[str], directory: Path, suffix: str) -> dict[str, Path]:
    """Ids are untrusted, so anchors and dot components are removed to stay in `directory`."""
    ids_by_path: dict[Path, str] = {}
    for video_id in video_ids:
        id_path = PurePath(video_id)
        parts = [part for part in id_path.parts if part.strip(".") and part != id_path.anchor]
        path = directory / ("/".join(parts) + suffix)
        if path in ids_by_path:
            raise CommandError(
                f"Videos {ids_by_path[path]!r} and {video_id!r} would both be written to {path}."
            )
        ids_by_path[path] = video_id
    return {video_id: path for path, video_id in ids_by_path.items()}


def _write_files(texts: dict[Path, str]) -> list[Path]:
    """Write nothing unless every path is replaceable."""
    contents = {path: text.encode(errors="backslashreplace") for path, text in texts.items()}
    edited_paths = [str(path) for path, data in contents.items() if not _is_replaceable(path, data)]
    if edited_paths:
        raise CommandError(
            f"{format_name_list(edited_paths, 3)} may contain corrections. Choose another --out."
        )
    for path, data in contents.items():
        write_output(path, data)
    return list(contents)


def _is_replaceable(path: Path, data: bytes) -> bool:
    if not path.exists() or is_unchanged_output(path):
        return True
    # An interrupted export may have written the file without recording its hash.
    return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data
