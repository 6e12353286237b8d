"""The text of `[labelled]` marks, and the removal of actions that no mark covers."""

import logging
import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from detect.labels.coverage import ALL_CLASSES, clip_to_marks
from detect.labels.records import Annotations
from extract.common.console import format_count
from extract.features.training_videos import split_video_name

logger = logging.getLogger(__name__)

CLASS_SEPARATOR = re.compile(r"[,;]")
UNBOUNDED_END_SECONDS = 1e7  # the end of a mark that covers a whole video of unknown duration

_MARK = re.compile(r"\[\s*labell?ed\s*(?::\s*(?P<classes>[^\s,;].*?)\s*)?\]", re.IGNORECASE)
_KEYWORD = r"\blab+[el]{1,5}d\b"  # also matches common misspellings
_MARK_LIKE = re.compile(rf"\[\s*{_KEYWORD}|^[({{]\s*{_KEYWORD}|^{_KEYWORD}\s*[\]:]", re.IGNORECASE)


def is_mark(label: str) -> bool:
    """Whether `label` is intended as a mark. It may be malformed."""
    return _MARK_LIKE.search(label) is not None


def find_mark_rows(segments: pd.DataFrame) -> np.ndarray:
    """Return a boolean mask of the rows whose label is a mark."""
    mark_labels = list(filter(is_mark, segments["label"].unique()))
    return segments["label"].isin(mark_labels).to_numpy()


def parse_mark(label: str) -> str:
    """Return the text that lists the mark's classes, or `ALL_CLASSES`."""
    mark_match = _MARK.fullmatch(label)
    if mark_match is None:
        raise ValueError(
            f"{label!r} is not a valid mark: expected [labelled] or [labelled: class, class]"
        )
    return mark_match["classes"] or ALL_CLASSES


def format_mark(class_names: Iterable[str]) -> str:
    unique_names = dict.fromkeys(class_names)
    if not unique_names or ALL_CLASSES in unique_names:
        return "[labelled]"
    return f"[labelled: {', '.join(unique_names)}]"


def build_mark_segments(annotations: Annotations) -> pd.DataFrame:
    """Return the marks as segments that are labelled as in a label file."""
    marks = annotations.marks
    class_names = {*annotations.segments["label"].unique(), *marks["label"].unique()}
    if marks.empty or any(map(CLASS_SEPARATOR.search, class_names)):  # a list would be ambiguous
        return marks.assign(label=[format_mark([name]) for name in marks["label"]])
    keys = ["video", "start", "end"]
    labels = marks.groupby(keys, sort=False)["label"].agg(format_mark)
    return marks.drop_duplicates(keys).assign(label=labels.to_numpy())


def append_mark_segments(segments: pd.DataFrame, mark_segments: pd.DataFrame) -> pd.DataFrame:
    """A mark has no verb or noun, so those columns are -1."""
    if mark_segments.empty:
        return segments
    return pd.concat([segments, mark_segments.reindex(columns=segments.columns, fill_value=-1)])


def normalize_video_name(name: str) -> str:
    """Files may spell a video's name with different letter case or extension."""
    return "/".join(split_video_name(name))


def remove_unmarked_actions[Record: Annotations](annotations: Record) -> Record:
    """Remove, with a warning, the actions that lie wholly outside the marks for their class."""
    segments = annotations.segments
    marks = annotations.marks
    if marks.empty:
        return annotations
    normalized_names = {name: normalize_video_name(name) for name in annotations.subsets}
    normalized_segments = segments.assign(video=segments["video"].map(normalized_names))
    normalized_marks = marks.assign(video=marks["video"].map(normalized_names))
    parts = clip_to_marks(normalized_segments.reset_index(drop=True), normalized_marks)
    is_outside = segments["video"].isin(marks["video"]).to_numpy(copy=True)
    is_outside[parts.index] = False
    if not is_outside.any():
        return annotations
    first_action = segments[is_outside].iloc[0]
    logger.warning(
        "Skipping %s outside the [labelled] marks of the same video and class; the first is %r at "
        "%g s in %s (%s).",
        format_count(int(is_outside.sum()), "action"),
        first_action["label"],
        first_action["start"],
        first_action["video"],
        first_action.name,
    )
    return replace(annotations, segments=segments[~is_outside])
