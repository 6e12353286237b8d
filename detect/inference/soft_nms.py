"""Gaussian Soft-NMS within each class.

Classes do not suppress one another: competition between them did not improve both FIR and HAPT.
"""

import heapq
from typing import NamedTuple

import numpy as np

from detect.labels.intervals import compute_tiou, find_overlap_ranges


class SoftNmsResult(NamedTuple):
    indices: np.ndarray  # of the selected segments, by descending score
    scores: np.ndarray  # after decay


def apply_soft_nms(
    spans: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
    *,
    sigma: float,
    min_score: float,
    max_count: int,
) -> SoftNmsResult:
    """Selecting a segment multiplies the other scores of its class by exp(-tIoU^2 / sigma)."""
    ranges = find_overlap_ranges(spans, classes, spans, classes)
    spans = spans[ranges.sort_order]
    scores = scores[ranges.sort_order].astype(float)
    range_starts = ranges.starts[ranges.sort_order].tolist()
    range_stops = ranges.stops[ranges.sort_order].tolist()
    # Scores only decrease, so a stale entry is updated lazily when it is popped.
    heap = [(-score, index) for index, score in enumerate(scores.tolist())]
    heapq.heapify(heap)
    selected_scores: dict[int, float] = {}
    while heap and len(selected_scores) < max_count:
        negated_score, index = heapq.heappop(heap)
        score = scores.item(index)
        if score < min_score:
            continue
        if score < -negated_score:
            heapq.heappush(heap, (-score, index))
            continue
        selected_scores[index] = score
        neighbours = slice(range_starts[index], range_stops[index])
        tious = compute_tiou(spans[index], spans[neighbours])
        scores[neighbours] *= np.exp(tious * tious / -sigma)
    return SoftNmsResult(
        indices=ranges.sort_order[np.array(list(selected_scores), int)],
        scores=np.array(list(selected_scores.values())),
    )
