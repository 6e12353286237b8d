"""Selecting labelled videos by the name of their subset, such as train or validation."""

from collections import Counter
from collections.abc import Iterable, Set

from detect.labels.records import Annotations
from extract.common.console import format_count, format_name_list
from extract.common.errors import CommandError

ALL_SUBSETS = "all"

TRAINING_NAMES = frozenset({"train", "training"})
VALIDATION_NAMES = frozenset({"val", "valid", "validation"})
TEST_NAMES = frozenset({"test", "testing"})
STANDARD_NAMES = TRAINING_NAMES | VALIDATION_NAMES | TEST_NAMES


def select_subsets(annotations: Annotations, names: Iterable[str]) -> Annotations:
    """Select the videos in these subsets. "all" selects every video, unless it is a subset."""
    selected_names = {name.casefold() for name in names}
    available_names = set(annotations.subsets.values())
    if ALL_SUBSETS in selected_names - available_names:
        return annotations
    for synonyms in (TRAINING_NAMES, VALIDATION_NAMES, TEST_NAMES):
        available_synonyms = available_names & synonyms
        if (selected_names - available_names) & synonyms and len(available_synonyms) == 1:
            selected_names = (selected_names - synonyms) | available_synonyms
    if unknown_names := selected_names - available_names:
        raise CommandError(
            f"There is no subset {format_name_list(sorted(unknown_names))}. "
            f"{describe_subsets(annotations)}"
        )
    return annotations.select_videos(
        video_id for video_id, name in annotations.subsets.items() if name in selected_names
    )


def get_held_out_subsets(
    annotations: Annotations, *, training_names: Set[str] = TRAINING_NAMES
) -> set[str]:
    """Return the validation subset, or else the test subset if no other subset has actions."""
    names = {annotations.subsets[video_id] for video_id in annotations.segments["video"].unique()}
    names -= training_names
    if validation_names := names & VALIDATION_NAMES:
        return validation_names
    return names if names <= TEST_NAMES else set()


def describe_subsets(annotations: Annotations) -> str:
    descriptions = [
        f"{name or '(none)'} ({format_count(video_count, 'video')})"
        for name, video_count in sorted(Counter(annotations.subsets.values()).items())
    ]
    return f"The labels' subsets are: {format_name_list(descriptions, 20)}."
