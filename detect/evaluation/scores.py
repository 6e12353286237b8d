"""The scores of one label space. All values are valid JSON, and None means undefined."""

from typing import NotRequired, TypedDict


class Counts(TypedDict):
    """Of the confident detections, matched at tIoU 0.5."""

    detected: int  # labelled actions with a match
    missed: int  # labelled actions without one
    false: int  # detections without one
    precision: float | None
    recall: float | None
    f1: float


class ClassScore(Counts):
    """Kappa and the seconds are None for point events."""

    kappa: float | None
    labelled_seconds: float | None
    detected_seconds: float | None


class Score(Counts):
    mAP: dict[str, float]  # by tIoU, as fractions
    average: float
    AP: NotRequired[dict[str, dict[str, float]]]  # by class, then tIoU
    threshold: float  # the minimum score of a confident detection
    kappa: float | None
    is_exclusive: bool  # whether kappa is over all classes and background, or the classes' mean
    intervals: dict[str, list[float]]  # 95% bounds of f1, kappa and average, if the videos are few
    classes: dict[str, ClassScore]
    notes: list[str]  # sentences that state how the scores were computed, and what was assumed
