"""Deciding which videos have fresh features and which must be decoded. Nothing here writes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from extract.common.console import create_progress_bar
from extract.common.errors import AbortedError, InputError
from extract.common.worker_pool import WorkerPool
from extract.features.cache import Cache
from extract.features.journal import Journal
from extract.jobs.cache_status import CacheLookup, look_up_video
from extract.jobs.legacy_files import LegacyFiles, check_legacy_files
from extract.jobs.probing import read_durations, read_fingerprints
from extract.settings import ExtractSettings
from extract.video.discovery import Video

_MAX_PLAN_ATTEMPTS = 20


class StalePlanError(AbortedError):
    """Another process changed the cache between planning and execution."""


@dataclass(frozen=True)
class ExtractionJob:
    """One decoding of a video, for the backbones whose caches need it."""

    video: Video
    fingerprint: str
    expected_seconds: float
    encoder_indices: tuple[int, ...]


@dataclass(frozen=True)
class CacheHit:
    """A video that is fresh in every cache."""

    video: Video
    fingerprint: str


@dataclass(frozen=True)
class InvalidFile:
    """Features of another version of the video, which must not outlive a failed extraction."""

    video: Video
    fingerprint: str
    cache: Cache


@dataclass(frozen=True)
class VideoFailure:
    video: Video
    fingerprint: str | None
    error: InputError


@dataclass(frozen=True)
class ExtractionPlan:
    settings: tuple[ExtractSettings, ...]  # one for each cache
    caches: tuple[Cache, ...]
    jobs: tuple[ExtractionJob, ...]
    cache_hits: tuple[CacheHit, ...]
    invalid_files: tuple[InvalidFile, ...]  # to delete
    legacy_files: LegacyFiles  # to complete with a content digest and gaps
    failures: tuple[VideoFailure, ...]
    journal: Journal  # its new entries are in memory until the plan is executed

    @property
    def cache_root(self) -> Path:
        return self.caches[0].folder.parent


def create_plan(
    videos: Sequence[Video],
    settings: Sequence[ExtractSettings],
    caches: Sequence[Cache],
    journal: Journal,
    decoders: WorkerPool,
    *,
    verify: bool = False,
) -> ExtractionPlan:
    """With `verify`, every feature file is read in full."""
    failures = []
    fingerprints = {}
    for video, fingerprint in zip(videos, read_fingerprints(videos, journal), strict=True):
        if isinstance(fingerprint, InputError):
            failures.append(VideoFailure(video, None, fingerprint))
        else:
            fingerprints[video] = fingerprint
    legacy_files = check_legacy_files(caches, fingerprints, journal, decoders)
    cache_misses = _find_cache_misses(fingerprints, settings, caches, journal, verify=verify)
    cache_hits = [
        CacheHit(video, fingerprint)
        for video, fingerprint in fingerprints.items()
        if video not in cache_misses
    ]
    durations_seconds = read_durations(list(cache_misses), journal, decoders)
    jobs = []
    invalid_files = []
    for (video, lookups), seconds in zip(cache_misses.items(), durations_seconds, strict=True):
        fingerprint = fingerprints[video]
        for index, lookup in lookups.items():
            if lookup.is_invalid:
                invalid_files.append(InvalidFile(video, fingerprint, caches[index]))
        try:
            if isinstance(seconds, InputError):
                raise seconds
            settings[0].check_row_limit(seconds)
        except InputError as error:
            failures.append(VideoFailure(video, fingerprint, error))
            continue
        for decoder in dict.fromkeys(settings[index].decoder for index in lookups):
            indices = tuple(index for index in lookups if settings[index].decoder == decoder)
            jobs.append(ExtractionJob(video, fingerprint, seconds, indices))
    return ExtractionPlan(
        settings=tuple(settings),
        caches=tuple(caches),
        jobs=tuple(jobs),
        cache_hits=tuple(cache_hits),
        invalid_files=tuple(invalid_files),
        legacy_files=legacy_files,
        failures=tuple(failures),
        journal=journal,
    )


def _find_cache_misses(
    fingerprints: dict[Video, str],
    settings: Sequence[ExtractSettings],
    caches: Sequence[Cache],
    journal: Journal,
    *,
    verify: bool,
) -> dict[Video, dict[int, CacheLookup]]:
    """Map each video that needs extraction to its unsuccessful lookups, by cache index."""
    cache_misses: dict[Video, dict[int, CacheLookup]] = {}
    with create_progress_bar("Checking", len(fingerprints), "videos") as progress_bar:
        for video, fingerprint in fingerprints.items():
            for index, cache in enumerate(caches):
                precision = settings[index].precision
                lookup = look_up_video(
                    cache, video, fingerprint, journal, precision=precision, verify=verify
                )
                if lookup.state != "done":
                    cache_misses.setdefault(video, {})[index] = lookup
            progress_bar.update()
    return cache_misses


def retry_stale_plans[Result](plan_and_execute: Callable[[], Result]) -> Result:
    for _ in range(_MAX_PLAN_ATTEMPTS - 1):
        try:
            return plan_and_execute()
        except StalePlanError:
            continue
    return plan_and_execute()
