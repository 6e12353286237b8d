"""Label Studio JSON. A task has versions (annotations or predictions), which have regions."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import pandas as pd

from detect.formats.builder import AnnotationBuilder, get_media_name
from detect.formats.label_studio_regions import (
    LabellingConfiguration,
    convert_to_frame_range,
    list_stored_spans,
    parse_region,
)
from detect.formats.markers import MARKER_NAME, ExportState, Marker, compute_digest, parse_marker
from detect.formats.values import clean_text, clean_xml_text
from detect.labels.records import Annotations
from extract.common.text import read_text

FRAME_RATE = 25  # of the exported timeline; independent of the videos' frame rates

_LOCAL_FILES_PREFIX = "/data/local-files/?d="
_UPLOAD_PREFIX = re.compile(r"^.*\bupload/\d+/[0-9a-f]{8}-")  # random, added to uploaded files

type Task = dict[str, Any]
type _Version = dict[str, Any]
type _VersionType = Literal["annotations", "predictions"]


def is_export(document: Any) -> bool:
    first_task = document[0] if isinstance(document, list) and document else document
    if not isinstance(first_task, dict):
        return False
    is_single_annotation = "annotation" in first_task and "task" in first_task
    is_json_min = "annotation_id" in first_task
    return "data" in first_task or is_single_annotation or is_json_min


def read_annotations(path: Path, document: Any) -> Annotations:
    builder = AnnotationBuilder(path, "Label Studio")
    tasks = document if isinstance(document, list) else [document]
    configuration_path = path.with_suffix(".xml")
    xml = read_text(configuration_path) if configuration_path.is_file() else ""
    with builder.use_location():
        if "annotation" in tasks[0]:  # a single annotation, as sent to an ML backend
            xml = tasks[0].get("project", {}).get("label_config") or xml
            tasks = [{**event["task"], "annotations": [event["annotation"]]} for event in tasks]
        if "data" not in tasks[0]:
            raise ValueError("the JSON-MIN format omits the region types. Export as JSON")
        is_project_reviewed = any(map(_is_reviewed, tasks))
    configuration = LabellingConfiguration(xml, configuration_path)
    for task_number, task in enumerate(tasks, start=1):
        task_id = task.get("id", task_number) if isinstance(task, dict) else task_number
        with builder.use_location(f"{path}, task {task_id}"):
            # In a partly reviewed project, the remaining tasks' predictions are not labels.
            if is_project_reviewed or task.get("annotations"):
                _add_task(builder, task, "annotations", configuration)
            else:
                _add_task(builder, task, "predictions", configuration)
    return builder.build_labels()


def _is_reviewed(task: Task) -> bool:
    """Whether `task` has an annotation that did not come from an export of human labels."""
    if not task.get("annotations"):
        return False
    marker_text = task["data"].get(MARKER_NAME)
    return not marker_text or parse_marker(marker_text).source != "human"


def _add_task(
    builder: AnnotationBuilder,
    task: Task,
    version_type: _VersionType,
    configuration: LabellingConfiguration,
) -> None:
    versions = _list_versions(task, version_type)
    versions = [version for version in versions if not version.get("was_cancelled")]
    if not versions:
        builder.count_skipped("unlabelled task")
        return
    builder.count_skipped("older annotation", len(versions) - 1)
    version = max(reversed(versions), key=_get_version_priority)
    marker = _find_marker(task, version)
    for region in version["result"]:
        spans = parse_region(region, task["data"], configuration)
        if not spans:
            builder.count_skipped("untimed result")
        for span in spans:
            builder.add_segment(_find_video_name(task, marker), *span)
    if version_type == "predictions":
        state = ExportState("model")
    elif marker:
        state = marker.compare_spans(list_stored_spans(version["result"]))
    else:
        return
    builder.register_export(_find_video_name(task, marker), marker or Marker(), state)


def _list_versions(task: Task, version_type: _VersionType) -> list[_Version]:
    """Skip predictions that the export lists only by id."""
    versions = task.get(version_type) or ()
    return [version for version in versions if not isinstance(version, int)]


def _get_version_priority(version: _Version) -> tuple[bool, str]:
    """Sort key: ground truth ranks highest, then the most recent version."""
    return bool(version.get("ground_truth")), version.get("updated_at") or ""


def _find_marker(task: Task, version: _Version) -> Marker | None:
    if marker_text := task["data"].get(MARKER_NAME):
        return parse_marker(marker_text)
    # Release 0.1.0's exports have no marker, but Label Studio stores the reviewed prediction.
    for prediction in [version.get("prediction"), *_list_versions(task, "predictions")]:
        if isinstance(prediction, dict) and prediction.get("model_version") == MARKER_NAME:
            return Marker(digest=compute_digest(list_stored_spans(prediction["result"])))
    return None


def _find_video_name(task: Task, marker: Marker | None) -> str:
    if marker and marker.video:
        return marker.video
    url = _find_media_url(task["data"])
    if _LOCAL_FILES_PREFIX in url:
        _, _, quoted_path = url.partition(_LOCAL_FILES_PREFIX)
        return get_media_name(unquote(quoted_path))
    return get_media_name(_UPLOAD_PREFIX.sub("", url))


def _find_media_url(task_data: dict[str, Any]) -> str:
    """Field names are user-defined, so prefer media-like names, then values with a suffix."""
    media_keys = []
    for keyword in ("video", "url", "audio"):
        media_keys += [key for key in task_data if keyword in key.lower()]
    values = [task_data[key] for key in media_keys or task_data]
    texts = [value for value in values if isinstance(value, str)]
    if not texts:
        raise ValueError("`data` has no video path or URL")
    return next((text for text in texts if "." in text), texts[0])


def build_task(segments: pd.DataFrame, marker: Marker, relative_path: str) -> Task:
    """Human labels become the task's annotation, and model output its prediction."""
    regions = []
    for index, row in enumerate(segments.itertuples()):
        frame_range = convert_to_frame_range(row.start, row.end, FRAME_RATE)
        region = {
            "id": f"d{index}",
            "type": "timelinelabels",
            "from_name": "actions",
            "to_name": "video",
            "value": {"ranges": [frame_range], "timelinelabels": [_format_label(row.label)]},
            "meta": {"seconds": [row.start, row.end]},
        }
        if marker.source == "model":
            region["score"] = row.score
        regions.append(region)
    marker = marker.model_copy(update={"digest": compute_digest(list_stored_spans(regions))})
    task_data = {
        "video": _LOCAL_FILES_PREFIX + quote(relative_path, errors="surrogateescape"),
        "fps": FRAME_RATE,
        MARKER_NAME: marker.format_json(),
    }
    if marker.source == "human":
        return {"data": task_data, "annotations": [{"result": regions}]}
    return {"data": task_data, "predictions": [{"model_version": MARKER_NAME, "result": regions}]}


def format_tasks(tasks: Sequence[Task]) -> str:
    return json.dumps(tasks, ensure_ascii=False, indent=1)


def format_configuration(labels: Iterable[str]) -> str:
    view = Element("View")
    timeline = SubElement(view, "TimelineLabels", name="actions", toName="video")
    for label in sorted(set(map(_format_label, labels))):
        SubElement(timeline, "Label", value=label)
    SubElement(view, "Video", name="video", value="$video", frameRate=str(FRAME_RATE))
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode") + "\n"


def _format_label(label: str) -> str:
    """A region's label must equal one in the XML configuration."""
    return clean_xml_text(clean_text(label))
