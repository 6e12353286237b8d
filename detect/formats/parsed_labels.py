"""One file's labels, with the metadata for merging them with those of other files."""

from dataclasses import dataclass, field, fields

from detect.formats.markers import ExportState
from detect.labels.records import Annotations


@dataclass(frozen=True)
class ParsedLabels(Annotations):
    source_name: str = ""  # the file's path, for messages
    tool: str = ""
    # By video, for the videos that originate from an actionspan export.
    exports: dict[str, ExportState] = field(default_factory=dict)
    # Labels that were selected from a fixed list, so their letter case is deliberate.
    vocabulary: frozenset[str] = frozenset()
    # A table's cells in unrecognized columns, by the index of `segments`.
    other_cells: dict[str, dict[str, str]] = field(default_factory=dict)


def convert_to_parsed_labels(annotations: Annotations) -> ParsedLabels:
    """Base-class `Annotations` come from a benchmark, whose classes are a fixed vocabulary."""
    if isinstance(annotations, ParsedLabels):
        return annotations
    field_names = [definition.name for definition in fields(annotations)]
    values = {name: getattr(annotations, name) for name in field_names}
    return ParsedLabels(**values, vocabulary=frozenset(annotations.segments["label"].unique()))
