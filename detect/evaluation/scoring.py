"""The scores of each label space."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from detect.evaluation import thumos
from detect.evaluation.average_precision import (
    Matching,
    encode_groups,
    match_detections,
    rank_detections,
)
from detect.evaluation.comparison import SpaceScorer, build_comparison
from detect.evaluation.marks import clip_actions, clip_detections
from detect.evaluation.notes import list_notes
from detect.evaluation.scores import Score
from detect.evaluation.settings import COUNT_TIOU, EvaluationSettings
from detect.labels.records import PAIR_SPACES, Annotations, Detections, has_pairs
from detect.labels.unlabelled import confirm_marks, propose_marks
from extract.common.console import format_count, format_name_list
from extract.common.errors import CommandError

logger = logging.getLogger(__name__)


def score_detections(
    detections: Detections,
    truth: Annotations,
    settings: EvaluationSettings,
    *,
    per_class: bool = False,
) -> dict[str, Score]:
    """Score the detections in `truth`'s videos: actions, and for pairs verbs and nouns too."""
    scored, actions = select_scored_segments(detections.segments, truth, settings)
    ranked = rank_detections(scored)
    comparison = build_comparison(ranked, actions, detections, truth)
    notes = list_notes(detections, truth, settings, comparison.blocks)
    notes += _describe_missing_marks(detections, truth, settings)
    tious = list(dict.fromkeys([*settings.tious, COUNT_TIOU]))
    scores: dict[str, Score] = {}
    for task, class_columns in get_task_columns(truth).items():
        matching = build_matching(
            ranked, actions, class_columns, tious, settings.point_tolerance_seconds
        )
        # Matching is in rank order, so the detections below the threshold change none of these.
        confident_count = len(comparison.confident_spans)
        confident_matches = matching.matches[tious.index(COUNT_TIOU), :confident_count]
        matching = replace(matching, matches=matching.matches[: len(settings.tious)])
        table = _build_ap_table(scored, matching, class_columns, settings)
        class_names = _list_class_names(matching, class_columns, truth)
        scorer = SpaceScorer(comparison, matching, confident_matches, class_names)
        scores[task] = scorer.build_score(table.mean(), notes)
        if per_class:
            scores[task]["AP"] = table.sort_index().to_dict("index")
    return scores


def _describe_missing_marks(
    detections: Detections, truth: Annotations, settings: EvaluationSettings
) -> list[str]:
    """Say what marks would change. They are never applied, as they come from the detections."""
    marks = propose_marks(truth, detections.durations)
    if len(marks) and detections.threshold:
        marks = confirm_marks(marks, truth, detections.confident, detections.durations)
    if marks.empty or not detections.threshold:
        return []
    marked_truth = replace(truth.add_marks(marks), is_complete=True)
    score = score_detections(detections, marked_truth, settings)["action"]
    return [
        f"The labels of {format_name_list(marks['video'], 3)} may cover only one end. These scores "
        "are of the whole videos, so every detection in the rest counts as false. With [labelled] "
        f"marks around the labels, F1 would be {score['f1']:.2f} and mAP "
        f"{100 * score['average']:.1f}."
    ]


def compute_average_map(
    detections: pd.DataFrame, truth: Annotations, settings: EvaluationSettings
) -> float:
    """Return the `average` of the actions' `Score`, without the cost of the other values."""
    scored, actions = select_scored_segments(detections, truth, settings)
    class_columns = get_task_columns(truth)["action"]
    ranked = rank_detections(scored)
    matching = build_matching(
        ranked, actions, class_columns, settings.tious, settings.point_tolerance_seconds
    )
    return float(_build_ap_table(scored, matching, class_columns, settings).mean().mean())


def select_scored_segments(
    detections: pd.DataFrame, truth: Annotations, settings: EvaluationSettings
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the detections, with `is_optional`, and the actions, both clipped to the marks."""
    if settings.protocol == "thumos14" and has_pairs(truth.segments):
        raise CommandError("--protocol thumos14 needs single labels, not verbs and nouns.")
    actions = clip_actions(truth)
    if actions.empty:
        raise CommandError("No labelled action lies in the time that is marked [labelled].")
    detections = align_detections(detections, truth)
    detections = clip_detections(detections, truth, settings.point_tolerance_seconds)
    if settings.protocol == "thumos14":
        detections = thumos.ignore_ambiguous(detections, truth.ambiguous)
    return detections, actions


def build_matching(
    ranked: pd.DataFrame,
    actions: pd.DataFrame,
    class_columns: list[str],
    tious: Sequence[float],
    point_tolerance_seconds: float,
) -> Matching:
    matches = match_detections(
        ranked, actions, class_columns, tious, point_tolerance_seconds=point_tolerance_seconds
    )
    return Matching(ranked, actions, encode_groups(ranked, actions, class_columns), matches)


def _build_ap_table(
    scored: pd.DataFrame, matching: Matching, class_columns: list[str], settings: EvaluationSettings
) -> pd.DataFrame:
    """Return a row for each labelled class, and a column for each tIoU."""
    if settings.protocol == "thumos14":  # it ranks `scored` with another rule for ties
        table = thumos.compute_average_precisions(
            scored, matching.actions, settings.tious, settings.point_tolerance_seconds
        )
    else:
        class_keys = matching.actions[class_columns].drop_duplicates().to_numpy()
        class_names = [",".join(map(str, key)) for key in class_keys]
        table = pd.DataFrame(matching.compute_average_precisions(), index=class_names)
    table.columns = [f"{tiou:g}" for tiou in settings.tious]
    return table


def _list_class_names(
    matching: Matching, class_columns: list[str], truth: Annotations
) -> list[str]:
    """Return the name of each class id. Verbs and nouns are named if the labels name them."""
    class_ids = np.concatenate([matching.class_ids.truth, matching.class_ids.detections])
    row_indices = np.zeros(class_ids.max() + 1, int)
    row_indices[class_ids] = np.arange(len(class_ids))
    keys = pd.concat([matching.actions[class_columns], matching.ranked[class_columns]])
    spaces = truth.pair_labels.spaces if truth.pair_labels else {}
    names_by_column = []
    for column, values in keys.iloc[row_indices].items():
        names = dict(enumerate(spaces.get(column, ())))
        names_by_column.append([str(names.get(value, value)) for value in values])
    return [" ".join(names) for names in zip(*names_by_column, strict=True)]


def select_scorable_labels(held_out: Annotations, detections: Detections) -> Annotations:
    """Select the processed videos, except those that a backbone was fine-tuned on."""
    trained_ids = set(detections.trained_on)
    if leaked_ids := [video_id for video_id in held_out.subsets if video_id in trained_ids]:
        logger.warning(
            "Not scoring %s that the backbone was fine-tuned on: %s.",
            format_count(len(leaked_ids), "video"),
            format_name_list(leaked_ids, 3),
        )
    unprocessed_ids = held_out.subsets.keys() - set(detections.videos)
    return held_out.exclude_videos(unprocessed_ids | trained_ids)


def score_held_out(
    detections: Detections, held_out: Annotations, settings: EvaluationSettings
) -> dict[str, Score]:
    """Return no scores if `held_out` has no actions in labelled time."""
    if clip_actions(held_out).empty:
        return {}
    return score_detections(detections, held_out, settings)


def get_task_columns(truth: Annotations) -> dict[str, list[str]]:
    """Return, for each scored task, the columns that identify a class."""
    if not has_pairs(truth.segments):
        return {"action": ["label"]}
    return {space: [space] for space in PAIR_SPACES} | {"action": list(PAIR_SPACES)}


def align_detections(detections: pd.DataFrame, truth: Annotations) -> pd.DataFrame:
    """Select the detections in `truth`'s videos, with its class columns and letter case."""
    detections = detections[detections["video"].isin(truth.subsets)]
    if not has_pairs(truth.segments):
        labels = detections["label"]
        truth_labels = _match_letter_case(labels.unique(), truth.segments["label"].unique())
        return detections.assign(label=labels.map(truth_labels))
    if not (has_pairs(detections) or detections.empty):
        raise CommandError("The labels have verbs and nouns, and the detections do not.")
    return detections.reindex(columns=["video", "start", "end", "label", "score", *PAIR_SPACES])


def _match_letter_case(
    detected_labels: Collection[str], truth_labels: Collection[str]
) -> dict[str, str]:
    """Ignore letter case, except where either side has classes that differ only in case."""
    detected_counts = Counter(label.casefold() for label in detected_labels)
    truth_counts = Counter(label.casefold() for label in truth_labels)
    truth_labels_by_key = {}
    for label in truth_labels:
        key = label.casefold()
        if truth_counts[key] == detected_counts[key] == 1:
            truth_labels_by_key[key] = label
    return {label: truth_labels_by_key.get(label.casefold(), label) for label in detected_labels}
