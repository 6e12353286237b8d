"""Final video ids: a cached video keeps its id, and a different video never takes it."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from pathlib import Path

from extract.common.console import format_name_list
from extract.common.errors import InputError
from extract.common.files import require_writable
from extract.features.id_registry import (
    IdRegistry,
    Reservation,
    get_canonical_path,
    get_source_paths,
)
from extract.features.journal import Journal
from extract.jobs.planner import StalePlanError
from extract.jobs.probing import read_fingerprints
from extract.jobs.source_videos import (
    SourceRecord,
    locate_source,
    read_all_records,
)
from extract.video.discovery import Video

logger = logging.getLogger(__name__)

_MAX_ADDED_DIRECTORIES = 2  # more would put names from the user's home directory into ids


@dataclass(frozen=True)
class VideoIdPlan:
    cache_root: Path
    journal: Journal
    provisional_videos: tuple[Video, ...]
    videos: tuple[Video, ...]  # in the same order, with their final ids
    renamed_videos: tuple[Video, ...]  # new videos whose provisional id belongs to another
    registry: IdRegistry
    reservations: dict[str, Reservation]  # to add to the registry


def plan_video_ids(videos: Sequence[Video], cache_root: Path, journal: Journal) -> VideoIdPlan:
    """Determine the ids that `videos` have under `cache_root`, without writing there.

    A cached video with no `source_fps` also gets the one that it was extracted with.
    """
    inputs = describe_videos(videos, journal)
    registry = IdRegistry(cache_root)
    owners = read_owners(cache_root, journal, registry)
    resolved_videos = assign_ids(videos, inputs, owners)
    owned_ids = {owner.id for owner in owners}
    renamed_videos = [
        resolved_video
        for video, resolved_video in zip(videos, resolved_videos, strict=True)
        if resolved_video.id != video.id and resolved_video.id not in owned_ids
    ]
    return VideoIdPlan(
        cache_root=cache_root,
        journal=journal,
        provisional_videos=tuple(videos),
        videos=tuple(resolved_videos),
        renamed_videos=tuple(renamed_videos),
        registry=registry,
        reservations=_list_reservations(resolved_videos, inputs, owners, registry, cache_root),
    )


def reserve_video_ids(plan: VideoIdPlan) -> None:
    """Record the new ids, so that concurrent commands do not use them."""
    require_writable(plan.cache_root)
    current_plan = plan
    while current_plan.reservations:
        if current_plan.registry.try_update(current_plan.reservations):
            break
        current_plan = plan_video_ids(plan.provisional_videos, plan.cache_root, plan.journal)
        if current_plan.videos != plan.videos:
            raise StalePlanError(
                f"Other commands keep adding videos with the same names to {plan.cache_root}"
            )
    if plan.renamed_videos:
        descriptions = (f"{video.path} is {video.id}" for video in plan.renamed_videos)
        logger.info(
            "Other videos in the cache have the same names, so %s.", format_name_list(descriptions)
        )


def describe_videos(videos: Sequence[Video], journal: Journal) -> list[SourceRecord]:
    return [
        SourceRecord(
            video.id,
            "" if isinstance(fingerprint, InputError) else fingerprint,
            get_canonical_path(video.path),
        )
        for video, fingerprint in zip(videos, read_fingerprints(videos, journal), strict=True)
    ]


def read_owners(cache_root: Path, journal: Journal, registry: IdRegistry) -> list[SourceRecord]:
    """List the videos that have a feature file, or that have a reservation and still exist."""
    owners = list(read_all_records(cache_root, journal, registry))
    cached_versions = {(owner.id, owner.fingerprint) for owner in owners}
    resolved_root = cache_root.resolve()
    for video_id, reservation in registry.reservations.items():
        if (video_id, reservation.fingerprint) not in cached_versions:
            owner = locate_source(video_id, reservation, resolved_root)
            if os.path.lexists(owner.path):
                owners.append(owner)
    resolve_directory = cache(Path.resolve)  # older feature files hold unresolved paths
    return [
        replace(owner, path=resolve_directory(owner.path.parent) / owner.path.name)
        for owner in owners
    ]


def assign_ids(
    videos: Sequence[Video], inputs: Sequence[SourceRecord], owners: Sequence[SourceRecord]
) -> list[Video]:
    """`inputs` describes each of `videos`."""
    matches = _match_owners(inputs, owners)
    ids = {index: owner.id for index, owner in matches.items()}
    # Letter case does not distinguish file names on macOS or Windows.
    used_ids = {owner.id.casefold() for owner in owners}
    new_indices = [index for index in range(len(videos)) if index not in matches]
    # Videos whose provisional id is free go first, so that no alternative id displaces them.
    for index in sorted(new_indices, key=lambda index: videos[index].id.casefold() in used_ids):
        candidates = _iterate_candidate_ids(videos[index].id, inputs[index].path)
        ids[index] = next(name for name in candidates if name.casefold() not in used_ids)
        used_ids.add(ids[index].casefold())
    stored_rates = {
        index: owner.source_fps
        for index, owner in matches.items()
        if owner.fingerprint == inputs[index].fingerprint
    }
    return [
        Video(ids[index], video.path, video.source_fps or stored_rates.get(index))
        for index, video in enumerate(videos)
    ]


def _match_owners(
    inputs: Sequence[SourceRecord], owners: Sequence[SourceRecord]
) -> dict[int, SourceRecord]:
    """Map the index of each input that already has an id to that id's record."""
    matches: dict[int, SourceRecord] = {}

    def match_by_key(
        get_key: Callable[[SourceRecord], Hashable], candidate_owners: Sequence[SourceRecord]
    ) -> None:
        matched_ids = {owner.id for owner in matches.values()}
        owners_by_key = defaultdict(list)
        for owner in candidate_owners:
            owners_by_key[get_key(owner)].append(owner)
        for index, record in enumerate(inputs):
            key_owners = owners_by_key[get_key(record)]
            candidates = [owner for owner in key_owners if owner.id not in matched_ids]
            if candidates and index not in matches:
                same_id_owners = [owner for owner in candidates if owner.id == record.id]
                owner = (same_id_owners or candidates)[0]
                matches[index] = owner
                matched_ids.add(owner.id)

    match_by_key(lambda record: (record.path, record.fingerprint), owners)  # unchanged
    match_by_key(lambda record: (record.path.name, record.fingerprint), owners)  # moved or copied
    match_by_key(lambda record: record.path, owners)  # saved again
    match_by_key(lambda record: record.path, _relocate_moved_directories(inputs, owners, matches))
    return matches


def _relocate_moved_directories(
    inputs: Sequence[SourceRecord],
    owners: Sequence[SourceRecord],
    matches: Mapping[int, SourceRecord],
) -> list[SourceRecord]:
    """Relocate the records of each directory most of whose videos are now in another one."""
    video_counts = Counter(path.parent for path in {owner.path for owner in owners})
    move_counts = Counter(
        (owner.path.parent, inputs[index].path.parent) for index, owner in matches.items()
    )
    targets = {
        old_directory: new_directory
        for (old_directory, new_directory), move_count in move_counts.items()
        if move_count > video_counts[old_directory] / 2
    }
    return [
        replace(owner, path=targets[owner.path.parent] / owner.path.name)
        for owner in owners
        if owner.path.parent in targets
    ]


def _iterate_candidate_ids(video_id: str, path: Path) -> Iterator[str]:
    yield video_id
    parts = video_id.split("/")
    directories = path.parts[1 : -len(parts)]
    for length in range(1, min(len(directories), _MAX_ADDED_DIRECTORIES) + 1):
        yield "/".join([*directories[-length:], *parts])
    yield from (f"{video_id}-{index}" for index in count(2))


def _list_reservations(
    videos: Sequence[Video],
    inputs: Sequence[SourceRecord],
    owners: Sequence[SourceRecord],
    registry: IdRegistry,
    cache_root: Path,
) -> dict[str, Reservation]:
    """Reserve the ids of new and changed videos, and record moves. A copy is not a move."""
    paths = {(owner.id, owner.fingerprint): owner.path for owner in owners}
    reservations = {}
    for video, record in zip(videos, inputs, strict=True):
        path = paths.get((video.id, record.fingerprint))
        if path == record.path or (path and _has_fingerprint(path, record.fingerprint)):
            continue
        reservation = Reservation(*get_source_paths(video.path, cache_root), record.fingerprint)
        if registry.reservations.get(video.id) != reservation:
            reservations[video.id] = reservation
    return reservations


def _has_fingerprint(path: Path, fingerprint: str) -> bool:
    with suppress(InputError):
        return Video("", path).compute_fingerprint() == fingerprint
    return False
