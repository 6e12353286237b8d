import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detect.inference.candidates import Candidates
from detect.inference.confidence import ConfidenceSelector
from detect.labels.exclusivity import Exclusivity, FillingGroup, learn_exclusivity
from detect.labels.records import Annotations

THRESHOLD = 0.4
DURATION_SECONDS = 100
POSTURES_AND_CALL = ((0, 1), (0, 1), (2,))
CANDIDATE_ROWS = st.lists(
    st.tuples(st.integers(0, 79), st.integers(1, 20), st.integers(0, 2), st.floats(0.01, 1)),
    min_size=1,
    max_size=30,
)


def select_confident(rows, *, class_thresholds=(THRESHOLD,) * 3, filling_groups=()):
    """Each row is (start, length, class, score). Return the confident candidates by time."""
    starts, lengths, columns, scores = np.array(rows, float).T
    spans = np.stack([starts, starts + lengths], axis=1)
    exclusivity = Exclusivity(exclusive_classes=POSTURES_AND_CALL, filling_groups=filling_groups)
    selector = ConfidenceSelector(THRESHOLD, class_thresholds, exclusivity)
    candidates = Candidates(spans, columns.astype(int)[:, None], scores).sort_by_score()
    ranked = selector.select_confident(candidates, DURATION_SECONDS)
    assert len(ranked.scores) == len(rows)
    confident = ranked[ranked.scores >= THRESHOLD]
    return confident[np.argsort(confident.spans[:, 0])]


def learn_from_rows(rows, mark_rows=()):
    segments, marks = (
        pd.DataFrame(table_rows, columns=["start", "end", "label"]).assign(video="v")
        for table_rows in (rows, mark_rows)
    )
    annotations = Annotations(segments, {"v": ""}, marks=marks)
    return learn_exclusivity(annotations, {"v": DURATION_SECONDS})


def test_selection_trims_or_rejects_only_exclusive_classes():
    confident = select_confident(
        [(10, 10, 0, 0.9), (18, 10, 1, 0.8), (9, 9, 1, 0.7), (12, 4, 2, 0.5)]
    )
    assert confident.spans.tolist() == [[10, 19], [12, 16], [19, 28]]
    assert confident.scores.tolist() == pytest.approx([0.9, 0.5, 0.8])


def test_selection_keeps_better_detection_inside_longer_one():
    confident = select_confident([(10, 1, 1, 0.9), (0, 22, 0, 0.6)])
    assert confident.spans.tolist() == [[10, 11], [11, 22]]


def test_selection_applies_threshold_of_each_class():
    rows = [(0, 5, 0, 0.5), (10, 5, 1, 0.15), (20, 5, 1, 0.05)]
    confident = select_confident(rows, class_thresholds=(0.6, 0.1, 0.4))
    assert confident.spans.tolist() == [[10, 15]]


@given(rows=CANDIDATE_ROWS, fills_edges=st.booleans())
def test_filling_classes_partition_the_time(rows, fills_edges):
    group = FillingGroup(classes=(0, 1), fills_edges=fills_edges, repeating_classes=(1,))
    confident = select_confident([*rows, (40, 5, 0, 0.9)], filling_groups=(group,))
    spans = confident.spans[confident.classes[:, 0] < 2]
    assert (spans[1:, 0] == spans[:-1, 1]).all()
    assert (spans[:, 1] > spans[:, 0]).all()
    columns = confident.classes[confident.classes[:, 0] < 2, 0]
    assert (columns[1:] + columns[:-1] > 0).all()  # class 0 never follows itself
    if fills_edges:
        assert (spans[0, 0], spans[-1, 1]) == (0, DURATION_SECONDS)


def test_learn_exclusivity_separates_postures_from_overlapping_class():
    postures = [(start, start + 10.1, "ab"[start // 10 % 2]) for start in range(0, 100, 10)]
    calls = [(start, start + 3, "call") for start in range(2, 100, 10)]
    exclusivity = learn_from_rows([*postures, *calls, (5, 5, "peck")])
    assert exclusivity.exclusive_classes == (*POSTURES_AND_CALL, ())
    assert exclusivity.filling_groups == (
        FillingGroup(classes=(0, 1), fills_edges=True, repeating_classes=()),
    )


def test_learn_exclusivity_does_not_fill_around_adjacent_phases():
    exclusivity = learn_from_rows([(40, 50, "a"), (50, 60, "b")])
    assert exclusivity.exclusive_classes == ((0, 1), (0, 1))
    assert exclusivity.filling_groups == ()


def test_learn_exclusivity_needs_time_labelled_for_both_classes():
    exclusivity = learn_from_rows([(5, 45, "a"), (55, 95, "b")], [(0, 50, "a"), (50, 100, "b")])
    assert exclusivity.exclusive_classes == ((0,), (1,))
    assert exclusivity.filling_groups == ()


@pytest.mark.parametrize(("a_end", "expected_count"), [(14, 0), (20, 1)])
def test_learn_exclusivity_measures_filling_where_all_classes_are_labelled(a_end, expected_count):
    rows = [(0, 12, "b"), (12, a_end, "a"), (20, 30, "b"), (50, 55, "a"), (70, 75, "a")]
    exclusivity = learn_from_rows(rows, [(0, 100, "a"), (0, 30, "b")])
    assert len(exclusivity.filling_groups) == expected_count
