"""Dividing videos among workers so that all finish at about the same time."""

import heapq
import json
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from extract.common.console import format_count
from extract.common.errors import CommandError, InputError
from extract.common.files import write_if_absent
from extract.common.worker_pool import WorkerPool
from extract.features.journal import STATE_DIRECTORY_NAME, Journal
from extract.features.recipe import hash_json
from extract.jobs.planner import StalePlanError
from extract.jobs.probing import probe_videos
from extract.video.discovery import Video

logger = logging.getLogger(__name__)

_OVERHEAD_SECONDS = 1.0  # for each video, which also distributes those of unknown duration


class Shard(NamedTuple):
    shard_index: int
    shard_count: int


@dataclass(frozen=True)
class ShardPlan:
    shard: Shard
    path: Path  # of the file in which the first process records all the shards
    ids_by_shard: list[list[str]]

    def select_videos(self, videos: Sequence[Video]) -> list[Video]:
        video_ids = set(self.ids_by_shard[self.shard.shard_index])
        return [video for video in videos if video.id in video_ids]


def parse_shard(text: str) -> Shard:
    match = re.fullmatch(r"\s*(\d{1,5})\s*/\s*(\d{1,5})\s*", text)
    if not match or int(match[1]) >= int(match[2]):
        raise CommandError(f"--shard takes I/N, with I from 0 to N - 1, such as 0/8; not {text!r}.")
    return Shard(int(match[1]), int(match[2]))


def balance_shards(durations_seconds: Mapping[str, float], shard_count: int) -> list[list[str]]:
    """Assign the longest video first, each to the shard with the least load. Ids break ties."""
    shards: list[list[str]] = [[] for _ in range(shard_count)]
    loads = [(0.0, index) for index in range(shard_count)]
    for video_id in sorted(durations_seconds, key=lambda key: (-durations_seconds[key], key)):
        load_seconds, index = loads[0]
        shards[index].append(video_id)
        load_seconds = load_seconds + durations_seconds[video_id] + _OVERHEAD_SECONDS
        heapq.heapreplace(loads, (load_seconds, index))
    return shards


def plan_shards(
    videos: Sequence[Video], shard: Shard, cache_root: Path, journal: Journal, decoders: WorkerPool
) -> ShardPlan:
    """Use the recorded shards if there are any: a video that only one node cannot open would
    otherwise shift that node's other videos.
    """
    digest = hash_json([sorted(video.id for video in videos), shard.shard_count])
    path = cache_root / STATE_DIRECTORY_NAME / f"shards-{digest[:12]}.json"
    if path.exists():
        return ShardPlan(shard, path, json.loads(path.read_bytes()))
    durations_seconds = {
        video_id: 0.0 if isinstance(probe, InputError) else probe.duration_seconds
        for video_id, probe in probe_videos(videos, journal, decoders).items()
    }
    return ShardPlan(shard, path, balance_shards(durations_seconds, shard.shard_count))


def record_shards(plan: ShardPlan) -> None:
    recorded_text = write_if_absent(plan.path, json.dumps(plan.ids_by_shard))
    if json.loads(recorded_text) != plan.ids_by_shard:
        raise StalePlanError(f"Another process recorded different shards in {plan.path}")
    video_count = len(plan.ids_by_shard[plan.shard.shard_index])
    logger.info("Shard %s/%s has %s.", *plan.shard, format_count(video_count, "video"))
