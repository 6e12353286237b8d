import pytest
import torch

from detect.training.muon import orthogonalize_matrices


@pytest.mark.parametrize("shape", [(2, 16, 48), (2, 48, 16)])
def test_orthogonalize_matrices_approximates_polar_factor(shape):
    matrices = 100 * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    singular_values = left.mT @ orthogonalize_matrices(matrices) @ right.mT
    assert torch.allclose(singular_values, torch.eye(16), atol=0.35)
