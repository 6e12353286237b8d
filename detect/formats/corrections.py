"""Merging actionspan's exports with other labels.

A corrected export replaces its video's labels from other files. An unchanged export is used only
for a video that no other file labels.
"""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from detect.formats.export_videos import InputVideos, rename_exported_videos
from detect.formats.parsed_labels import ParsedLabels
from detect.formats.segments import remap_videos
from detect.labels.marks import append_mark_segments, find_mark_rows
from detect.labels.name_matching import match_names
from extract.common.console import format_count, format_name_list
from extract.common.errors import CommandError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _SelectedExport:
    """The part that provides an exported video's labels, and the video's merged name and subset."""

    part: ParsedLabels
    name: str
    subset: str


def apply_corrections(
    parts: Sequence[ParsedLabels], videos: InputVideos | None = None
) -> list[ParsedLabels]:
    """Return `parts` without superseded videos, and with `model_labelled` and `corrected` set."""
    if videos:
        parts = rename_exported_videos(parts, videos)
    candidates_by_video = defaultdict(list)
    source_subsets: dict[str, str] = {}  # a source is a file that is not an export
    for part in parts:
        for video, subset in part.subsets.items():
            if video in part.exports:
                candidates_by_video[video].append(part)
            else:
                source_subsets[video] = source_subsets.get(video) or subset
    if not candidates_by_video:
        return list(parts)

    source_names = _match_source_names(list(source_subsets), set(candidates_by_video), videos)
    training_subset = _find_training_subset(parts)
    selected_exports = {}
    replaced_names: set[str] = set()
    mark_names: dict[str, str] = {}  # the new names of replaced videos whose marks still apply
    for video, candidates in candidates_by_video.items():
        part = _select_part(video, candidates)
        status = part.exports[video].status
        if video not in source_names:
            subsets = [candidate.subsets[video] for candidate in [part, *candidates]]
            if status != "human":  # first labelled through this export, so it has no subset yet
                subsets.append(training_subset)
            selected_exports[video] = _SelectedExport(part, video, _get_first_subset(subsets))
        elif status == "corrected":
            names = source_names[video]
            subsets = [source_subsets[name] for name in names]
            selected_exports[video] = _SelectedExport(part, names[0], _get_first_subset(subsets))
            replaced_names.update(names)
            if _inherits_marks(part, video):
                mark_names |= dict.fromkeys(names, names[0])
    ignored_videos = [video for video in source_names if video not in selected_exports]
    _log_selection(sorted(replaced_names), ignored_videos)
    return [_filter_part(part, selected_exports, replaced_names, mark_names) for part in parts]


def _inherits_marks(part: ParsedLabels, video: str) -> bool:
    """Edited detections do not imply that the rest of a partly labelled video was reviewed."""
    if not part.exports[video].is_from_model:
        return False
    return not find_mark_rows(part.segments[part.segments["video"] == video]).any()


def _find_training_subset(parts: Sequence[ParsedLabels]) -> str:
    subsets: set[str] = set()
    for part in parts:
        subsets.update(part.subsets.values())
    return min(subsets & {"train", "training"}, default="")


def _get_first_subset(subsets: Sequence[str]) -> str:
    return next(filter(None, subsets), "")


def _select_part(video: str, parts: Sequence[ParsedLabels]) -> ParsedLabels:
    """Prefer a correction to unchanged human labels, and those to unchanged model output."""
    corrections = [part for part in parts if part.exports[video].status == "corrected"]
    if not corrections:
        human_parts = [part for part in parts if part.exports[video].status == "human"]
        return (human_parts or parts)[-1]
    # The `original_digest` of a second correction is the `digest` of the first.
    superseded_digests = {part.exports[video].original_digest for part in corrections}
    latest_parts = [
        part for part in corrections if part.exports[video].digest not in superseded_digests
    ]
    latest_digests = {part.exports[video].digest for part in latest_parts}
    if len(latest_digests) != 1:
        file_names = format_name_list(part.source_name for part in corrections)
        raise CommandError(
            f"{video} was corrected in different ways in {file_names}. Pass only one of them."
        )
    return latest_parts[0]


def _match_source_names(
    names: list[str], exported_videos: set[str], videos: InputVideos | None
) -> dict[str, list[str]]:
    """Map each exported video that other files label to the `names` that they use for it."""
    video_ids = exported_videos.union(videos.ids if videos else ())
    video_paths = videos.paths if videos else None
    names_by_video = defaultdict(list)
    for name, video in match_names(names, sorted(video_ids), video_paths).items():
        if video in exported_videos:
            names_by_video[video].append(name)
    for video, video_names in names_by_video.items():
        if len(video_names) > 1 and not _is_single_video(video_names):
            raise CommandError(
                f"The exported video {video!r} could be any of: {format_name_list(video_names)}."
            )
    return dict(names_by_video)


def _is_single_video(names: list[str]) -> bool:
    longest_name = max(names, key=len)
    matches = match_names(names, [longest_name])
    return set(matches.values()) == {longest_name}


def _log_selection(replaced_names: list[str], ignored_videos: list[str]) -> None:
    if replaced_names:
        logger.info(
            "Corrected exports replace the labels of %s: %s.",
            format_count(len(replaced_names), "video"),
            format_name_list(replaced_names),
        )
    if ignored_videos:
        logger.info(
            "Ignoring the unchanged exports of %s that other files label: %s.",
            format_count(len(ignored_videos), "video"),
            format_name_list(ignored_videos),
        )


def _filter_part(
    part: ParsedLabels,
    selected_exports: Mapping[str, _SelectedExport],
    replaced_names: set[str],
    mark_names: Mapping[str, str],
) -> ParsedLabels:
    new_names = {}
    subsets = {}
    videos_by_status = defaultdict(set)
    for video, subset in part.subsets.items():
        if video not in part.exports:
            if video not in replaced_names:
                new_names[video] = video
                subsets[video] = subset
            continue
        export = selected_exports.get(video)
        if export and export.part is part:
            new_names[video] = export.name
            subsets[export.name] = export.subset
            videos_by_status[part.exports[video].status].add(export.name)
    is_source_mark = find_mark_rows(part.segments) & ~part.segments["video"].isin(part.exports)
    inherited_marks = remap_videos(part.segments[is_source_mark], mark_names)
    return replace(
        part,
        segments=append_mark_segments(remap_videos(part.segments, new_names), inherited_marks),
        subsets=subsets,
        model_labelled=frozenset(videos_by_status["model"]),
        corrected=frozenset(videos_by_status["corrected"]),
    )
