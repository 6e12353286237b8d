"""Matching a table's column names to canonical columns, by synonym and unit suffix."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from detect.formats.values import clean_text

type TimeUnit = Literal["seconds", "milliseconds", "minutes", "frames"]

# Groups in descending priority: a table may have both a "behavior" and its "category".
_SYNONYM_GROUPS = {
    "video": (
        "video_id video_name video_file video_path videoname file filename file_name file_path",
        "clip clip_id clip_name clip_file recording movie media media_file path",
    ),
    "start": (
        "start_time starttime start_timestamp t_start begin begin_time beginning onset",
        "from in",
    ),
    "end": (
        "end_time endtime end_timestamp t_end stop stop_time stop_timestamp finish",
        "offset to out until",
    ),
    "duration": ("length",),
    "time": ("timestamp event_time",),
    "label": (
        "action action_label action_name label_name behavior behaviour activity",
        "class class_name event annotation gesture",
        "category tag",
    ),
    "subset": ("split",),
    "score": ("confidence",),
    "media": ("media_file media_file_name media_file_path",),
    "status": ("behavior_type",),
}
_COLUMNS_WITH_UNITS = {"start", "end", "duration", "time"}
_UNIT_SUFFIX = re.compile(
    r"_(?:in_)?(s|secs?|seconds?|ms|msecs?|milliseconds?|mins?|minutes?|frames?|[hms_]*ss[_a-z]*)$"
)


class _MatchRank(NamedTuple):
    """Lower is better. Frame columns rank last, because they cannot be converted to seconds."""

    is_in_frames: bool
    group_index: int
    has_unit_suffix: bool


def normalize_column_name(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", clean_text(cell).casefold()).strip("_")


def find_column_indices(column: str, names: Sequence[str]) -> list[int]:
    """Return the indices of the normalized `names` that match `column` best; several on a tie."""
    groups = [[column], *map(str.split, _SYNONYM_GROUPS.get(column, ()))]
    ranks = {}
    for index, name in enumerate(names):
        base_name = _UNIT_SUFFIX.sub("", name) if column in _COLUMNS_WITH_UNITS else name
        for group_index, group in enumerate(groups):
            if base_name in group:
                is_in_frames = get_time_unit(name) == "frames"
                ranks[index] = _MatchRank(is_in_frames, group_index, name != base_name)
    best_rank = min(ranks.values(), default=None)
    return [index for index, rank in ranks.items() if rank == best_rank]


def get_time_unit(column_name: str) -> TimeUnit:
    suffix_match = _UNIT_SUFFIX.search(column_name)
    suffix = suffix_match[1] if suffix_match else ""
    if suffix in ("ms", "msec", "msecs", "millisecond", "milliseconds"):
        return "milliseconds"
    if suffix.startswith("min"):
        return "minutes"
    if suffix.startswith("frame"):
        return "frames"
    return "seconds"
