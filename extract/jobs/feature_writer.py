"""Writing extracted rows to one encoder's cache, and recording them in the journal."""

from extract.common.errors import InputError
from extract.encoder import Encoder
from extract.features.id_registry import get_source_paths
from extract.features.journal import read_file_signature
from extract.features.storage import READER_VERSION, FeatureFile, Provenance, write_features
from extract.jobs.cache_status import describe_change, record_file
from extract.jobs.chunks import DecodeAttempt
from extract.jobs.state import ExtractionState
from extract.runtime.devices import get_device_name
from extract.runtime.runner import Runner


class FeatureWriter:
    def __init__(
        self, encoder: Encoder, encoder_index: int, runner: Runner, state: ExtractionState
    ) -> None:
        self.device_description = f"{get_device_name(encoder.device)}, {runner.name}"
        self._encoder = encoder
        self._encoder_index = encoder_index
        self._runner = runner
        self._state = state
        self._cache = state.result.caches[encoder_index]

    def write_video(self, attempt: DecodeAttempt) -> None:
        """Write the feature file of an attempt that has all its rows, or record the failure."""
        try:
            self._write_file(attempt)
        except InputError as error:
            self._state.record_failure(attempt.job.video, attempt.job.fingerprint, error)

    def _write_file(self, attempt: DecodeAttempt) -> None:
        video = attempt.job.video
        journal = self._state.journal
        provenance = self._build_provenance(attempt)
        change = describe_change(vars(provenance), video, video.compute_fingerprint(), journal)
        if change:
            raise InputError(f"the file changed during decoding ({change})")
        duration_seconds = attempt.duration_seconds
        feature_file = FeatureFile(
            attempt.stack_rows(self._encoder_index),
            duration_seconds,
            self._encoder.settings.timeline,
            self._encoder.recipe,
            provenance,
            gaps=attempt.scan.gaps,
        )
        path = self._cache.path(video.id)
        write_features(path, feature_file)
        self._state.result.durations[video.id] = duration_seconds
        record_file(
            self._cache,
            video.id,
            feature_file,
            journal,
            signature=read_file_signature(path),
            start_time=attempt.start_time,
        )
        journal.flush_entries()

    def _build_provenance(self, attempt: DecodeAttempt) -> Provenance:
        job = attempt.job
        scan = attempt.scan
        source, relative_source = get_source_paths(job.video.path, self._cache.folder.parent)
        return Provenance(
            fingerprint=job.fingerprint,
            device=self.device_description,
            precision=self._runner.precision,
            batch_size=self._runner.batch_size,
            source=source,
            seen=self._encoder.backbone.is_finetuned_on(job.video.id, job.fingerprint),
            relative_source=relative_source,
            source_mtime_ns=scan.mtime_ns,
            content_digest=scan.content_digest,
            source_fps=scan.applied_fps or 0.0,
            reader_version=READER_VERSION,
        )
