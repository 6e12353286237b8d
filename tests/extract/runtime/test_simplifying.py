import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from extract.runtime.folding import fold_batch_norm
from extract.runtime.stems import widen_stems


def randomize_batch_norms(module):
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for tensor in (layer.running_mean, layer.running_var, layer.weight, layer.bias):
                tensor.data.uniform_(0.5, 1.5)
    return module.eval().requires_grad_(False)


@pytest.mark.parametrize(
    ("model_name", "has_norm_subclasses"), [("test_resnet", False), ("test_efficientnet", True)]
)
def test_fold_batch_norm_returns_equivalent_copy(model_name, has_norm_subclasses):
    torch.manual_seed(0)
    model = randomize_batch_norms(timm.create_model(model_name))
    example, inputs = torch.randn(2, 1, 3, 64, 64)
    expected = model(inputs)
    folded_model = fold_batch_norm(model, example)
    assert (folded_model(inputs) - expected).norm() < 1e-5 * expected.norm()
    has_norms = any(isinstance(layer, nn.BatchNorm2d) for layer in folded_model.modules())
    assert has_norms == has_norm_subclasses
    assert model(inputs).equal(expected)


def test_fold_batch_norm_rejects_convolution_with_skip_connection():
    class SkipConnection(nn.Sequential):
        def forward(self, inputs):
            conv, norm = self
            features = conv(inputs)
            return features + norm(features)

    model = randomize_batch_norms(SkipConnection(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4)))
    assert fold_batch_norm(model, torch.ones(1, 3, 4, 4)) is None


@given(st.integers(3, 8), st.integers(0, 3), st.integers(8, 21), st.booleans())
def test_widened_stem_matches_original(kernel_size, padding, width, has_bias):
    torch.manual_seed(0)
    conv = nn.Conv3d(3, 8, kernel_size, (1, 2, 2), padding, bias=has_bias)
    inputs = torch.randn(2, 3, 9, 9, width)
    model = nn.Sequential(conv)
    widen_stems(model)
    assert model[0] is not conv
    assert torch.allclose(model(inputs), conv(inputs), atol=1e-5)
