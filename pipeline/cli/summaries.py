"""What the commands print when they are done."""

import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from detect.labels.records import Detections
    from extract.features.result import ExtractionResult
    from pipeline.finetuning.session import FinetuneResult
    from pipeline.stages.results import RunResult, TrainingResult
    from pipeline.stages.status import CacheStatus

from extract.common.console import format_count, format_name_list
from pipeline.cli.score_tables import format_scores

_MAX_PREVIEW_ROWS = 8
_MAX_LISTED_ERRORS = 20


def format_held_out_scores(result: TrainingResult | RunResult) -> str:
    paragraphs = []
    if result.scores:
        video_count = format_count(len(result.scored_videos), "held-out video")
        paragraphs.append(format_scores(result.scores, f"On {video_count}"))
    if folds := result.cross_validation:
        paragraphs.append(format_scores(folds.pooled, "In all the folds together"))
        lines = [f"Average mAP (%) by fold: {folds.spread}"]
        lines += [f"  {100 * value:5.1f}  {name}" for name, value in folds.averages.items()]
        paragraphs.append("\n".join(lines))
    if not paragraphs:
        return "No labelled video was held out, so there is no score. --test-subset names some."
    return "\n\n".join(paragraphs)


def format_detections(detections: Detections) -> str:
    segments = detections.confident
    detection_count = format_count(len(segments), "confident detection")
    video_count = format_count(len(detections.videos), "video")
    lines = [
        f"{detection_count} (score {detections.threshold:.2f} or more) in {video_count}, "
        f"of {len(detections.segments):,} ranked"
    ]
    lines += [
        f"  {row.video}  {row.start:7.1f} to {row.end:6.1f} s  {row.score:.2f}  {row.label}"
        for row in segments.head(_MAX_PREVIEW_ROWS).itertuples()
    ]
    if len(segments) > _MAX_PREVIEW_ROWS:
        lines.append("  ...")
    return "\n".join(lines)


def format_run(result: RunResult) -> str:
    if result.extraction.pending:
        return f"{format_extraction(result.extraction)} {result.explanation}"
    if not result.detections.videos:
        return "No video could be used, so no results were written."
    paragraphs = [format_held_out_scores(result)] if result.split else []
    paragraphs.append(format_detections(result.detections))
    paragraphs.append(result.explanation)
    paragraphs.append(
        f"In {result.out}: report.html, detections.csv, summary.csv and detections.json."
    )
    return "\n\n".join(paragraphs)


def format_extraction(result: ExtractionResult) -> str:
    if result.pending:
        cache_root = shlex.quote(str(result.caches[0].folder.parent))
        video_count = format_count(result.pending, "video")
        return f"Slurm has {video_count} to do; see `pipeline status {cache_root}`."
    video_count = format_count(len(result.features.ids), "video")
    return "\n".join(f"Features of {video_count} are in {cache.folder}" for cache in result.caches)


def format_finetuning(result: FinetuneResult) -> str:
    summary = "No video was held out."
    if result.accuracy:
        entries = (f"{name} {100 * value:.1f}%" for name, value in result.accuracy.items())
        summary = f"Accuracy on the held-out segments: {', '.join(entries)}"
    return f"{summary}\nTo use it: --weights {shlex.quote(str(result.weights))}"


def format_status(status: CacheStatus) -> str:
    done_line = f"  done     {len(status.done):,} ({_format_duration(status.video_seconds_done)})"
    if status.without_video:
        done_line += f"; {len(status.without_video):,} not compared with a video"
    lines = [str(status.folder), done_line]
    lines += _format_error_list("stale", status.stale)
    lines += _format_error_list("failed", status.failed)
    lines.append(f"  missing  {len(status.missing):,}  {format_name_list(status.missing)}".rstrip())
    if status.throughput and status.seconds_since_last_video is not None:
        idle_time = _format_duration(status.seconds_since_last_video)
        lines.append(
            f"  speed    {status.throughput:.1f}x real time; the last video ended {idle_time} ago"
        )
    if status.video_seconds_left:
        remaining_line = f"  left     {_format_duration(status.video_seconds_left)} of video"
        if status.seconds_left:
            remaining_line += f", about {_format_duration(status.seconds_left)} at that speed"
        lines.append(remaining_line)
    return "\n".join(lines)


def _format_error_list(title: str, error_messages: Mapping[str, str]) -> list[str]:
    lines = [f"  {title:<8} {len(error_messages):,}"]
    for video_id in list(error_messages)[:_MAX_LISTED_ERRORS]:
        lines.append(f"    {video_id}: {error_messages[video_id]}")
    if len(error_messages) > _MAX_LISTED_ERRORS:
        lines.append("    ... (--json lists all)")
    return lines


def _format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def format_backbones(table: pd.DataFrame) -> str:
    rows = [list(table.columns), *table.astype("string").fillna("-").to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
    note = "Each backbone's first weights are its default. GFLOP is for one 32-frame window."
    return "\n".join([*lines, "", note])


def format_failures(failures: Mapping[str, str]) -> str:
    lines = [f"{format_count(len(failures), 'video')} failed:"]
    lines += [f"  {video_id}: {error_message}" for video_id, error_message in failures.items()]
    return "\n".join(lines)
