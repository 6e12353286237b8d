"""Converting BORIS events from an observation's timeline to the timelines of its videos."""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from detect.formats.builder import AnnotationBuilder, get_media_name
from detect.formats.markers import Span
from detect.formats.values import require_ordered_times
from detect.labels.marks import format_mark, is_mark, parse_mark
from extract.common.console import format_count, format_name_list

logger = logging.getLogger(__name__)

TOOL = "BORIS"


@dataclass(frozen=True)
class PlaylistEntry:
    """A video of the first player, and its interval on the observation's timeline."""

    media_path: str
    start_seconds: float
    duration_seconds: float

    def has_overlap(self, start: float, end: float) -> bool:
        if start == end:
            return 0 <= start - self.start_seconds < self.duration_seconds
        return start < self.start_seconds + self.duration_seconds and end > self.start_seconds


def build_playlist(
    media_paths: Sequence[str], durations_seconds: Sequence[float], offset_seconds: float
) -> list[PlaylistEntry]:
    """Concatenate the videos. `durations_seconds` omits the last one, which is unbounded."""
    playlist = []
    start_seconds = offset_seconds
    for media_path, duration in zip(media_paths, [*durations_seconds, math.inf], strict=True):
        playlist.append(PlaylistEntry(media_path, start_seconds, duration))
        start_seconds += duration
    return playlist


def add_event(builder: AnnotationBuilder, playlist: Sequence[PlaylistEntry], event: Span) -> None:
    """Add one segment for each video of `playlist` that `event` overlaps."""
    start, end, behavior = event
    require_ordered_times(start, end)
    overlapping_entries = [entry for entry in playlist if entry.has_overlap(start, end)]
    if not overlapping_entries:
        builder.count_skipped("out-of-video event")
    for entry in overlapping_entries:
        local_start = max(start - entry.start_seconds, 0)
        local_end = min(end - entry.start_seconds, entry.duration_seconds)
        builder.add_segment(get_media_name(entry.media_path), local_start, local_end, behavior)


def build_label(behavior: str, modifiers: Sequence[str]) -> str:
    """Modifiers are ignored, except that those of a mark name its classes."""
    if not is_mark(behavior):
        return behavior
    values = map(str.strip, re.split("[|,]", "|".join(modifiers)))
    class_names = [value for value in values if value not in ("", "None", "NA")]
    return format_mark(filter(None, [parse_mark(behavior), *class_names]))


def reject_unpaired_mark(behavior: str) -> None:
    """Skipping a mark would make its video count as labelled throughout."""
    if is_mark(behavior):
        raise ValueError(f"the starts and stops of the mark {behavior!r} do not pair")


def log_unpaired_states(path: Path, state_descriptions: Sequence[str]) -> None:
    """One missing start or stop shifts all later pairs, so the whole state is skipped."""
    if state_descriptions:
        logger.warning(
            "In %s, skipping %s whose starts and stops do not pair: %s. Those intervals count as "
            "background until you pair them in BORIS.",
            path,
            format_count(len(state_descriptions), "state"),
            format_name_list(state_descriptions, 20),
        )
