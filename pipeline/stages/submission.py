"""Writing an entry for the EPIC-KITCHENS-100 action detection challenge."""

import io
import json
import logging
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from detect.formats import epic, read_video_info
from detect.labels.name_matching import match_names
from detect.labels.records import Detections, has_pairs
from extract.common.console import format_count, format_name_list
from extract.common.errors import CommandError
from extract.common.outputs import require_replaceable, write_output
from pipeline.options.arguments import DetectionsArgument, format_flag
from pipeline.stages.label_inputs import load_detections

logger = logging.getLogger(__name__)

_VIDEO_INFO_NAME = "EPIC_100_video_info.csv"
_ARCHIVE_HEADER = r"(?s)PK.{,28}test\.json"
_END_TOLERANCE_SECONDS = 0.1  # two tools may differ by a few frames on a video's duration


def write_submission(
    source: DetectionsArgument,
    output_path: Path,
    *,
    levels: dict[str, int],
    video_list_path: Path | None,
    video_info_path: Path | None,
) -> None:
    """Without `video_list_path`, the entry covers the test set."""
    for name, level in levels.items():
        if type(level) is not int or not 0 <= level <= 5:
            raise CommandError(f"{format_flag(name)} takes a level from 0 to 5, not {level!r}.")
    if output_path.suffix.lower() != ".zip" or output_path.is_dir():
        raise CommandError(f"--out must name a .zip file, which {output_path} is not.")
    require_replaceable(output_path, _ARCHIVE_HEADER)
    expected_ids = epic.TEST_VIDEOS
    if video_list_path is not None:
        expected_ids = epic.read_video_ids(video_list_path)
        if video_info_path is None and video_list_path.with_name(_VIDEO_INFO_NAME).exists():
            video_info_path = video_list_path.with_name(_VIDEO_INFO_NAME)
    detections = load_detections(source, allow_empty=True)
    if not detections.is_full_ranking:
        raise CommandError("These detections are only the confident ones. Submit the full ranking.")
    segments = _select_segments(detections, expected_ids)
    _validate_segments(segments, _read_durations(detections, video_info_path, expected_ids))
    trained_ids = set(match_names(detections.trained_on, expected_ids).values())
    if trained_count := len(trained_ids.intersection(expected_ids)):
        logger.warning("The detector has been trained on %s of these videos.", trained_count)
    write_output(output_path, _build_archive(segments, levels))
    logger.info(
        "The entry has %s in %s.",
        format_count(len(segments), "detection"),
        format_count(len(expected_ids), "video"),
    )


def _select_segments(detections: Detections, expected_ids: tuple[str, ...]) -> pd.DataFrame:
    """Return the expected videos' segments, under their official ids."""
    if not has_pairs(detections.segments):
        raise CommandError("The challenge takes verbs and nouns. Train on EPIC's own label files.")
    official_ids = {
        video_id: official_id
        for official_id, video_id in match_names(expected_ids, detections.videos).items()
    }
    segments = detections.segments[detections.segments["video"].isin(official_ids)]
    segments = segments.assign(video=segments["video"].map(official_ids))
    if missing_ids := sorted(set(expected_ids) - set(segments["video"].unique())):
        raise CommandError(
            f"There are no detections for {len(missing_ids)} of the {len(expected_ids)} expected "
            f"videos: {format_name_list(missing_ids)}. For videos other than the test set's, give "
            "--videos CSV."
        )
    if other_ids := [video_id for video_id in detections.videos if video_id not in official_ids]:
        video_count = format_count(len(other_ids), "other video")
        logger.info("Excluding %s: %s.", video_count, format_name_list(other_ids, 3))
    return segments


def _read_durations(
    detections: Detections, video_info_path: Path | None, expected_ids: tuple[str, ...]
) -> dict[str, float]:
    durations_seconds = detections.durations
    if video_info_path is not None:
        durations_seconds = {
            name: values["duration"]
            for name, values in read_video_info(video_info_path).items()
            if values.get("duration")
        }
    names = match_names(expected_ids, durations_seconds)
    unknown_ids = [
        video_id for video_id in expected_ids if names[video_id] not in durations_seconds
    ]
    if unknown_ids:
        raise CommandError(
            f"The duration of {format_name_list(unknown_ids, 3)} is unknown. "
            f"Give --video-info {_VIDEO_INFO_NAME}."
        )
    return {video_id: durations_seconds[names[video_id]] for video_id in expected_ids}


def _validate_segments(segments: pd.DataFrame, durations_seconds: dict[str, float]) -> None:
    is_finite = np.isfinite(segments[["start", "end", "score"]]).all(axis=1)
    max_ends = segments["video"].map(durations_seconds) + _END_TOLERANCE_SECONDS
    masks_by_problem = {
        "a score or time that is not finite": ~is_finite,
        "a start that is not before the end": segments["start"] >= segments["end"],
        "a start before the video's": segments["start"] < 0,
        "an end after the video's": segments["end"] > max_ends,
    }
    for space, class_count in epic.CLASS_COUNTS.items():
        problem = f"a {space} that is not one of 0 to {class_count - 1}"
        masks_by_problem[problem] = ~segments[space].isin(range(class_count))
    for problem, mask in masks_by_problem.items():
        if mask.any():
            segment = segments[mask].iloc[0]
            raise CommandError(
                f"There is {problem} in {format_count(int(mask.sum()), 'detection')}; the first is "
                f"in {segment['video']}, from {segment['start']:g} to {segment['end']:g} s."
            )


def _build_archive(segments: pd.DataFrame, levels: dict[str, int]) -> bytes:
    """Serialize one video at a time, which bounds the memory."""
    header = json.dumps({"version": "0.2", "challenge": "action_detection", **levels})
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("test.json", "w") as file,
    ):
        file.write(f'{header.removesuffix("}")}, "results": {{'.encode())
        separator = ""
        for video_id, rows in segments.groupby("video"):
            file.write(f"{separator}{json.dumps(video_id)}: {_format_segments(rows)}".encode())
            separator = ","
        file.write(b"}}")
    return buffer.getvalue()


def _format_segments(rows: pd.DataFrame) -> str:
    entries = [
        {
            "verb": int(row.verb),
            "noun": int(row.noun),
            "action": f"{int(row.verb)},{int(row.noun)}",
            "score": row.score,
            "segment": [row.start, row.end],
        }
        for row in rows.itertuples()
    ]
    return json.dumps(entries, separators=(",", ":"))
