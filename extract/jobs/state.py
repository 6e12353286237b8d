"""Starting an extraction from its plan, and tracking which videos are done."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from extract.common.console import format_count
from extract.common.errors import InputError
from extract.common.files import remove_stale_temporary_files, require_writable
from extract.common.worker_pool import WorkerPool
from extract.features.id_registry import IdRegistry, get_canonical_path
from extract.features.journal import Journal
from extract.features.result import ExtractionResult
from extract.jobs.cache_status import look_up_file, look_up_video, warn_of_gaps
from extract.jobs.journal_tables import get_failures_table_name
from extract.jobs.legacy_files import scan_legacy_videos
from extract.jobs.planner import ExtractionJob, ExtractionPlan, InvalidFile, StalePlanError
from extract.jobs.source_videos import locate_source, read_records
from extract.settings import ExtractSettings
from extract.video.discovery import Video

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExtractionState:
    settings: Sequence[ExtractSettings]  # one for each cache
    journal: Journal
    result: ExtractionResult  # updated as videos finish or fail
    jobs: list[ExtractionJob] = field(default_factory=list)

    def reuse_if_done(self, job: ExtractionJob) -> bool:
        """If another process has finished `job`, add its video to the result and return True."""
        for index in job.encoder_indices:
            lookup = look_up_video(
                self.result.caches[index],
                job.video,
                job.fingerprint,
                self.journal,
                precision=self.settings[index].precision,
            )
            if lookup.state != "done" or not lookup.entry:
                return False
            duration_seconds = lookup.entry["duration"]
        self.result.durations[job.video.id] = duration_seconds
        return True

    def record_failure(self, video: Video, fingerprint: str | None, error: InputError) -> None:
        self.result.record_failure(video.id, video.path, error)
        for table_name in map(get_failures_table_name, self.result.caches):
            self.journal.put_entry(table_name, video.id, fingerprint=fingerprint, cause=str(error))
        self.journal.flush_entries()


def start_extraction(plan: ExtractionPlan, decoders: WorkerPool) -> ExtractionState:
    """Make every change of `plan` except its jobs. Other processes share the cache, so each
    cache hit and deletion is validated again.
    """
    require_writable(plan.cache_root)
    plan.journal.flush_entries()
    plan.journal.compact_files()
    scan_legacy_videos(plan.legacy_files, plan.journal, decoders)
    state = ExtractionState(plan.settings, plan.journal, ExtractionResult(plan.caches))
    _reuse_cache_hits(plan, state.result)
    _delete_invalid_files(plan, state)
    for failure in plan.failures:
        if failure.video.id not in state.result.failures:
            state.record_failure(failure.video, failure.fingerprint, failure.error)
    state.jobs.extend(job for job in plan.jobs if job.video.id not in state.result.failures)
    for cache in plan.caches:
        remove_stale_temporary_files(cache.folder)
    plan.journal.flush_entries()
    return state


def _reuse_cache_hits(plan: ExtractionPlan, result: ExtractionResult) -> None:
    for hit in plan.cache_hits:
        for cache in plan.caches:
            entry = look_up_file(cache, hit.video.id, plan.journal).entry
            if not entry or entry["fingerprint"] != hit.fingerprint:
                raise StalePlanError(f"Another process keeps changing {cache.path(hit.video.id)}")
            result.durations[hit.video.id] = entry["duration"]
            gaps = entry["gaps"]
        warn_of_gaps(hit.video, gaps)
    result.reused = len(plan.cache_hits)
    if result.reused:
        logger.info("Reusing the features of %s.", format_count(result.reused, "video"))


def _delete_invalid_files(plan: ExtractionPlan, state: ExtractionState) -> None:
    if not plan.invalid_files:
        return
    registry = IdRegistry(plan.cache_root)
    for file in plan.invalid_files:
        if file.video.id in state.result.failures:
            continue
        if not look_up_video(file.cache, file.video, file.fingerprint, plan.journal).is_invalid:
            continue
        try:
            _require_id_owner(file, plan.journal, registry)
        except InputError as error:
            state.record_failure(file.video, file.fingerprint, error)
        else:
            file.cache.path(file.video.id).unlink(missing_ok=True)


def _require_id_owner(file: InvalidFile, journal: Journal, registry: IdRegistry) -> None:
    """Raise unless the cached features are of this video, or of another version of it."""
    video_id = file.video.id
    path = get_canonical_path(file.video.path)
    for record in read_records(file.cache, [video_id], journal, registry):
        owners = [record]
        if reservation := registry.reservations.get(video_id):
            owners.append(locate_source(video_id, reservation, file.cache.folder.resolve().parent))
        is_owner = any(
            owner.fingerprint == file.fingerprint or get_canonical_path(owner.path) == path
            for owner in owners
        )
        if not is_owner:
            raise InputError(
                f"the cache holds another video with the id {video_id}, {record.path}. "
                f"Choose another --out, or delete {file.cache.path(video_id)}"
            )
