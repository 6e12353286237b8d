"""Scores as text, which the report and the command line have in common."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from extract.common.console import format_count

if TYPE_CHECKING:
    from detect.evaluation.scores import ClassScore, Score


class Figure(NamedTuple):
    name: str
    value: str
    interval: str  # empty if there is none
    description: str


def format_fraction(value: float | None) -> str:
    return "-" if value is None else f"{value:z.2f}"


def format_percentage(value: float) -> str:
    return f"{100 * value:.1f}"


def format_seconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds:,.1f}"


def describe_counts(score: Score) -> str:
    action_count = format_count(score["detected"] + score["missed"], "action")
    false_count = format_count(score["false"], "false detection")
    counts = f"{score['detected']:,} of {action_count} detected, {score['missed']:,} missed"
    assumption = "" if score["threshold"] else " (with no threshold)"
    return f"{counts}, {false_count}{assumption}"


def select_classes(score: Score, max_count: int) -> dict[str, ClassScore]:
    """Select the classes with the most actions, in order of name."""
    classes = score["classes"]
    names = sorted(classes, key=lambda name: -classes[name]["detected"] - classes[name]["missed"])
    return {name: classes[name] for name in sorted(names[:max_count])}


def list_figures(score: Score) -> list[Figure]:
    """Return F1, kappa and the average mAP."""

    def format_interval(key: str, format_value: Callable[[float], str]) -> str:
        return " to ".join(map(format_value, score["intervals"].get(key, ())))

    precision = format_fraction(score["precision"])
    recall = format_fraction(score["recall"])
    return [
        Figure(
            "F1",
            format_fraction(score["f1"]),
            format_interval("f1", format_fraction),
            f"precision {precision}, recall {recall}",
        ),
        Figure(
            "Kappa",
            format_fraction(score["kappa"]),
            format_interval("kappa", format_fraction),
            _describe_kappa(score),
        ),
        Figure(
            "Average mAP (%)",
            format_percentage(score["average"]),
            format_interval("average", format_percentage),
            "of the full ranking",
        ),
    ]


def _describe_kappa(score: Score) -> str:
    if score["kappa"] is None:
        return "undefined for point events alone, or if one class fills all the time"
    if score["is_exclusive"]:
        return "over time, for all classes and background"
    return "over time, the mean of the classes, which overlap"
