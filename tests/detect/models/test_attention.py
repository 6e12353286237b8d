import torch
from torch.nn.functional import scaled_dot_product_attention

from detect.models.attention import compute_local_attention, compute_window_attention


def test_window_attention_matches_full_attention_over_adjacent_windows():
    query, key, value = torch.randn(3, 1, 31, 8)
    window_indices = torch.arange(31) // 9
    is_allowed = (window_indices[:, None] - window_indices).abs() <= 1
    expected = scaled_dot_product_attention(query, key, value, is_allowed)
    mask = torch.ones(1, 31, 1, dtype=bool)
    actual = compute_window_attention(query, key, value, mask, head_count=1, window_rows=9)
    assert torch.allclose(actual, expected, atol=1e-5)


def test_local_attention_matches_banded_full_attention():
    query, key, value = torch.randn(3, 2, 70, 8)
    is_allowed = (torch.arange(70)[:, None] - torch.arange(70)).abs() <= 4
    head_inputs = [tensor.unflatten(2, (2, 4)).transpose(1, 2) for tensor in (query, key, value)]
    expected = scaled_dot_product_attention(*head_inputs, is_allowed).transpose(1, 2).flatten(2)
    mask = torch.ones(2, 70, 1, dtype=bool)
    actual = compute_local_attention(query, key, value, mask, head_count=2, radius_rows=4)
    assert torch.allclose(actual, expected, atol=1e-5)
