"""Converting between Label Studio regions and spans. Timeline regions are in frames."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detect.formats.markers import Span
from detect.formats.values import parse_number

_DEFAULT_FRAME_RATE = "24"  # Label Studio's, when the configuration has no frameRate
_FRAME_RATE_ATTRIBUTE = re.compile(r"""\bframerate\s*=\s*["']([^"']+)""", re.IGNORECASE)


@dataclass(frozen=True)
class LabellingConfiguration:
    xml: str  # empty if unavailable
    path: Path  # where the user is told to save it

    def get_frame_rate(self, task_data: dict[str, Any]) -> float:
        if not self.xml:
            if "fps" not in task_data:
                raise ValueError(
                    "its times are frames, and only the labelling configuration specifies the "
                    f"frame rate. Save that (Settings, Labeling Interface, Code) as {self.path}"
                )
            return _parse_frame_rate(task_data["fps"])
        attribute_match = _FRAME_RATE_ATTRIBUTE.search(self.xml)
        value = attribute_match[1] if attribute_match else _DEFAULT_FRAME_RATE
        if value.startswith("$"):  # a reference to a field of the task
            value = task_data[value.removeprefix("$")]
        return _parse_frame_rate(value)


def _parse_frame_rate(value: object) -> float:
    frame_rate = parse_number(value)
    if frame_rate <= 0:
        raise ValueError(f"the frame rate is {value}, expected a positive number")
    # Label Studio interprets a value below 1 as seconds per frame.
    return 1 / frame_rate if frame_rate < 1 else frame_rate


def convert_to_frame_range(start: float, end: float, frame_rate: float) -> dict[str, int]:
    """Convert seconds to a 1-based, inclusive range of at least one frame."""
    first_frame = round(start * frame_rate) + 1
    last_frame = max(round(end * frame_rate), first_frame)
    return {"start": first_frame, "end": last_frame}


def list_stored_spans(regions: Iterable[dict[str, Any]]) -> list[Span]:
    """Return timeline regions in frames and audio regions in seconds.

    Digests use these units, because saving a task may drop the exact times in `meta`.
    """
    spans = []
    for region in regions:
        value = region.get("value", {})
        for frame_range in value.get("ranges", ()):
            for label in value.get("timelinelabels", ()):
                spans.append((frame_range["start"] - 1, frame_range["end"], label))
        if "start" in value and "text" not in value:  # a text region's offsets are characters
            for label in value.get("labels", ()):
                spans.append((value["start"], value["end"], label))
    return spans


def parse_region(
    region: dict[str, Any], task_data: dict[str, Any], configuration: LabellingConfiguration
) -> list[Span]:
    """Return the region's spans in seconds."""
    value = region.get("value", {})
    # A bounding box on a video with a timeline is also exported as a timeline without `ranges`.
    if "timelinelabels" not in value or not value.get("ranges"):
        return list_stored_spans([region])
    frame_rate = configuration.get_frame_rate(task_data)
    region_metadata = region.get("meta") or {}
    if exact_seconds := region_metadata.get("seconds"):  # written by `build_task`
        start = exact_seconds[0]
        end = exact_seconds[1]
        is_unmoved = value["ranges"] == [convert_to_frame_range(start, end, frame_rate)]
        if is_unmoved:
            return [(start, end, label) for label in value["timelinelabels"]]
    return [
        (start_frame / frame_rate, stop_frame / frame_rate, label)
        for start_frame, stop_frame, label in list_stored_spans([region])
    ]
