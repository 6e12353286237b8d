"""Cohen's kappa over time, computed exactly from the intervals."""

from dataclasses import dataclass

import numpy as np

from detect.evaluation.time_axis import (
    TICKS_PER_SECOND,
    ClassSpans,
    measure_coverage,
    remove_overlaps,
)
from detect.labels.exclusivity import (
    MAX_BOUNDARY_OVERLAP_SECONDS,
    MAX_CLASS_OVERLAP_FRACTION,
    iterate_overlaps,
)
from detect.labels.intervals import compute_lengths


@dataclass(frozen=True)
class Agreement:
    """Lengths of time, as [blocks, classes]. The methods take [samples, blocks] weights."""

    labelled: np.ndarray
    detected: np.ndarray
    shared: np.ndarray  # both labelled and detected
    total: np.ndarray  # the time in which the class was scored

    def compute_class_kappas(self, weights: np.ndarray) -> np.ndarray:
        """Return each class's binary kappa, as [samples, classes]."""
        disagreement, chance_disagreement = self._compute_disagreements(weights)
        return 1 - divide_or_nan(disagreement, chance_disagreement)

    def compute_mean_kappa(self, weights: np.ndarray) -> np.ndarray:
        """Like mAP, the mean is over the classes that occur in the labels."""
        is_labelled = weights @ self.labelled > 0
        return average_classes(np.where(is_labelled, self.compute_class_kappas(weights), np.nan))

    def compute_joint_kappa(self, weights: np.ndarray) -> np.ndarray:
        """The classes must partition the time, as those of `measure_joint_agreement` do."""
        disagreement, chance_disagreement = self._compute_disagreements(weights)
        return 1 - divide_or_nan(disagreement.sum(axis=1), chance_disagreement.sum(axis=1))

    def _compute_disagreements(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        labelled = weights @ self.labelled
        detected = weights @ self.detected
        total = weights @ self.total
        disagreement = labelled + detected - 2 * weights @ self.shared
        chance_products = labelled * (total - detected) + detected * (total - labelled)
        return disagreement, divide_or_nan(chance_products, total)


def divide_or_nan(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    return numerators / np.where(denominators > 0, denominators, np.nan)


def average_classes(values: np.ndarray) -> np.ndarray:
    """Average [samples, classes] over the classes that are not NaN."""
    return divide_or_nan(np.nansum(values, axis=1), np.isfinite(values).sum(axis=1))


def measure_agreement(
    actions: ClassSpans, detections: ClassSpans, total: np.ndarray, edges: np.ndarray
) -> Agreement:
    """`total` is the scored time as [blocks, classes], for the blocks between `edges`."""
    class_count = total.shape[1]
    labelled = measure_coverage(actions, class_count, edges)
    detected = measure_coverage(detections, class_count, edges)
    union = measure_coverage(actions.append_spans(detections), class_count, edges)
    return Agreement(labelled, detected, labelled + detected - union, total)


def measure_joint_agreement(
    actions: ClassSpans,
    ranked: ClassSpans,
    scored_spans: np.ndarray,
    class_count: int,
    edges: np.ndarray,
) -> Agreement:
    """Give each moment of `scored_spans` one class on each side. The last class is background.

    Where spans overlap, the later action and the higher-ranked detection take precedence.
    """
    background = ClassSpans(scored_spans, np.full(len(scored_spans), class_count))
    latest_first = np.lexsort((actions.class_ids, -actions.spans[:, 0]))
    actions = ClassSpans(actions.spans[latest_first], actions.class_ids[latest_first])
    total = measure_coverage(ClassSpans.from_spans(scored_spans), 1, edges)
    return measure_agreement(
        remove_overlaps(actions.append_spans(background)),
        remove_overlaps(ranked.append_spans(background)),
        total.repeat(class_count + 1, axis=1),
        edges,
    )


def are_exclusive(actions: ClassSpans) -> bool:
    """Whether no class overlaps another, apart from imprecise boundaries and rare mistakes."""
    spans, class_ids = actions
    class_lengths = np.bincount(class_ids, compute_lengths(spans))
    class_overlaps = np.zeros(len(class_lengths))
    for indices, other_indices, lengths in iterate_overlaps(
        spans,
        np.zeros(len(spans)),
        max_boundary_overlap=MAX_BOUNDARY_OVERLAP_SECONDS * TICKS_PER_SECOND,
    ):
        is_counted = class_ids[indices] != class_ids[other_indices]
        np.add.at(class_overlaps, class_ids[indices[is_counted]], lengths[is_counted])
    return bool((class_overlaps <= MAX_CLASS_OVERLAP_FRACTION * class_lengths).all())
