"""The labelled videos of a fine-tuning run, probed and validated."""

import logging
import tempfile
from dataclasses import dataclass
from pathlib import Path

from detect.labels.splits import Split
from detect.labels.validation import check_times
from extract.common.errors import CommandError, InputError
from extract.features.journal import Journal
from extract.jobs.extractor import Extractor
from extract.jobs.probing import probe_videos
from extract.video.discovery import Video

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FinetuneDataset:
    """Every dictionary is keyed by video id. Only `failures` has the unreadable videos."""

    split: Split
    videos: dict[str, Video]
    fingerprints: dict[str, str]
    durations_seconds: dict[str, float]  # 0 if the container declares none
    failures: dict[str, str]

    @property
    def training_fingerprints(self) -> dict[str, str]:
        video_ids = sorted(self.split.training.subsets)
        return {video_id: self.fingerprints[video_id] for video_id in video_ids}


def load_dataset(videos: list[Video], split: Split, extractor: Extractor) -> FinetuneDataset:
    """Probe the labelled videos, and remove unreadable ones and duplicates from `split`."""
    labelled_ids = {*split.training.subsets, *split.held_out.subsets}
    labelled_videos = [video for video in videos if video.id in labelled_ids]
    # The journal stores absolute paths, so it must not be kept in --out, which users share.
    with tempfile.TemporaryDirectory() as journal_directory:
        journal = Journal(Path(journal_directory))
        probe_results = probe_videos(labelled_videos, journal, extractor.decoders)
    readable_videos = {}
    fingerprints = {}
    durations_seconds = {}
    failures = {}
    for video in labelled_videos:
        probe_result = probe_results[video.id]
        if isinstance(probe_result, InputError):
            failures[video.id] = str(probe_result)
            logger.error("Cannot use %s: %s.", video.path, probe_result)
        else:
            readable_videos[video.id] = video
            fingerprints[video.id] = probe_result.fingerprint
            durations_seconds[video.id] = probe_result.duration_seconds
    split = split.select_videos(readable_videos).remove_copies(fingerprints)
    _validate_split(split, durations_seconds)
    return FinetuneDataset(split, readable_videos, fingerprints, durations_seconds, failures)


def _validate_split(split: Split, durations_seconds: dict[str, float]) -> None:
    declared_durations = {
        video_id: seconds for video_id, seconds in durations_seconds.items() if seconds
    }
    check_times(split.training, declared_durations)
    check_times(split.held_out, declared_durations)
    if split.training.segments.empty:
        raise CommandError(
            "No readable training video has a labelled segment. Check --annotations and --subset."
        )
