"""ELAN .eaf files, one per video."""

import mimetypes
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from detect.formats.builder import AnnotationBuilder, get_media_name
from detect.formats.elan_tiers import list_tier_labels
from detect.formats.markers import (
    MARKER_NAME,
    ExportState,
    Marker,
    Span,
    compute_digest,
    parse_marker,
)
from detect.formats.values import clean_text, clean_xml_text
from detect.labels.records import Annotations
from extract.common.errors import CommandError
from extract.features.ids import remove_video_suffix

TOOL = "ELAN"

_EXPORT_DATE = "2000-01-01T00:00:00Z"  # constant, so that exports are deterministic


class _LinkedMedia(NamedTuple):
    name: str
    origin_milliseconds: int  # the position in the video of the annotations' time zero


def read_annotations(path: Path, *, tiers: Sequence[str] = ()) -> Annotations:
    """`tiers` names the tiers to read, overriding the default selection."""
    root = _parse_document(path)
    builder = AnnotationBuilder(path, TOOL, is_free_text=True)
    with builder.use_location():
        marker_text = _get_property(root, MARKER_NAME)
        marker = parse_marker(marker_text) if marker_text else None
        is_unmarked_export = marker is None and _has_export_tier(root)
        media = _find_linked_media(root, path, is_percent_encoded=is_unmarked_export)
        video = media.name
        if marker and _get_media_stem(media.name) == marker.media_stem:
            video = marker.video
        elif marker:  # relinked to another video since the export
            marker = marker.model_copy(update={"fingerprint": ""})
        slot_times = {
            slot.attrib["TIME_SLOT_ID"]: slot.get("TIME_VALUE") for slot in root.iter("TIME_SLOT")
        }
        tier_labels = list_tier_labels(root, tiers, path)
    for annotation, label, is_controlled in tier_labels:
        with builder.use_location(f"{path}, annotation {annotation.get('ANNOTATION_ID')}"):
            start_text = slot_times[annotation.attrib["TIME_SLOT_REF1"]]
            end_text = slot_times[annotation.attrib["TIME_SLOT_REF2"]]
            if start_text is None or end_text is None:
                builder.count_skipped("unaligned annotation")
                continue
            start_seconds = (int(start_text) + media.origin_milliseconds) / 1000
            end_seconds = (int(end_text) + media.origin_milliseconds) / 1000
            builder.add_segment(video, start_seconds, end_seconds, label)
            if is_controlled:
                builder.add_vocabulary_label(label)
    if marker:
        builder.register_export(video, marker, marker.compare_spans(builder.list_spans()))
    elif is_unmarked_export:
        state = ExportState.from_model_output(builder.list_spans(), is_edited=_is_edited(root))
        builder.register_export(video, Marker(), state)
    return builder.build_labels()


def _parse_document(path: Path) -> Element:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise CommandError(f"{path} is not valid XML: {error}.") from None
    if root.tag != "ANNOTATION_DOCUMENT":
        raise CommandError(
            f"{path} is not an ELAN file: its root element is {root.tag}, expected "
            "ANNOTATION_DOCUMENT."
        )
    return root


def _get_property(root: Element, name: str) -> str | None:
    return root.findtext(f"HEADER/PROPERTY[@NAME='{name}']")


def _has_export_tier(root: Element) -> bool:
    """This tier identifies the exports of release 0.1.0, which have no marker."""
    return root.find("TIER[@TIER_ID='actions 1'][@LINGUISTIC_TYPE_REF='action']") is not None


def _is_edited(root: Element) -> bool:
    """Whether an export without a marker was saved by ELAN or has a different annotation count."""
    annotation_count = len(list(root.iter("ALIGNABLE_ANNOTATION")))
    exported_count = _get_property(root, "lastUsedAnnotationId")
    if exported_count == "0" and annotation_count == 0:  # saving an empty file is no correction
        return False
    return root.get("DATE") != _EXPORT_DATE or exported_count != str(annotation_count)


def _find_linked_media(root: Element, path: Path, *, is_percent_encoded: bool) -> _LinkedMedia:
    """Return the first linked video, else the first audio file, else the stem of `path`."""
    descriptor = min(root.iter("MEDIA_DESCRIPTOR"), key=_is_audio, default=None)
    if descriptor is None or not descriptor.get("MEDIA_URL"):
        return _LinkedMedia(path.stem, 0)
    # ELAN prefixes "file:" to an unescaped path, in which "%" and "#" are literal characters.
    media_path = re.sub(r"^file:/*", "", descriptor.attrib["MEDIA_URL"])
    if is_percent_encoded:
        media_path = unquote(media_path)
    return _LinkedMedia(get_media_name(media_path), int(descriptor.get("TIME_ORIGIN", 0)))


def _is_audio(descriptor: Element) -> bool:
    return "audio" in descriptor.get("MIME_TYPE", "")


def _get_media_stem(media_path: str) -> str:
    return remove_video_suffix(PurePosixPath(media_path).name)


def format_segments(spans: Sequence[Span], marker: Marker, video: Path, path: Path) -> str:
    """Return the XML to be written to `path`, linked to `video`. `spans` are sorted by start."""
    spans = [(start, end, clean_xml_text(clean_text(label))) for start, end, label in spans]
    media_stem = _get_media_stem(clean_xml_text(video.name))
    marker = marker.model_copy(update={"digest": compute_digest(spans), "media_stem": media_stem})
    root = Element("ANNOTATION_DOCUMENT", AUTHOR="", DATE=_EXPORT_DATE, FORMAT="3.0", VERSION="3.0")
    root.set("xmlns:xsi", "http://www.w3.org/2001/XMLSchema-instance")
    root.set("xsi:noNamespaceSchemaLocation", "http://www.mpi.nl/tools/elan/EAFv3.0.xsd")
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    _add_media_descriptor(header, video, path.parent)
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(spans))
    SubElement(header, "PROPERTY", NAME=MARKER_NAME).text = marker.format_json()
    _add_annotations(root, spans)
    SubElement(root, "LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID="action", TIME_ALIGNABLE="true")
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, "unicode")


def _add_media_descriptor(header: Element, video_path: Path, output_directory: Path) -> None:
    absolute_url = "file:///" + video_path.absolute().as_posix().removeprefix("/")
    relative_url = Path(os.path.relpath(video_path, output_directory)).as_posix()
    if not relative_url.startswith("../"):
        relative_url = f"./{relative_url}"
    mime_type, _ = mimetypes.guess_type(video_path.name)
    SubElement(
        header,
        "MEDIA_DESCRIPTOR",
        MEDIA_URL=clean_xml_text(absolute_url),
        RELATIVE_MEDIA_URL=clean_xml_text(relative_url),
        MIME_TYPE=mime_type or "video/*",
    )


def _add_annotations(root: Element, spans: Sequence[Span]) -> None:
    times_seconds = np.array([(start, end) for start, end, _ in spans], float)
    times_milliseconds = (times_seconds * 1000).round().astype(int)
    slot_ids = _add_time_slots(root, times_milliseconds.ravel())
    tier_indices = _assign_tiers(times_milliseconds)
    tier_count = max(tier_indices, default=0) + 1
    tiers = [
        SubElement(root, "TIER", LINGUISTIC_TYPE_REF="action", TIER_ID=f"actions {index + 1}")
        for index in range(tier_count)
    ]
    for index, (_, _, label) in enumerate(spans):
        container = SubElement(tiers[tier_indices[index]], "ANNOTATION")
        annotation = SubElement(
            container,
            "ALIGNABLE_ANNOTATION",
            ANNOTATION_ID=f"a{index + 1}",
            TIME_SLOT_REF1=slot_ids[2 * index],
            TIME_SLOT_REF2=slot_ids[2 * index + 1],
        )
        SubElement(annotation, "ANNOTATION_VALUE").text = label


def _add_time_slots(root: Element, times_milliseconds: np.ndarray) -> dict[int, str]:
    """Add the slots in ascending order. Return their ids by index in `times_milliseconds`."""
    time_order = SubElement(root, "TIME_ORDER")
    slot_ids = {}
    sorted_indices = times_milliseconds.argsort(kind="stable").tolist()
    for slot_number, index in enumerate(sorted_indices, start=1):
        slot_ids[index] = f"ts{slot_number}"
        time_value = str(times_milliseconds[index])
        SubElement(time_order, "TIME_SLOT", TIME_SLOT_ID=slot_ids[index], TIME_VALUE=time_value)
    return slot_ids


def _assign_tiers(times_milliseconds: np.ndarray) -> list[int]:
    """Return the first free tier for each [start, end], as a tier's annotations cannot overlap."""
    tier_ends = [0]
    tier_indices = []
    for start, end in times_milliseconds.tolist():
        free_indices = (index for index, tier_end in enumerate(tier_ends) if tier_end <= start)
        tier_index = next(free_indices, len(tier_ends))
        if tier_index == len(tier_ends):
            tier_ends.append(end)
        else:
            tier_ends[tier_index] = end
        tier_indices.append(tier_index)
    return tier_indices
