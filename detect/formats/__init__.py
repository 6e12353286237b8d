"""Reading and writing detections and video lists. The `labels` module reads labels."""

import logging
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from pathlib import Path

from detect.formats import activitynet, plain_csv, thumos
from detect.formats.csv_provenance import compute_video_digests, read_sibling_ranking
from detect.formats.json_documents import is_json, parse_json
from detect.formats.segments import DETECTION_COLUMNS
from detect.formats.table_reader import read_table
from detect.labels.records import Detections, Labels
from extract.common.errors import CommandError
from extract.common.outputs import has_header, require_replaceable
from extract.common.text import read_text

logger = logging.getLogger(__name__)

type DetectionsWriter = Callable[[Detections, Path], None]

RANKING_FILE_NAME = "detections.json"  # in the output directory of `run`
WRITERS: dict[str, DetectionsWriter] = {
    ".json": activitynet.write_detections,
    ".csv": plain_csv.write_detections,
    ".txt": thumos.write_detections,
}
_RESULT_HEADERS = {
    ".json": activitynet.RESULT_HEADER,
    ".csv": f"{plain_csv.DETECTIONS_HEADER}|{plain_csv.SUMMARY_HEADER}",
    ".txt": thumos.RESULT_HEADER,
}


def read_detections(path: Path) -> Detections:
    """`path` is a result file, or the output directory of `run`."""
    if path.is_dir():
        path = path / RANKING_FILE_NAME
    text = read_text(path)
    if is_json(text):
        return activitynet.read_detections(path, text)
    if thumos.has_detections(text):
        return thumos.read_detections(path, text)
    return _read_csv_detections(path, text)


def _read_csv_detections(path: Path, text: str) -> Detections:
    table = read_table(path, text, [DETECTION_COLUMNS])
    detections = plain_csv.read_detections(table)
    ranking = read_sibling_ranking(path)
    if ranking is None:
        return detections
    if compute_video_digests(detections.segments) == compute_video_digests(ranking.confident):
        message = "%s contains only the confident detections; reading the full ranking from %s."
        logger.info(message, path, path.with_suffix(".json"))
        return ranking
    is_from_same_run = set(detections.videos) <= set(ranking.videos)
    if is_from_same_run:  # the table was edited, but the run's metadata still applies
        return replace(ranking, segments=detections.segments, threshold=0, is_full_ranking=False)
    return detections


def read_video_info(path: Path) -> dict[str, dict[str, float]]:
    """Return `fps` and `duration` by video, where ActivityNet JSON or a table specifies them."""
    text = read_text(path)
    if is_json(text):
        return activitynet.read_video_info(path, text)
    table = read_table(path, text, plain_csv.VIDEO_INFO_SCHEMAS)
    return plain_csv.read_video_info(table)


def read_video_names(path: Path) -> list[str]:
    """Read a JSON list of names, or one name per line."""
    text = read_text(path)
    names = parse_json(path, text) if is_json(text) else text.splitlines()
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise CommandError(f"{path} must list video names: one per line, or as a JSON list.")
    return [name.strip() for name in names if name.strip()]


def require_no_labels(path: Path) -> None:
    """Results may overwrite previous results at `path`, but not labels."""
    require_replaceable(path, _RESULT_HEADERS.get(path.suffix.lower()))
    if has_header(path, plain_csv.LABELS_HEADER):
        raise CommandError(
            f"{path} contains labels, which the results would overwrite. Move it, or change --out."
        )


def require_no_results(path: Path) -> None:
    """A label table may overwrite only an unmodified output of `export_labels`."""
    require_replaceable(path)
    if has_header(path, _RESULT_HEADERS[".csv"]):
        raise CommandError(
            f"{path} contains results, which the labels would overwrite. Change --out."
        )


def require_no_ranking(path: Path) -> None:
    """A thresholded export must not overwrite a full ranking, which it cannot restore."""
    if has_header(path, activitynet.FULL_RANKING_HEADER):
        raise CommandError(
            f"{path} contains the full ranking, which the export would overwrite. Change --out."
        )


def get_detections_writer(path: Path, labels: Labels | None = None) -> DetectionsWriter:
    """Return the writer for `path`'s suffix, after checking that it can write `labels` there."""
    writer = WRITERS.get(path.suffix.lower())
    if writer is None or path.is_dir():
        raise CommandError(
            f"Cannot write detections to {path}: expected a file with one of the suffixes "
            f"{', '.join(WRITERS)}."
        )
    require_no_labels(path)
    if labels and writer is thumos.write_detections:
        thumos.require_writable_names(chain.from_iterable(labels.spaces.values()))
    return writer
