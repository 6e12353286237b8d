import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detect.inference.soft_nms import apply_soft_nms
from detect.labels.intervals import compute_tiou

SIGMA = 0.4
MIN_SCORE = 0.05


def apply_reference_soft_nms(spans, scores, classes, max_count):
    remaining_scores = scores.copy()
    selected_scores = {}
    while len(selected_scores) < max_count and remaining_scores.max(initial=0) >= MIN_SCORE:
        index = int(remaining_scores.argmax())
        selected_scores[index] = remaining_scores[index]
        remaining_scores[index] = 0
        tious = np.where(classes == classes[index], compute_tiou(spans[index], spans), 0)
        remaining_scores *= np.exp(-(tious**2) / SIGMA)
    return selected_scores


@given(seed=st.integers(0, 1000), count=st.integers(0, 60), max_count=st.integers(1, 60))
def test_soft_nms_matches_reference_algorithm(seed, count, max_count):
    rng = np.random.default_rng(seed)
    spans = np.cumsum(rng.uniform(0.1, [30, 10], (count, 2)), axis=1)
    scores = rng.uniform(size=count)
    classes = rng.integers(3, size=count)
    expected = apply_reference_soft_nms(spans, scores, classes, max_count)
    actual = apply_soft_nms(
        spans, scores, classes, sigma=SIGMA, min_score=MIN_SCORE, max_count=max_count
    )
    assert actual.indices.tolist() == list(expected)
    assert actual.scores == pytest.approx(list(expected.values()))
