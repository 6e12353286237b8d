"""The sentences that state how scores were computed, and what was assumed."""

from detect.evaluation.bootstrap import Blocks
from detect.evaluation.settings import COUNT_TIOU, EvaluationSettings
from detect.labels.records import Annotations, Detections
from extract.common.console import format_count, format_name_list


def list_notes(
    detections: Detections, truth: Annotations, settings: EvaluationSettings, blocks: Blocks
) -> list[str]:
    notes = []
    point_classes = truth.point_classes
    has_intervals = not truth.segments["label"].isin(point_classes).all()
    if detections.threshold == 0:
        notes.append(
            "The detections have no threshold, so all with a score of 0 or more count as "
            "confident. If they are a full ranking, only mAP is meaningful until you give "
            "`pipeline evaluate` a --threshold."
        )
    if has_intervals:
        notes.append(
            f"Detected means matched by a confident detection of the class, at tIoU {COUNT_TIOU:g}."
        )
    if point_classes:
        notes.append(
            f"Point events ({format_name_list(sorted(point_classes), 3)}) are matched within "
            f"{settings.point_tolerance_seconds:g} s, and have no part in kappa."
        )
    if marked_count := truth.marks["video"].nunique():
        notes.append(
            f"In {format_count(marked_count, 'video')}, only the time marked [labelled] is scored."
        )
    unknown_count = len(truth.subsets.keys() - detections.durations.keys())
    if unknown_count and has_intervals:
        notes.append(
            f"The detections state no duration for {format_count(unknown_count, 'video')}, so "
            "kappa assumes that a video ends with its last label or detection."
        )
    if blocks.unit == "video":
        notes.append(f"The 95% intervals come from resampling the {blocks.count} videos.")
    elif blocks.unit == "time":
        notes.append(
            "Too few videos have actions to resample them, so the 95% intervals come from "
            f"resampling {blocks.count} parts of the time. Other videos may score outside them."
        )
    return notes
