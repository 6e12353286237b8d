"""95% confidence intervals, from a seeded bootstrap over blocks of the time axis."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from detect.evaluation.average_precision import Matching
from detect.evaluation.kappa import average_classes, divide_or_nan
from detect.evaluation.time_axis import TimeAxis
from detect.labels.intervals import compute_lengths

_MIN_VIDEO_COUNT = 3
_MAX_VIDEO_COUNT = 100
_TIME_BLOCK_COUNT = 10
_SAMPLE_COUNT = 200  # only the samples' standard deviation is used, which needs few
_NORMAL_QUANTILE = 1.96
# Student's 97.5% quantile by degrees of freedom, interpolated between the entries.
_T_QUANTILES = {2: 4.3, 3: 3.18, 4: 2.78, 5: 2.57, 7: 2.36, 9: 2.26, 15: 2.13, 30: 2.04, 99: 1.98}


@dataclass(frozen=True)
class Blocks:
    """The parts of the time axis that are resampled."""

    edges: np.ndarray
    unit: Literal["video", "time"] | None  # None if there are too many videos to need an interval

    @property
    def count(self) -> int:
        return len(self.edges) - 1

    def assign_spans(self, spans: np.ndarray) -> np.ndarray:
        """Return the index of the block that contains each span's midpoint."""
        return np.searchsorted(self.edges[1:-1], (spans[:, 0] + spans[:, 1]) / 2, side="right")

    def draw_weights(self) -> np.ndarray:
        """Return [samples, blocks]: how often each sample contains each block."""
        probabilities = np.full(self.count, 1 / self.count)
        generator = np.random.default_rng(0)
        return generator.multinomial(self.count, probabilities, _SAMPLE_COUNT).astype(float)


def select_blocks(axis: TimeAxis, action_video_count: int) -> Blocks:
    """Use the videos, or equal parts of the labelled time if too few videos have actions."""
    axis_end = axis.video_edges[-1]
    if len(axis.video_edges) - 1 > _MAX_VIDEO_COUNT:
        return Blocks(np.array([0, axis_end]), None)
    if action_video_count >= _MIN_VIDEO_COUNT:
        return Blocks(axis.video_edges, "video")
    spans = axis.locate_labelled_time()
    cumulative_lengths = compute_lengths(spans).cumsum()
    targets = np.linspace(0, cumulative_lengths[-1], _TIME_BLOCK_COUNT + 1)[1:-1].round()
    indices = np.searchsorted(cumulative_lengths, targets)
    inner_edges = spans[indices, 1] - (cumulative_lengths[indices] - targets)
    return Blocks(np.r_[0, inner_edges, axis_end], "time")


def compute_interval(
    value: float, samples: np.ndarray, action_blocks: np.ndarray, *, min_value: float = 0.0
) -> list[float]:
    """Return the bounds for a `value` from `min_value` to 1, given the block of each action.

    Percentiles of a few blocks are far too narrow, so this is Student's interval on the arcsine
    scale. It is at least as wide as a binomial one, since equal blocks do not prove certainty.
    """
    value_range = 1 - min_value
    values = np.append(value, samples[np.isfinite(samples)])
    fractions = np.clip((values - min_value) / value_range, 0, 1)
    angles = np.arcsin(np.sqrt(fractions))
    block_count = max(len(np.unique(action_blocks)), _MIN_VIDEO_COUNT)
    standard_error = angles.std() * math.sqrt(block_count / (block_count - 1))
    quantile = np.interp(block_count - 1, list(_T_QUANTILES), list(_T_QUANTILES.values()))
    margins = quantile * standard_error * np.array([-1, 1])
    student_bounds = np.sin(np.clip(angles[0] + margins, 0, math.pi / 2)) ** 2
    binomial_bounds = _compute_wilson_interval(fractions[0], value_range * len(action_blocks))
    bounds = min_value + value_range * np.append(student_bounds, binomial_bounds)
    return [round(float(bound), 4) for bound in (bounds.min(), bounds.max())]


def _compute_wilson_interval(fraction: float, trial_count: float) -> np.ndarray:
    prior_weight = _NORMAL_QUANTILE**2 / trial_count
    margin = math.sqrt(prior_weight * fraction * (1 - fraction) + prior_weight**2 / 4)
    bounds = (fraction + prior_weight / 2 + np.array([-margin, margin])) / (1 + prior_weight)
    return bounds.clip(0, 1)


def resample_map(
    matching: Matching,
    detection_blocks: np.ndarray,
    action_blocks: np.ndarray,
    action_counts: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Return each sample's average mAP.

    `action_counts` is [blocks, classes]. A true positive belongs to the block of its action.
    """
    matches = matching.matches
    is_optional = matching.is_optional
    class_ids = matching.class_ids.detections
    precision_sums = np.zeros((len(weights), action_counts.shape[1]))
    class_order = np.argsort(class_ids, kind="stable")
    class_edges = np.searchsorted(class_ids[class_order], np.arange(action_counts.shape[1] + 1))
    for class_id in np.unique(class_ids[matching.is_true_positive.any(axis=0)]):
        indices = class_order[class_edges[class_id] : class_edges[class_id + 1]]
        for class_matches in matches[:, indices]:
            is_hit = class_matches >= 0
            is_false = ~(is_hit | is_optional[indices])
            false_counts = np.zeros((weights.shape[1], is_hit.sum() + 1))
            previous_hit_counts = is_hit.cumsum()[is_false]
            np.add.at(false_counts, (detection_blocks[indices[is_false]], previous_hit_counts), 1)
            false_totals = weights @ false_counts.cumsum(axis=1)[:, :-1]
            hit_weights = weights[:, action_blocks[class_matches[is_hit]]]
            precision_sums[:, class_id] += _sum_precisions(hit_weights, false_totals)
    average_precisions = divide_or_nan(precision_sums / len(matches), weights @ action_counts)
    return average_classes(average_precisions)


def _sum_precisions(hit_weights: np.ndarray, false_totals: np.ndarray) -> np.ndarray:
    """Sum the interpolated precision over [samples, true positives]."""
    hit_totals = hit_weights.cumsum(axis=1)
    precisions = hit_totals / np.maximum(hit_totals + false_totals, 1)
    interpolated = np.maximum.accumulate(precisions[:, ::-1], axis=1)[:, ::-1]
    return (interpolated * hit_weights).sum(axis=1)
