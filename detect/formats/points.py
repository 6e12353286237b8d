"""Point events: their classes, and the spans that represent them in labelling tools."""

import logging
from collections.abc import Set

import pandas as pd

from extract.common.console import format_count

logger = logging.getLogger(__name__)

VISIBLE_POINT_SECONDS = 0.4  # long enough to read as a subtitle, and to drag in a timeline


def resolve_point_classes(segments: pd.DataFrame, model_labelled: Set[str]) -> pd.DataFrame:
    """Make each class all points or all intervals, by majority. A tie gives intervals.

    The videos in `model_labelled` count only for the classes that no person has labelled.
    """
    is_point = (segments["start"] == segments["end"]).to_numpy()
    is_human = ~segments["video"].isin(model_labelled)
    is_counted = is_human | ~segments["label"].isin(segments["label"][is_human].unique())
    votes = pd.Series(is_point, dtype=float).where(is_counted.to_numpy())
    point_fractions = votes.groupby(segments["label"].to_numpy()).transform("mean")
    has_point_class = point_fractions.to_numpy() > 0.5
    is_stray_interval = has_point_class & ~is_point
    is_stray_point = is_point & ~has_point_class
    if is_stray_interval.any():
        logger.warning(
            "Using only the start of %s, in classes that are mostly point events; the first is at "
            "%s.",
            format_count(int(is_stray_interval.sum()), "interval"),
            segments.index[is_stray_interval][0],
        )
    if is_stray_point.any():
        logger.warning(
            "In classes that are mostly intervals, skipping %s; the first is at %s.",
            format_count(int(is_stray_point.sum()), "point event"),
            segments.index[is_stray_point][0],
        )
    ends = segments["end"].mask(is_stray_interval, segments["start"].to_numpy())
    return segments.assign(end=ends)[~is_stray_point]


def widen_points(segments: pd.DataFrame, point_classes: frozenset[str]) -> pd.DataFrame:
    """Give each point a visible span that starts at its time."""
    is_point = segments["label"].isin(point_classes).to_numpy()
    visible_ends = segments["start"].to_numpy(float) + VISIBLE_POINT_SECONDS
    return segments.assign(end=segments["end"].mask(is_point, visible_ends))
