"""Grouped cross-validation: all videos of a group are held out in the same fold."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from detect.formats.columns import normalize_column_name
from detect.labels.records import Annotations
from detect.labels.splits import Split, sort_by_hash
from extract.common.console import format_name_list
from extract.common.errors import CommandError

DEFAULT_FOLD_COUNT = 5


class _FoldRequest(NamedTuple):
    column_name: str
    fold_count: int | None


def make_folds(annotations: Annotations, request: str) -> dict[str, Split]:
    """`request` is "video" or a column such as "person", with an optional ":count"; or a count.

    Each fold is keyed by the names of the groups that it holds out.
    """
    column_name, fold_count = _parse_request(request)
    human_labels = annotations.exclude_videos(annotations.model_labelled)
    videos_by_group = _group_videos(human_labels, column_name)
    video_action_counts = Counter(annotations.segments["video"])
    group_action_counts = {
        group: sum(video_action_counts[video_id] for video_id in video_ids)
        for group, video_ids in videos_by_group.items()
    }
    max_fold_count = len([count for count in group_action_counts.values() if count])
    if fold_count is None:
        fold_count = min(DEFAULT_FOLD_COUNT, max_fold_count)
    if not 2 <= fold_count <= max_fold_count:
        raise CommandError(
            f"--cross-validate {request} gives a fold count of {fold_count}. It must be at least "
            f"2, and at most the number of {column_name!r} values with actions: {max_fold_count}."
        )
    folds = {}
    for groups in _partition_groups(group_action_counts, fold_count):
        held_out_ids = {video_id for group in groups for video_id in videos_by_group[group]}
        training_ids = annotations.subsets.keys() - held_out_ids
        folds[format_name_list(groups, 3)] = Split(
            training=annotations.select_videos(sorted(training_ids)),
            held_out=annotations.select_videos(sorted(held_out_ids)),
        )
    return folds


def _parse_request(request: str) -> _FoldRequest:
    column_text = request
    fold_count = None
    if match := re.search(r"(?:^|:)\s*(\d+)\s*$", request):
        column_text = request[: match.start()]
        fold_count = int(match[1])
    return _FoldRequest(normalize_column_name(column_text) or "video", fold_count)


def _group_videos(annotations: Annotations, column_name: str) -> dict[str, list[str]]:
    videos_by_group = defaultdict(list)
    column_name_sets = []
    for video_id, subset in annotations.subsets.items():
        row = annotations.video_metadata.get(video_id, {}) | {"video": video_id, "subset": subset}
        videos_by_group[row.get(column_name) or ""].append(video_id)
        column_name_sets.append({name for name, value in row.items() if value})
    if ungrouped_ids := videos_by_group.get(""):
        complete_column_names = sorted(set.intersection(*column_name_sets))
        raise CommandError(
            f"The labels have no single {column_name!r} value for "
            f"{format_name_list(ungrouped_ids, 3)}. Set --cross-validate to one of: "
            f"{format_name_list(complete_column_names, 12)}."
        )
    return videos_by_group


def _partition_groups(action_counts: dict[str, int], fold_count: int) -> list[list[str]]:
    """Add the groups, largest first, to the fold with the fewest actions."""
    fold_groups: list[list[str]] = [[] for _ in range(fold_count)]
    fold_action_counts = [0] * fold_count
    for group in sorted(sort_by_hash(action_counts), key=lambda group: -action_counts[group]):
        fold_index = fold_action_counts.index(min(fold_action_counts))
        fold_groups[fold_index].append(group)
        fold_action_counts[fold_index] += action_counts[group]
    return sorted(sorted(groups) for groups in fold_groups)
