"""Video-level class scores from an external classifier, as ActivityNet submissions use."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from detect.formats.activitynet import get_section
from detect.formats.errors import build_parse_error
from detect.formats.json_documents import parse_json
from detect.formats.letter_case import find_case_variants
from detect.formats.values import clean_text, parse_number
from detect.labels.records import ClassScores, Labels
from extract.common.console import format_name_list
from extract.common.errors import CommandError
from extract.common.text import read_text


def read_class_scores(path: Path, labels: Labels, label_ids: Mapping[str, int]) -> ClassScores:
    """A list of unnamed scores is indexed by the file's `class` list, or else by `label_ids`."""
    if "action" not in labels.spaces:
        raise CommandError("--class-scores requires single labels, not verbs and nouns.")
    document = parse_json(path, read_text(path))
    results = get_section(path, document, "results")
    names_by_index = _index_class_names(path, document, label_ids)
    classes = set(labels.spaces["action"])
    unambiguous_classes = classes - find_case_variants(classes)
    spellings = {name.casefold(): name for name in unambiguous_classes}
    class_scores = {}
    for video, entries in results.items():
        try:
            scores = _parse_scores(entries, names_by_index)
        except (KeyError, TypeError, ValueError) as error:
            raise build_parse_error(f"{path}, video {video}", error) from None
        respelled = {spellings.get(name.casefold(), name): score for name, score in scores.items()}
        scores = respelled | scores  # an exact match takes precedence
        class_scores[video] = {name: score for name, score in scores.items() if name in classes}
    if not any(class_scores.values()):
        raise CommandError(
            f"{path} scores none of the classes {format_name_list(sorted(classes), 3)}."
        )
    return class_scores


def _index_class_names(
    path: Path, document: dict[str, Any], label_ids: Mapping[str, int]
) -> dict[int, str]:
    class_names = document.get("class", [])
    if not isinstance(class_names, list):
        raise CommandError(f"In {path}, `class` must be a list of names.")
    if class_names:
        return dict(enumerate(class_names))
    return {index: name for name, index in label_ids.items()}


def _parse_scores(entries: list[Any], names_by_index: dict[int, str]) -> dict[str, float]:
    if all(isinstance(entry, dict) for entry in entries):
        named_scores = [(entry["label"], entry["score"]) for entry in entries]
    elif names_by_index and max(names_by_index) < len(entries):
        named_scores = [(name, entries[index]) for index, name in names_by_index.items()]
    else:
        raise ValueError(
            "the scores match neither a `class` list in this file nor the `label_id`s in the labels"
        )
    scores = {clean_text(str(name)): parse_number(score) for name, score in named_scores}
    for name, score in scores.items():
        if not 0 <= score <= 1:
            raise ValueError(f"scores must be probabilities from 0 to 1, but {name} has {score:g}")
    return scores
