"""Summarizing labels, and validating them before extraction or training starts."""

import difflib
import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import pandas as pd

from detect.labels.coverage import EDGE_TOLERANCE_SECONDS
from detect.labels.intervals import compute_lengths, get_spans, merge_spans
from detect.labels.marks import UNBOUNDED_END_SECONDS
from detect.labels.records import Annotations
from extract.common.console import format_count, format_name_list
from extract.common.errors import CommandError
from extract.features.ids import remove_video_suffix

logger = logging.getLogger(__name__)

_MAX_FUZZY_MATCHED_NAMES = 200
_END_TOLERANCE_SECONDS = 1  # times are rounded, and tools disagree on a video's last frames
_MAX_FRAME_RATE = 130  # a larger ratio of end time to duration indicates milliseconds


def summarize_annotations(annotations: Annotations) -> str:
    segments = annotations.segments
    subsets = annotations.subsets
    point_classes = annotations.point_classes
    intervals = segments[~segments["label"].isin(point_classes)]
    class_counts = segments["label"].value_counts()
    class_descriptions = [f"{label} ({count})" for label, count in class_counts.items()]
    lines = [
        f"Read {format_count(len(segments), 'action')} in {format_count(len(subsets), 'video')}"
        f"{_describe_durations(intervals)}.",
        f"  Classes: {format_name_list(class_descriptions, 12)}",
    ]
    if point_classes:
        point_count = format_count(len(segments) - len(intervals), "point event")
        lines.append(f"  Including {point_count}: {format_name_list(sorted(point_classes), 12)}")
    if len(annotations.marks):
        lines.append(f"  {_describe_marks(annotations.marks)}")
    if any(subsets.values()):
        video_counts = sorted(Counter(subsets.values()).items())
        subset_descriptions = [f"{name or None} ({count})" for name, count in video_counts]
        lines.append(f"  Videos by subset: {format_name_list(subset_descriptions, 12)}")
    if background_ids := sorted(subsets.keys() - set(segments["video"].unique())):
        lines.append(f"  Labelled as having no action: {format_name_list(background_ids)}")
    return "\n".join(lines)


def _describe_durations(intervals: pd.DataFrame) -> str:
    if intervals.empty:
        return ""
    durations_seconds = intervals["end"] - intervals["start"]
    return (
        f", lasting {durations_seconds.min():.1f} to {durations_seconds.max():.1f} s "
        f"(median {durations_seconds.median():.1f})"
    )


def _describe_marks(marks: pd.DataFrame) -> str:
    bounded_marks = marks[marks["end"] < UNBOUNDED_END_SECONDS]
    marked_seconds = sum(
        compute_lengths(merge_spans(get_spans(video_marks))).sum()
        for _, video_marks in bounded_marks.groupby("video")
    )
    video_count = format_count(marks["video"].nunique(), "video")
    description = f"Marked as [labelled]: {marked_seconds:.1f} s in {video_count}"
    if class_names := sorted(filter(None, bounded_marks["label"].unique())):
        description += f", with marks that name {format_name_list(class_names, 12)}"
    return description


def remove_model_labels(annotations: Annotations, *, advice: str) -> Annotations:
    """Remove the model-labelled videos with a warning. Raise CommandError if no action remains."""
    video_ids = sorted(annotations.model_labelled)
    if not video_ids:
        return annotations
    message = (
        f"The labels of {format_name_list(video_ids, 3)} are a model's unchanged output. {advice}"
    )
    human_labels = annotations.exclude_videos(video_ids)
    if human_labels.segments.empty:
        raise CommandError(message)
    logger.warning("%s Treating %s as unlabelled.", message, format_count(len(video_ids), "video"))
    return human_labels


def check_names(annotations: Annotations, ids: Sequence[str], *, skip_missing: bool) -> None:
    """Raise CommandError for a video name that is not in `ids` and is probably a typo.

    In a manually entered table, that is any such name. A benchmark's or a tool's file often covers
    more videos than `ids`, so there the name must also resemble an unlabelled id.
    """
    available_ids = set(ids)
    unmatched_names = [name for name in annotations.subsets if name not in available_ids]
    has_match = len(unmatched_names) < len(annotations.subsets)
    if skip_missing and has_match:
        return
    is_strict = annotations.is_typed or not has_match
    unlabelled_ids = [video_id for video_id in ids if video_id not in annotations.subsets]
    for name in unmatched_names[:_MAX_FUZZY_MATCHED_NAMES]:
        candidate_ids = ids if is_strict else _filter_by_equal_integers(name, unlabelled_ids)
        similar_id = _find_similar_id(name, candidate_ids)
        if not (is_strict or similar_id):
            continue
        tables = (annotations.segments, annotations.marks)
        locations = [location for rows in tables for location in rows.index[rows["video"] == name]]
        sentences = [f"{_format_location(next(iter(locations), ''))}there is no video {name!r}."]
        if similar_id:
            sentences.append(f"Did you mean {similar_id!r}?")
        else:
            sentences.append(f"The videos are {format_name_list(ids, 3)}.")
        if other_count := len(unmatched_names) - 1:
            sentences.append(f"No video matches {format_count(other_count, 'other name')} either.")
        if has_match:
            sentences.append("To ignore the labels of missing videos, use --skip-missing.")
        else:
            sentences.append("None of the videos is labelled.")
        raise CommandError(" ".join(sentences))


def check_times(
    annotations: Annotations, durations: Mapping[str, float], *, warn: bool = True
) -> None:
    """Compare the actions with the `durations` of their videos, in seconds.

    A benchmark may have a few actions past the end of a video, so those only cause a warning.
    """
    segments = annotations.segments[annotations.segments["video"].isin(durations)]
    segments = segments.assign(video_duration=segments["video"].map(durations))
    overshoots_seconds = segments["end"] - segments["video_duration"]
    # A point event may be on the last frame, whose time is rounded.
    is_final_point = segments["label"].isin(annotations.point_classes)
    is_final_point &= overshoots_seconds <= EDGE_TOLERANCE_SECONDS
    starts_after_end = (segments["start"] >= segments["video_duration"]) & ~is_final_point
    late_segments = segments[starts_after_end]
    _check_time_unit(segments, late_segments)
    if annotations.is_typed:
        max_overshoots_seconds = 0.1 * segments["video_duration"] + 2 * _END_TOLERANCE_SECONDS
        typos = pd.concat([late_segments, segments[overshoots_seconds > max_overshoots_seconds]])
        if len(typos):
            raise CommandError(_describe_overshoot(typos.iloc[0]))
    overshooting = segments[(overshoots_seconds > _END_TOLERANCE_SECONDS) | starts_after_end]
    if warn and len(overshooting):
        logger.warning(
            "%s Actions past the end of their video: %s, in %s. Training clips them to the video, "
            "and scoring uses them unchanged.",
            _describe_overshoot(overshooting.iloc[0]),
            len(overshooting),
            format_name_list(overshooting["video"].unique()),
        )


def warn_of_labels_in_gaps(
    annotations: Annotations, gaps: Mapping[str, Sequence[tuple[float, float]]]
) -> None:
    video_ids = [video_id for video_id, video_gaps in gaps.items() if video_gaps]
    segments = annotations.segments[annotations.segments["video"].isin(video_ids)]
    descriptions = []
    for segment in segments.itertuples():
        centre_seconds = (segment.start + segment.end) / 2
        if any(start < centre_seconds < end for start, end in gaps[segment.video]):
            descriptions.append(f"{segment.video} at {segment.start:g} s")
    if descriptions:
        logger.warning(
            "These actions lie in a gap of the recording, so they cannot be detected: %s.",
            format_name_list(descriptions),
        )


def check_stated_durations(annotations: Annotations, durations: Mapping[str, float]) -> None:
    """Compare the `durations` of imported features with those in a benchmark's label file."""
    if annotations.is_typed:  # such a table's duration column holds the actions' durations
        return
    mismatches = []
    compared_count = 0
    for video_id, actual_seconds in durations.items():
        metadata = annotations.video_metadata.get(video_id, {})
        try:
            expected_seconds = float(metadata.get("duration", ""))
        except ValueError:
            continue
        compared_count += 1
        tolerance_seconds = 0.1 * expected_seconds + 3 * _END_TOLERANCE_SECONDS
        if abs(actual_seconds - expected_seconds) > tolerance_seconds:
            mismatches.append(f"{video_id} ({actual_seconds:.1f} s, not {expected_seconds:.1f} s)")
    message = (
        f"The features do not span the durations in the labels: {format_name_list(mismatches, 3)}."
    )
    if len(mismatches) > compared_count / 4:
        raise CommandError(
            f"{message} Import them with the right --stride and --fps, or with --rescaled and "
            "--video-info if they were rescaled to one length."
        )
    if mismatches:
        logger.warning("%s", message)


def _check_time_unit(segments: pd.DataFrame, late_segments: pd.DataFrame) -> None:
    """Raise CommandError if so many actions are out of range that the times are not in seconds."""
    distant_segments = segments[segments["end"] > 2 * segments["video_duration"] + 10]
    has_integer_times = (segments[["start", "end"]] % 1 == 0).all(axis=None)
    has_many_late = len(late_segments) > len(segments) / 2
    has_many_distant = len(distant_segments) > len(segments) / 10
    if has_many_late or (has_integer_times and has_many_distant):
        max_ratio = (segments["end"] / segments["video_duration"]).max()
        unit = "milliseconds" if max_ratio > _MAX_FRAME_RATE else "frames"
        example = pd.concat([distant_segments, late_segments]).iloc[0]
        raise CommandError(
            f"{_describe_overshoot(example)} The times look like {unit}; they must be seconds."
        )


def _describe_overshoot(segment: pd.Series) -> str:
    return (
        f"{_format_location(segment.name)}an action runs from {segment['start']:g} to "
        f"{segment['end']:g} s, and {segment['video']} lasts {segment['video_duration']:.1f} s."
    )


def _format_location(location: object) -> str:
    """Return the start of a sentence. `location` is an index value of `Annotations.segments`."""
    return f"{location}: " if isinstance(location, str) and location else "In the labels, "


def _filter_by_equal_integers(name: str, ids: Sequence[str]) -> list[str]:
    """video_12 and video_13 are different videos, however similar their names are."""
    integers = _parse_integers(name)
    return [video_id for video_id in ids if _parse_integers(video_id) == integers]


def _parse_integers(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d{1,18}", remove_video_suffix(name))]


def _find_similar_id(name: str, ids: Sequence[str]) -> str | None:
    stem = remove_video_suffix(re.split(r"[/\\]", name)[-1]).casefold()
    ids_by_stem = {video_id.rpartition("/")[2].casefold(): video_id for video_id in ids}
    similar_stems = difflib.get_close_matches(stem, ids_by_stem, n=1, cutoff=0.75)
    return ids_by_stem[similar_stems[0]] if similar_stems else None
