from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from detect.models.detector import Detector
from detect.models.settings import ModelSettings
from detect.training.examples import Example
from detect.training.targets import assign_targets

ROW_COUNT = 200
CLASS_COUNT = 3


class PositivePoints(NamedTuple):
    classes: torch.Tensor
    spans: np.ndarray


@pytest.fixture(scope="module")
def predictions():
    model = Detector(ModelSettings(width=16, levels=5), 6, CLASS_COUNT).requires_grad_(False)
    return model.predict_videos([torch.zeros(ROW_COUNT, 6)])


def find_positive_points(predictions, *, spans, classes):
    example = Example(ROW_COUNT, np.array(spans, float), np.array(classes)[:, None])
    targets = assign_targets(predictions, [example], CLASS_COUNT)
    is_positive = targets.classes[0].any(1) & predictions.mask[0]
    offsets = targets.distances[0, is_positive] * torch.tensor([-1, 1])
    target_spans = predictions.positions[is_positive, None] + offsets
    return PositivePoints(targets.classes[0, is_positive], target_spans.numpy())


@given(start=st.floats(-1, ROW_COUNT - 1), length=st.floats(0.01, ROW_COUNT))
def test_assign_targets_gives_every_action_a_positive_point(predictions, start, length):
    span = [start, min(start + length, ROW_COUNT)]
    points = find_positive_points(predictions, spans=[span], classes=[0])
    # An action that contains no row is extended to the nearest one.
    tolerance_rows = 0.02 if length > 2 and start < ROW_COUNT - 3 else 1.02
    assert len(points.spans)
    assert np.abs(points.spans - span).max() < tolerance_rows


def test_assign_targets_selects_all_labels_of_shortest_action(predictions):
    spans = [[10, 20], [10, 20], [8, 22]]
    points = find_positive_points(predictions, spans=spans, classes=[0, 1, 2])
    is_shortest = points.spans[:, 0] == 10
    assert is_shortest.any()
    assert (points.classes[is_shortest] == torch.tensor([1, 1, 0])).all()
