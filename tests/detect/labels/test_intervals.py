import numpy as np

from detect.labels.intervals import subtract_gaps


def test_subtract_gaps_splits_spans_and_drops_short_remainders():
    spans = np.array([[0, 5], [20, 500], [9.5, 610.5], [4, 620], [8, 10.5], [700, 701]], float)
    parts = subtract_gaps(spans, [(10, 610)])
    assert parts.indices.tolist() == [0, 3, 3, 4, 5]
    assert parts.spans.tolist() == [[0, 5], [4, 10], [610, 620], [8, 10], [700, 701]]
