import pandas as pd

from detect.labels.coverage import ALL_CLASSES, clip_to_marks


def create_table(*rows):
    return pd.DataFrame(rows, columns=["video", "start", "end", "label"])


def list_rows(table):
    return [tuple(row) for row in table.itertuples(index=False)]


def test_clip_to_marks_splits_segments_at_interval_edges():
    marks = create_table(("a", 10, 20, ALL_CLASSES), ("a", 30, 40, ALL_CLASSES))
    segments = create_table(
        ("a", 15, 35, "walk"), ("b", 0, 5, "walk"), ("a", 11, 12, "sit"), ("a", 20, 30, "sit")
    )
    assert list_rows(clip_to_marks(segments, marks)) == [
        ("a", 15, 20, "walk", True, 0.25),
        ("a", 30, 35, "walk", True, 0.25),
        ("b", 0, 5, "walk", False, 1),
        ("a", 11, 12, "sit", False, 1),
    ]


def test_clip_to_marks_joins_adjacent_marks_of_a_class():
    marks = create_table(("a", 0, 10, ALL_CLASSES), ("a", 10, 20, "walk"))
    segments = create_table(("a", 5, 15, "walk"), ("a", 5, 15, "sit"))
    assert list_rows(clip_to_marks(segments, marks)) == [
        ("a", 5, 15, "walk", False, 1),
        ("a", 5, 10, "sit", True, 0.5),
    ]


def test_clip_to_marks_keeps_point_on_an_edge():
    marks = create_table(("a", 0, 10, "peck"))
    segments = create_table(("a", 10, 10, "peck"), ("a", 11, 11, "peck"), ("a", 5, 5, "call"))
    assert list_rows(clip_to_marks(segments, marks)) == [("a", 10, 10, "peck", False, 1)]
