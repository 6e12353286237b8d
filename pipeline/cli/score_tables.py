"""How scores are printed: the counts, then F1, kappa and seconds, and then mAP."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from pipeline.web.score_text import (
    Figure,
    describe_counts,
    format_fraction,
    format_percentage,
    format_seconds,
    list_figures,
    select_classes,
)

if TYPE_CHECKING:
    from detect.evaluation.scores import ClassScore, Counts, Score

_MAX_LISTED_CLASSES = 20
_NOTE_WIDTH = 96


def format_scores(scores: Mapping[str, Score], title: str = "") -> str:
    score = scores["action"]
    headline = f"{title}: {describe_counts(score)}." if title else f"{describe_counts(score)}."
    lists_all_classes = "AP" in score  # set by --per-class
    classes = score["classes"] if lists_all_classes else select_classes(score, _MAX_LISTED_CLASSES)
    f1, kappa, average_map = list_figures(score)
    notes = [textwrap.fill(note, _NOTE_WIDTH, break_on_hyphens=False) for note in score["notes"]]
    paragraphs = [
        [headline, *_format_count_table(score, classes)],
        [_format_figure(f1), _format_figure(kappa), *_format_pair_table(scores)],
        _format_seconds_table(classes),
        [_format_figure(average_map), *_format_map_table(scores)],
        notes,
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _format_figure(figure: Figure) -> str:
    interval = f" (95% interval {figure.interval})" if figure.interval else ""
    return f"{figure.name} {figure.value}{interval}: {figure.description}"


def _format_counts(counts: Counts) -> list[str]:
    values = (counts["detected"], counts["missed"], counts["false"])
    return [f"{value:,}" for value in values]


def _format_count_table(score: Score, classes: Mapping[str, ClassScore]) -> list[str]:
    rows = [["class", "detected", "missed", "false"]]
    rows += [[name, *_format_counts(counts)] for name, counts in classes.items()]
    rows.append(["total", *_format_counts(score)])
    lines = _format_table(rows)
    if omitted_count := len(score["classes"]) - len(classes):
        hint = "`pipeline evaluate --per-class` lists all"
        lines.insert(-1, f"  ... and {omitted_count:,} more; {hint}")
    return lines


def _format_pair_table(scores: Mapping[str, Score]) -> list[str]:
    if len(scores) == 1:
        return []
    rows = [["", "detected", "missed", "false", "F1", "kappa"]]
    for space, score in scores.items():
        fractions = map(format_fraction, (score["f1"], score["kappa"]))
        rows.append([space, *_format_counts(score), *fractions])
    return _format_table(rows)


def _format_seconds_table(classes: Mapping[str, ClassScore]) -> list[str]:
    rows = [
        [name, *map(format_seconds, (score["detected_seconds"], score["labelled_seconds"]))]
        for name, score in classes.items()
        if score["labelled_seconds"] is not None
    ]
    if not rows:
        return []
    return ["Seconds of each class", *_format_table([["class", "detected", "labelled"], *rows])]


def _format_map_table(scores: Mapping[str, Score]) -> list[str]:
    rows = [["tIoU", *scores["action"]["mAP"], "average"]]
    for space, score in scores.items():
        rows.append(_format_map_row(space, score["mAP"]))
        for class_name, values_by_tiou in score.get("AP", {}).items():
            rows.append(_format_map_row(f"  {class_name}", values_by_tiou))
    return _format_table(rows)


def _format_map_row(name: str, values_by_tiou: Mapping[str, float]) -> list[str]:
    average = sum(values_by_tiou.values()) / len(values_by_tiou)
    return [name, *map(format_percentage, (*values_by_tiou.values(), average))]


def _format_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align the first column left, and the others right."""
    name_width, *cell_widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  "
        + "   ".join([name.ljust(name_width), *map(str.rjust, cells, cell_widths, strict=True)])
        for name, *cells in rows
    ]
