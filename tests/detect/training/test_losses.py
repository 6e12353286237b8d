import pytest
import torch
from torchvision.ops import sigmoid_focal_loss

from detect.training.losses import compute_focal_loss, load_boundary_loss
from detect.training.settings import TrainingSettings


def test_focal_loss_matches_torchvision():
    logits = torch.randn(20)
    targets = torch.rand(20)
    expected = sigmoid_focal_loss(logits, targets)
    assert torch.allclose(compute_focal_loss(logits, targets), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("loss_name", "expected"), [("iou", 1 - 2 / 5), ("diou", 1 - 2 / 5 + (1.5 / 5) ** 2)]
)
def test_boundary_loss_matches_definition(loss_name, expected):
    compute_loss = load_boundary_loss(TrainingSettings(boundary_loss=loss_name))
    # [-1, 3] and [-2, 1] have intersection 2, union 5, and centres 1.5 apart.
    loss = compute_loss(torch.tensor([1.0, 3]), torch.tensor([2.0, 1]))
    assert loss.item() == pytest.approx(expected)
