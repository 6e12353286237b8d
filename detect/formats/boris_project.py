"""BORIS project files. The label is the behaviour's code."""

from collections import defaultdict
from itertools import batched
from pathlib import Path
from typing import Any

from detect.formats.boris_events import (
    TOOL,
    PlaylistEntry,
    add_event,
    build_label,
    build_playlist,
    log_unpaired_states,
    reject_unpaired_mark,
)
from detect.formats.builder import AnnotationBuilder
from detect.formats.markers import Span
from detect.labels.records import Annotations

type _EventKey = tuple[str, str, str]  # behaviour, subject, modifier


def is_project(document: Any) -> bool:
    return isinstance(document, dict) and {"observations", "behaviors_conf"} <= document.keys()


def read_project(path: Path, document: dict[str, Any]) -> Annotations:
    builder = AnnotationBuilder(path, TOOL)
    with builder.use_location():
        ethogram = document["behaviors_conf"].values()
        behavior_types = {behavior["code"]: behavior["type"] for behavior in ethogram}
        observations = document["observations"].items()
    unpaired_states = []
    for name, observation in observations:
        with builder.use_location(f"{path}, observation {name!r}"):
            if observation["type"] != "MEDIA":
                builder.count_skipped("live or image observation")
                continue
            events: list[Span] = []
            event_times = _group_event_times(observation["events"], behavior_types)
            for (behavior, _, modifier), times in event_times.items():
                label = build_label(behavior, [modifier])
                if "state" not in behavior_types[behavior].lower():
                    events += [(time, time, label) for time in times]
                    continue
                if len(times) % 2:
                    reject_unpaired_mark(behavior)
                    unpaired_states.append(f"{behavior!r} in observation {name!r}")
                    continue
                for start, end in batched(sorted(times), 2, strict=True):
                    events.append((start, end, label))
            playlist = _parse_playlist(observation) if events else []
            for event in sorted(events):
                add_event(builder, playlist, event)
    log_unpaired_states(path, unpaired_states)
    return builder.build_labels()


def _group_event_times(
    event_rows: list[list[Any]], behavior_types: dict[str, str]
) -> dict[_EventKey, list[float]]:
    """Return each behaviour's times. A project does not say which are starts and stops."""
    event_times = defaultdict(list)
    for time, subject, behavior, modifier, *_ in event_rows:
        if behavior not in behavior_types:
            raise ValueError(f"the behaviour {behavior!r} is not in the ethogram")
        event_times[behavior, subject, modifier.strip()].append(time)
    return event_times


def _parse_playlist(observation: dict[str, Any]) -> list[PlaylistEntry]:
    """Per-player offsets are ignored: they synchronize other cameras, and shift no event."""
    media_paths = observation["file"]["1"]
    media_info = observation.get("media_info", {})
    offset_seconds = observation.get("time offset", 0)
    if not observation.get("media_creation_date_as_offset"):
        durations_seconds = [media_info["length"][media_path] for media_path in media_paths[:-1]]
        return build_playlist(media_paths, durations_seconds, offset_seconds)
    playlist = []
    for media_path in media_paths:
        start_seconds = offset_seconds + media_info["media_creation_time"][media_path]
        playlist.append(PlaylistEntry(media_path, start_seconds, media_info["length"][media_path]))
    return playlist
