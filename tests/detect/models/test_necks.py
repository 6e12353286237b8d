import math

import pytest
import torch

from detect.models import NECKS
from detect.models.detector import Detector
from detect.models.settings import ModelSettings

DIMENSION = 6
LEVEL_COUNT = 5
PADDED_ROW_COUNT = 75


def build_detector(neck_name, **overrides):
    torch.manual_seed(0)
    settings = ModelSettings(detector=neck_name, width=16, levels=LEVEL_COUNT, **overrides)
    model = Detector(settings, DIMENSION, class_count=3).eval()
    for parameter in model.parameters():  # so that the residual branches affect the output
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model.requires_grad_(False)


def assert_padding_invariance(model, row_count):
    features = torch.randn(2, PADDED_ROW_COUNT, DIMENSION)
    unpadded = model(features[:1, :row_count], torch.tensor([row_count]))
    padded = model(features, torch.tensor([row_count, PADDED_ROW_COUNT]))
    point_count = sum(math.ceil(row_count / 2**level) for level in range(LEVEL_COUNT))
    assert unpadded.mask.sum() == point_count
    for name in ("logits", "distances"):
        actual = getattr(padded, name)[0, padded.mask[0]]
        expected = getattr(unpadded, name)[0, unpadded.mask[0]]
        assert torch.allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("row_count", [1, 2, 7, 33, 64])
@pytest.mark.parametrize("neck_name", NECKS)
def test_detector_ignores_padding(neck_name, row_count):
    assert_padding_invariance(build_detector(neck_name), row_count)


@pytest.mark.parametrize(
    "overrides",
    [
        {"projection": "linear"},
        {"attention_window": 4},
        {"attention_window": "full"},
        {"local_kernels": (1, 3)},
        {"local_kernels": ()},
        {"local_convolution": "dense"},
        {"global_layers": 0},
        {"global_layers": 3},
        {"downsampling": "convolution"},
        {"downsampling": "average"},
    ],
    ids=str,
)
def test_glformer_ablation_changes_output_and_ignores_padding(overrides):
    default_model = build_detector("glformer")
    ablated_model = build_detector("glformer", **overrides)
    videos = [torch.randn(PADDED_ROW_COUNT, DIMENSION)]
    default_logits = default_model.predict_videos(videos).logits
    assert not torch.allclose(ablated_model.predict_videos(videos).logits, default_logits)
    assert_padding_invariance(ablated_model, row_count=41)
