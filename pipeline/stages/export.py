"""Exporting the confident detections as a table, as subtitles, or for a labelling tool."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from detect.formats import (
    RANKING_FILE_NAME,
    WRITERS,
    plain_csv,
    require_no_labels,
    require_no_ranking,
)
from detect.labels.name_matching import match_videos
from detect.labels.records import Annotations, Detections
from extract.common.console import format_name_list
from extract.common.errors import CommandError, InputError
from pipeline.options.arguments import AnnotationsArgument, DetectionsArgument, Paths, parse_path
from pipeline.stages import tool_exports
from pipeline.stages.label_inputs import load_annotations, load_detections
from pipeline.stages.result_files import make_shareable
from pipeline.stages.source_videos import find_detection_videos, read_run_video_paths

_FILE_SUFFIXES = {"csv": ".csv", "json": ".json", "summary": ".csv", "label-studio": ".json"}
_DIRECTORY_FORMATS = ("vtt", "elan")
_LABELLING_TOOLS = ("elan", "label-studio")


def export_detections(
    source: DetectionsArgument,
    output_path: Path,
    *,
    format_name: str,
    videos: Paths | None,
    threshold: float | None,
    annotations: AnnotationsArgument | None,
    source_fps: float | None,
) -> list[Path]:
    """Return the files that were written."""
    detections = load_detections(source)
    _check_output_path(source, output_path, format_name)
    if annotations is not None and format_name not in _LABELLING_TOOLS:
        raise CommandError(
            f"--annotations applies to {' and '.join(_LABELLING_TOOLS)}, not to {format_name}."
        )
    if threshold is not None:
        detections = _apply_threshold(detections, threshold)
    if format_name == "vtt":
        return tool_exports.write_subtitles(
            tool_exports.collect_predictions(detections, detections.human_labels), output_path
        )
    if format_name not in _LABELLING_TOOLS:
        _write_confident_detections(detections, format_name, output_path)
        return [output_path]
    labels = detections.human_labels
    if annotations is not None:
        labels = _load_matching_labels(annotations, detections, source)
    exports = tool_exports.collect_for_review(detections, labels)
    exported_detections = replace(detections, videos=tuple(exports))
    videos_by_id = find_detection_videos(exported_detections, videos, source, source_fps)
    if missing_ids := [video_id for video_id in exports if video_id not in videos_by_id]:
        raise CommandError(
            f"The {format_name} format links to the videos, and there is no file for "
            f"{format_name_list(missing_ids, 3)}. Give their location with --videos."
        )
    for video_id, video_export in exports.items():
        with suppress(InputError):
            fingerprint = videos_by_id[video_id].compute_fingerprint()
            exports[video_id] = video_export.update_marker(fingerprint=fingerprint)
    video_paths = {video_id: video.path for video_id, video in videos_by_id.items()}
    if format_name == "elan":
        return tool_exports.write_elan_files(exports, video_paths, output_path)
    require_no_ranking(output_path)
    class_names = set(detections.segments["label"].unique())
    return tool_exports.write_label_studio_tasks(exports, video_paths, class_names, output_path)


def _check_output_path(source: DetectionsArgument, output_path: Path, format_name: str) -> None:
    format_names = [*_FILE_SUFFIXES, *_DIRECTORY_FORMATS]
    if format_name not in format_names:
        raise CommandError(
            f"There is no format {format_name!r}. Choose from: {', '.join(format_names)}."
        )
    suffix = _FILE_SUFFIXES.get(format_name)
    if suffix and (output_path.suffix.lower() != suffix or output_path.is_dir()):
        raise CommandError(
            f"For {format_name}, --out must name a {suffix} file, which {output_path} is not."
        )
    if isinstance(source, Detections):
        return
    source_path = parse_path(source).resolve()
    ranking_paths = (source_path, source_path / RANKING_FILE_NAME, source_path.with_suffix(".json"))
    if output_path.resolve() in ranking_paths:
        raise CommandError(f"{output_path} holds the full ranking, which this would overwrite.")


def _apply_threshold(detections: Detections, threshold: float) -> Detections:
    if not 0 <= threshold <= 1:
        raise CommandError(f"--threshold takes a score from 0 to 1, not {threshold}.")
    if threshold < detections.threshold and not detections.is_full_ranking:
        raise CommandError(
            f"These detections lack those with scores below {detections.threshold:g}. For "
            f"--threshold {threshold:g}, export the run's detections.json."
        )
    return replace(detections, threshold=threshold)


def _load_matching_labels(
    annotations: AnnotationsArgument, detections: Detections, source: DetectionsArgument
) -> Annotations:
    video_paths = read_run_video_paths(detections, source)
    parsed_labels = load_annotations(annotations, ids=detections.videos, paths=video_paths)
    labels = match_videos(parsed_labels, detections.videos, video_paths)
    if labels.subsets.keys().isdisjoint(detections.videos):
        raise CommandError(
            f"--annotations labels none of these videos: {format_name_list(detections.videos, 3)}."
        )
    return labels


def _write_confident_detections(detections: Detections, format_name: str, path: Path) -> None:
    require_no_labels(path)
    confident_segments = detections.confident
    if len(confident_segments) < len(detections.segments):
        require_no_ranking(path)
        detections = replace(detections, segments=confident_segments, is_full_ranking=False)
    if format_name == "summary":
        plain_csv.write_summary(make_shareable(detections), path)
    else:
        WRITERS[_FILE_SUFFIXES[format_name]](make_shareable(detections), path)
