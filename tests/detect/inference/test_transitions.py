import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detect.inference.transitions import TransitionPrior, count_transitions
from detect.training.examples import Example


def build_sequence(*classes):
    """Return a video of consecutive actions, 10 rows each."""
    starts = 10.0 * np.arange(len(classes))
    spans = np.stack([starts, starts + 10], axis=1)
    return Example(10 * len(classes), spans, np.array(classes).reshape(len(classes), -1))


def test_count_transitions_counts_only_adjacent_actions():
    nonadjacent = Example(40, np.array([[0.0, 10], [30, 40], [30, 40]]), np.array([[1], [0], [2]]))
    empty = Example(40, np.zeros((0, 2)), np.zeros((0, 1), int))
    counts = count_transitions([build_sequence(0, 1, 0, 1), nonadjacent, empty])
    assert counts == ((0, 1, 2), (1, 0, 1))


def test_prior_favours_frequent_successor_and_ignores_isolated_segment():
    prior = TransitionPrior(count_transitions([build_sequence(0, 1, 2, 3)] * 9), [4])
    spans = np.array([[0.0, 10], [10, 20], [10, 20], [90, 99]])
    classes = np.array([[0], [1], [3], [2]])
    scores = np.array([0.8, 0.4, 0.4, 0.3])
    _, frequent, rare, isolated = prior.rescore_segments(spans, classes, scores, weight=1)
    assert frequent > 0.4 > rare
    assert isolated == pytest.approx(0.3)


def test_prior_scores_verb_and_noun_transitions_separately():
    videos = [build_sequence((0, 2), (1, 2)), build_sequence((1, 3), (0, 3))] * 9
    prior = TransitionPrior(count_transitions(videos), [2, 2])
    spans = np.array([[0.0, 10], [10, 20], [10, 20], [10, 20]])
    classes = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    scores = np.array([0.9, 0.05, 0.05, 0.05])
    _, both_match, verb_matches, neither_matches = prior.rescore_segments(
        spans, classes, scores, weight=1
    )
    assert both_match > verb_matches > neither_matches


@given(count=st.integers(0, 40), seed=st.integers(0, 999), weight=st.floats(0, 2))
def test_prior_keeps_scores_in_unit_interval(count, seed, weight):
    rng = np.random.default_rng(seed)
    spans = np.sort(rng.uniform(0, 50, (count, 2)))
    scores = rng.uniform(0.001, 1.2, count).clip(0, 1)
    classes = rng.integers(3, size=(count, 1))
    prior = TransitionPrior(count_transitions([build_sequence(0, 1, 2)] * 50), [3])
    rescored = prior.rescore_segments(spans, classes, scores, weight=weight)
    assert ((rescored > 0) & (rescored <= 1)).all()
