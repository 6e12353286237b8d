"""Merging the labels of several files or sheets into one record."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from detect.formats import thumos
from detect.formats.letter_case import merge_case_variants
from detect.formats.mark_merging import merge_marks, separate_marks
from detect.formats.parsed_labels import ParsedLabels
from detect.formats.points import resolve_point_classes
from detect.labels.marks import remove_unmarked_actions
from detect.labels.records import Labels
from extract.common.console import format_count
from extract.common.errors import CommandError

logger = logging.getLogger(__name__)


def merge_parts(parts: Sequence[ParsedLabels], source_name: str) -> ParsedLabels:
    """`source_name` describes all of `parts` in error messages."""
    parts = _restore_export_pairs([separate_marks(part) for part in parts])
    nonempty_parts = [part for part in parts if part.subsets and not _has_only_marks(part)]
    pair_parts = [part for part in nonempty_parts if part.pair_labels]
    if 0 < len(pair_parts) < len(nonempty_parts):
        raise CommandError(
            f"Cannot mix files of verbs and nouns with files of single labels: {source_name}."
        )
    subsets = _merge_subsets(parts)
    is_typed = any(part.is_typed for part in nonempty_parts)
    is_benchmark = all(part.is_benchmark for part in parts)
    segments = _merge_segments(parts, source_name, is_typed=is_typed, is_benchmark=is_benchmark)
    video_metadata: dict[str, dict[str, str]] = {}
    label_ids: dict[str, int] = {}
    other_cells: dict[str, dict[str, str]] = {}
    model_labelled_videos: set[str] = set()
    corrected_videos: set[str] = set()
    for part in parts:
        for video, metadata in part.video_metadata.items():
            video_metadata.setdefault(video, {}).update(metadata)
        label_ids |= part.label_ids
        other_cells |= part.other_cells
        model_labelled_videos |= part.model_labelled
        corrected_videos |= part.corrected
    labels = ParsedLabels(
        segments=segments,
        subsets=subsets,
        pair_labels=nonempty_parts[0].pair_labels,
        video_metadata=video_metadata,
        label_ids=label_ids,
        is_typed=is_typed,
        model_labelled=frozenset(model_labelled_videos),
        corrected=frozenset(corrected_videos),
        marks=merge_marks(parts, set(segments["label"].unique())),
        is_benchmark=is_benchmark,
        other_cells=other_cells,
    )
    labels = remove_unmarked_actions(thumos.separate_ambiguous_segments(labels))
    if labels.segments.empty and len(labels.marks):
        raise CommandError(f"No action in {source_name} is inside the [labelled] marks.")
    return labels


def _has_only_marks(part: ParsedLabels) -> bool:
    return part.segments.empty and not part.marks.empty


def _restore_export_pairs(parts: Sequence[ParsedLabels]) -> Sequence[ParsedLabels]:
    """If any part has verbs and nouns, parse them from the "verb noun" labels of the exports."""
    pair_labels = next((part.pair_labels for part in parts if part.pair_labels), None)
    if pair_labels is None:
        return parts
    return [_add_pair_columns(part, pair_labels) if part.exports else part for part in parts]


def _add_pair_columns(part: ParsedLabels, pair_labels: Labels) -> ParsedLabels:
    verb_indices = {name: index for index, name in enumerate(pair_labels.spaces["verb"])}
    noun_indices = {name: index for index, name in enumerate(pair_labels.spaces["noun"])}
    verbs = []
    nouns = []
    for location, label in part.segments["label"].items():
        verb, _, noun = label.partition(" ")
        if verb not in verb_indices or noun not in noun_indices:
            raise CommandError(
                f"{location}: label {label!r} is not a verb and a noun from the other files."
            )
        verbs.append(verb_indices[verb])
        nouns.append(noun_indices[noun])
    segments = part.segments.assign(verb=np.array(verbs, int), noun=np.array(nouns, int))
    return replace(part, segments=segments, pair_labels=pair_labels)


def _merge_subsets(parts: Sequence[ParsedLabels]) -> dict[str, str]:
    subsets: dict[str, str] = {}
    for part in parts:
        for video, subset in part.subsets.items():
            subsets[video] = subsets.get(video) or subset
            if subset and subsets[video] != subset:
                raise CommandError(f"{video} is in two subsets: {subsets[video]!r} and {subset!r}.")
    return subsets


def _merge_segments(
    parts: Sequence[ParsedLabels], source_name: str, *, is_typed: bool, is_benchmark: bool
) -> pd.DataFrame:
    """A single benchmark file is not filtered, so that scores match the official evaluator's."""
    tables = [part.segments for part in parts if len(part.segments)]
    if not tables:
        raise CommandError(f"There are no labelled actions in {source_name}.")
    segments = merge_case_variants(pd.concat(tables), parts)
    if is_typed:
        _require_nonnegative_ends(segments)
    if not is_benchmark:
        model_labelled = {video for part in parts for video in part.model_labelled}
        segments = resolve_point_classes(segments, model_labelled)
    if is_typed or len(tables) > 1:
        segments = _remove_duplicates(segments)
    return segments


def _require_nonnegative_ends(segments: pd.DataFrame) -> None:
    invalid_ends = segments["end"][segments["end"] < 0]
    if len(invalid_ends):
        raise CommandError(
            f"{invalid_ends.index[0]}: end ({invalid_ends.iloc[0]:g} s) is before the video starts."
        )


def _remove_duplicates(segments: pd.DataFrame) -> pd.DataFrame:
    is_duplicate = segments.duplicated().to_numpy()
    locations = segments.index[is_duplicate]
    if len(locations):
        description = format_count(len(locations), "repeated action")
        logger.warning("Skipping %s; the first is at %s.", description, locations[0])
    return segments[~is_duplicate]
