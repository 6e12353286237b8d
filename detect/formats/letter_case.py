"""Deciding whether labels that differ only in letter case are one class or several."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence

import pandas as pd

from detect.formats.parsed_labels import ParsedLabels

logger = logging.getLogger(__name__)

CASE_COLUMN = "case_sensitive"


def find_case_variants(labels: Iterable[str]) -> set[str]:
    """Return the labels that differ from another of `labels` only in letter case."""
    spellings_by_key = defaultdict(set)
    for label in labels:
        spellings_by_key[label.casefold()].add(label)
    variants: set[str] = set()
    for spellings in spellings_by_key.values():
        if len(spellings) > 1:
            variants |= spellings
    return variants


def merge_case_variants(segments: pd.DataFrame, parts: Sequence[ParsedLabels]) -> pd.DataFrame:
    """Replace accidental case variants with the most frequent spelling."""
    label_counts = segments["label"].value_counts()  # in descending order
    deliberate_variants = _find_deliberate_variants(label_counts, parts)
    canonical_spellings: dict[str, str] = {}
    replacements = {}
    for label in label_counts.index:
        canonical_label = canonical_spellings.setdefault(label.casefold(), label)
        replacements[label] = label
        if label == canonical_label:
            continue
        if label in deliberate_variants:
            logger.info("Keeping the labels %r and %r as separate classes.", canonical_label, label)
            continue
        replacements[label] = canonical_label
        logger.warning(
            "Reading the label %r as %r. To keep them separate, add a column %s with the value "
            "yes to a table.",
            label,
            canonical_label,
            CASE_COLUMN,
        )
    return segments.assign(label=segments["label"].map(replacements))


def _find_deliberate_variants(label_counts: pd.Series, parts: Sequence[ParsedLabels]) -> set[str]:
    """Return the variants among repeated one-letter codes, or within one tool's vocabulary."""
    letter_codes = [label for label, count in label_counts.items() if len(label) == 1 and count > 1]
    variants = find_case_variants(letter_codes)
    vocabularies_by_tool: dict[str, set[str]] = defaultdict(set)
    for part in parts:
        vocabularies_by_tool[part.tool] |= part.vocabulary
    for vocabulary in vocabularies_by_tool.values():
        variants |= find_case_variants(vocabulary)
    return variants
