"""Overlaps between time intervals, which are [..., 2] arrays of start and end."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

_MIN_REMAINDER_SECONDS = 2
_PAIRS_PER_BLOCK = 2**20
_MIN_UNION = np.finfo(float).tiny


class OverlapRanges(NamedTuple):
    """`sort_order[starts[i]:stops[i]]` includes every other interval that overlaps interval i."""

    sort_order: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


class IntervalPairs(NamedTuple):
    indices: np.ndarray
    other_indices: np.ndarray
    tious: np.ndarray

    @classmethod
    def concatenate(cls, blocks: Sequence[IntervalPairs]) -> IntervalPairs:
        return cls(
            indices=np.concatenate([block.indices for block in blocks]),
            other_indices=np.concatenate([block.other_indices for block in blocks]),
            tious=np.concatenate([block.tious for block in blocks]),
        )

    def select_pairs(self, selector: np.ndarray) -> IntervalPairs:
        """`selector` is a boolean mask or an array of indices."""
        return IntervalPairs(
            self.indices[selector], self.other_indices[selector], self.tious[selector]
        )


class SpanParts(NamedTuple):
    indices: np.ndarray  # of the span that each part comes from
    spans: np.ndarray


def get_spans(segments: pd.DataFrame) -> np.ndarray:
    return segments[["start", "end"]].to_numpy(float)


def compute_lengths(spans: np.ndarray) -> np.ndarray:
    return spans[..., 1] - spans[..., 0]


def compute_tiou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Temporal intersection over union, with the rounding errors of the official scripts."""
    # Soft-NMS calls this on tiny arrays, where each slice costs as much as the arithmetic.
    first_starts = first[..., 0]
    first_ends = first[..., 1]
    second_starts = second[..., 0]
    second_ends = second[..., 1]
    overlap = np.minimum(first_ends, second_ends) - np.maximum(first_starts, second_starts)
    intersection = np.maximum(overlap, 0.0)
    union = (second_ends - second_starts) + (first_ends - first_starts) - intersection
    return intersection / np.maximum(union, _MIN_UNION)


def merge_spans(spans: np.ndarray, *, max_gap: float = 0.0) -> np.ndarray:
    """Return the sorted union of [count, 2] spans. Gaps of up to `max_gap` are closed."""
    if not len(spans):
        return spans
    starts, ends = spans[np.argsort(spans[:, 0])].T
    max_ends = np.maximum.accumulate(ends)
    has_gap = starts[1:] > max_ends[:-1] + max_gap
    return np.stack([starts[np.r_[True, has_gap]], max_ends[np.r_[has_gap, True]]], axis=1)


def intersect_spans(span_sets: Sequence[np.ndarray]) -> np.ndarray:
    """Return the time that all of `span_sets` cover. Each is disjoint, sorted [count, 2] spans."""
    gaps = [np.r_[-np.inf, spans.ravel(), np.inf].reshape(-1, 2) for spans in span_sets]
    return merge_spans(np.concatenate(gaps)).ravel()[1:-1].reshape(-1, 2)


def find_overlap_ranges(
    spans: np.ndarray, groups: np.ndarray, other_spans: np.ndarray, other_groups: np.ndarray
) -> OverlapRanges:
    """Find the overlaps within each group by binary search, which avoids a quadratic cost."""
    # Complex numbers sort by their real part first, so each group is contiguous.
    start_keys = other_groups + 1j * other_spans[:, 0]
    end_keys = other_groups + 1j * other_spans[:, 1]
    sort_order = np.argsort(start_keys, kind="stable")
    max_end_keys = np.maximum.accumulate(end_keys[sort_order])
    starts = np.searchsorted(max_end_keys, groups + 1j * spans[:, 0], side="right")
    stops = np.searchsorted(start_keys[sort_order], groups + 1j * spans[:, 1], side="left")
    return OverlapRanges(sort_order, starts, np.maximum(starts, stops))


def iterate_overlapping_pairs(
    spans: np.ndarray, groups: np.ndarray, other_spans: np.ndarray, other_groups: np.ndarray
) -> Iterator[IntervalPairs]:
    """Yield one or more blocks that include every overlapping pair within a group."""
    ranges = find_overlap_ranges(spans, groups, other_spans, other_groups)
    pair_counts = ranges.stops - ranges.starts
    block_ids = np.cumsum(pair_counts) // _PAIRS_PER_BLOCK
    block_starts = np.flatnonzero(np.diff(block_ids)) + 1
    for block_indices in np.split(np.arange(len(spans)), block_starts):
        counts = pair_counts[block_indices]
        indices = np.repeat(block_indices, counts)
        other_indices = ranges.sort_order[_concatenate_ranges(ranges.starts[block_indices], counts)]
        tious = compute_tiou(spans.take(indices, 0), other_spans.take(other_indices, 0))
        yield IntervalPairs(indices, other_indices, tious)


def subtract_gaps(spans: np.ndarray, gaps: Sequence[tuple[float, float]]) -> SpanParts:
    """Return the parts of [count, 2] spans, in seconds, that lie outside the gaps.

    A window next to a gap still contains frozen frames, so short remainders are dropped.
    """
    recorded_spans = np.r_[-np.inf, np.ravel(sorted(gaps)), np.inf].reshape(-1, 2)
    range_starts = np.searchsorted(recorded_spans[:, 1], spans[:, 0], side="right")
    range_stops = np.searchsorted(recorded_spans[:, 0], spans[:, 1], side="left")
    part_counts = np.maximum(range_stops - range_starts, 0)
    indices = np.repeat(np.arange(len(spans)), part_counts)
    bounds = recorded_spans[_concatenate_ranges(range_starts, part_counts)]
    parts = spans[indices].clip(bounds[:, :1], bounds[:, 1:])
    min_lengths = np.minimum(compute_lengths(spans[indices]) / 2, _MIN_REMAINDER_SECONDS)
    is_long_enough = compute_lengths(parts) >= min_lengths
    return SpanParts(indices[is_long_enough], parts[is_long_enough])


def _concatenate_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Concatenate `range(start, start + count)` for all starts and counts, without a loop."""
    output_starts = np.cumsum(counts) - counts
    return np.arange(counts.sum()) + np.repeat(starts - output_starts, counts)
