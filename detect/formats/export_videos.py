"""Matching exported videos to the input videos of a command.

An export names a video by its id in one cache. In another cache, that id may belong to a different
video with the same file name.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from detect.formats.markers import ExportState
from detect.formats.parsed_labels import ParsedLabels
from detect.formats.segments import remap_videos
from detect.labels.name_matching import VideoPaths, match_names
from extract.common.errors import CommandError
from extract.features.training_videos import split_video_name

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class InputVideos:
    """The input videos of a command."""

    ids: Collection[str]
    paths: VideoPaths
    read_fingerprint: Callable[[str], str]  # takes an id; returns "" if the file is unavailable


def rename_exported_videos(
    parts: Sequence[ParsedLabels], videos: InputVideos
) -> list[ParsedLabels]:
    """Rename exported videos to their ids in `videos`. Drop those that match only by file name."""
    ids_by_stem = defaultdict(list)
    for video_id in videos.ids:
        ids_by_stem[_get_stem(video_id)].append(video_id)
    return [_rename_part(part, ids_by_stem, videos) for part in parts]


def _get_stem(video: str) -> str:
    return split_video_name(video)[-1]


def _rename_part(
    part: ParsedLabels, ids_by_stem: Mapping[str, list[str]], videos: InputVideos
) -> ParsedLabels:
    if not part.exports:
        return part
    new_names = {name: name for name in part.subsets}
    for name, state in part.exports.items():
        candidate_ids = ids_by_stem.get(_get_stem(name))
        if not candidate_ids:
            continue
        if video_id := _select_id(name, state, candidate_ids, videos):
            new_names[name] = video_id
            continue
        del new_names[name]
        if state.status != "model":
            message = "Not using %s for %s: it was exported from another video with the same name."
            logger.warning(message, part.source_name, candidate_ids[0])
    exports = {new_names[name]: state for name, state in part.exports.items() if name in new_names}
    return replace(
        part,
        segments=remap_videos(part.segments, new_names),
        subsets={new_name: part.subsets[name] for name, new_name in new_names.items()},
        exports=exports,
    )


def _select_id(
    name: str, state: ExportState, candidate_ids: list[str], videos: InputVideos
) -> str | None:
    """Match by fingerprint if both are available, and otherwise by `name`."""
    fingerprints = {}
    if state.fingerprint:
        fingerprints = {video_id: videos.read_fingerprint(video_id) for video_id in candidate_ids}
    identical_ids = [
        video_id
        for video_id, fingerprint in fingerprints.items()
        if fingerprint == state.fingerprint
    ]
    if identical_ids:
        return name if name in identical_ids else identical_ids[0]
    video_id = match_names([name], candidate_ids, videos.paths)[name]
    # An id with more directories means that the cache assigned the shorter id to another video.
    has_more_directories = len(split_video_name(video_id)) > len(split_video_name(name))
    if video_id not in candidate_ids or has_more_directories:
        return None
    if not fingerprints.get(video_id):
        return video_id
    if state.status == "corrected":
        raise CommandError(
            f"The corrections of {name} were made on another file than {videos.paths[video_id]}: "
            "the fingerprints differ. If it is the same recording, convert the corrections with "
            "`pipeline export-labels` without --videos, and use that table."
        )
    return None
