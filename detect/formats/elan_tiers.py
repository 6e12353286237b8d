"""Selecting the tiers of an ELAN file that contain the labels."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from detect.labels.marks import format_mark, is_mark
from extract.common.console import format_name_list

logger = logging.getLogger(__name__)

_TIERS_HINT = "convert the labels with `pipeline export-labels --tiers NAME`"
_GENERIC_TIER_NAME = re.compile(r"actions \d+|default")
_MAX_LISTED_TIERS = 20


class TierLabel(NamedTuple):
    aligned_annotation: Element  # the annotation, or its ancestor, that has the time slots
    label: str
    is_controlled: bool  # from a controlled vocabulary or the tier's name, not typed


def list_tier_labels(root: Element, tier_names: Sequence[str], path: Path) -> list[TierLabel]:
    """Return the labels of the tiers `tier_names`, or of the default tiers if that is empty."""
    tiers = {tier.get("TIER_ID", ""): tier for tier in root.iter("TIER")}
    unknown_names = [name for name in tier_names if name not in tiers]
    if unknown_names:
        raise ValueError(
            f"there is no tier {format_name_list(unknown_names)}; the tiers are "
            f"{format_name_list(tiers, _MAX_LISTED_TIERS)}"
        )
    selected_names = list(dict.fromkeys(tier_names)) or _select_default_tiers(tiers, path)
    annotations_by_id = {}
    for tier in tiers.values():
        for annotation in _list_annotations(tier):
            annotations_by_id[annotation.get("ANNOTATION_ID")] = annotation
    controlled_types = {
        linguistic_type.get("LINGUISTIC_TYPE_ID")
        for linguistic_type in root.iterfind("LINGUISTIC_TYPE[@CONTROLLED_VOCABULARY_REF]")
    }
    tier_labels = []
    for name in selected_names:
        annotations = _list_annotations(tiers[name])
        labels = [_get_text(annotation) for annotation in annotations]
        is_controlled = tiers[name].get("LINGUISTIC_TYPE_REF") in controlled_types
        if not any(labels) and not _GENERIC_TIER_NAME.fullmatch(name):
            labels = [name] * len(annotations)
            is_controlled = True
        elif is_mark(name):  # in a tier of marks, an annotation's text lists the classes
            labels = [
                label if is_mark(label) else _format_tier_mark(name, label) for label in labels
            ]
        for annotation, label in zip(annotations, labels, strict=True):
            aligned_annotation = _find_aligned_annotation(annotation, annotations_by_id, name)
            tier_labels.append(TierLabel(aligned_annotation, label, is_controlled))
    return tier_labels


def _format_tier_mark(tier_name: str, class_list: str) -> str:
    return format_mark([class_list]) if class_list else tier_name


def _select_default_tiers(all_tiers: dict[str, Element], path: Path) -> list[str]:
    """Select the independent tiers, substituting the symbolic child for one that has no labels."""
    tiers = {name: tier for name, tier in all_tiers.items() if _list_annotations(tier)}
    symbolic_children = defaultdict(list)
    for name, tier in tiers.items():
        if any(map(_get_text, tier.iter("REF_ANNOTATION"))):
            symbolic_children[tier.get("PARENT_REF")].append(name)
    independent_names = [name for name, tier in tiers.items() if not tier.get("PARENT_REF")]
    selected_names = []
    for name in independent_names:
        children = symbolic_children[name]
        if not children or not _is_blank_or_ids(tiers[name]):
            selected_names.append(name)
        elif len(children) == 1:
            logger.info("In %s, tier %r is labelled by its child %r.", path, name, children[0])
            selected_names.append(children[0])
        else:
            raise ValueError(
                f"tier {name!r} has no labels, and they could be in any of "
                f"{format_name_list(children, _MAX_LISTED_TIERS)}. To select one, {_TIERS_HINT}"
            )
    skipped_names = sorted(tiers.keys() - {*independent_names, *selected_names})
    if skipped_names:
        logger.warning(
            "In %s, skipping the dependent tiers %s. To read one, %s.",
            path,
            format_name_list(map(repr, skipped_names), _MAX_LISTED_TIERS),
            _TIERS_HINT,
        )
    return selected_names


def _is_blank_or_ids(tier: Element) -> bool:
    """Ids, such as u001 and u002, are unique and differ only in their digits."""
    texts = list(filter(None, map(_get_text, _list_annotations(tier))))
    patterns = {re.sub(r"\d+", "0", text) for text in texts}
    is_unique = len(set(texts)) == len(texts)
    has_digits = all("0" in pattern for pattern in patterns)
    return is_unique and has_digits and len(patterns) <= 1


def _find_aligned_annotation(
    annotation: Element, annotations_by_id: dict[str | None, Element], tier_name: str
) -> Element:
    visited_annotations = set()
    while annotation.tag == "REF_ANNOTATION":
        if annotation in visited_annotations:
            raise ValueError(f"tier {tier_name!r} has a cyclic ANNOTATION_REF")
        if annotation.get("PREVIOUS_ANNOTATION"):
            raise ValueError(
                f"tier {tier_name!r} is a symbolic subdivision, whose parts have no times. To "
                f"read another tier, {_TIERS_HINT}"
            )
        visited_annotations.add(annotation)
        annotation = annotations_by_id[annotation.attrib["ANNOTATION_REF"]]
    return annotation


def _list_annotations(tier: Element) -> list[Element]:
    return [*tier.iter("ALIGNABLE_ANNOTATION"), *tier.iter("REF_ANNOTATION")]


def _get_text(annotation: Element) -> str:
    return annotation.findtext("ANNOTATION_VALUE", "").strip()
