"""Window attention against a per-pixel definition that neither partitions nor rolls."""

import random

import pytest
import torch
import torch.nn.functional as F

from cdsr.layers.attention import WindowAttention, compute_channel_attention


def attend_by_definition(layer, q, k, v):
    """Attention between all pixels of the padded image, with every pair outside a shifted window excluded."""
    (_, height, width, _), side = q.shape, max(layer.window)
    q, k, v = (F.pad(x, (0, 0, 0, -width % side, 0, -height % side)) for x in (q, k, v))
    coordinates = torch.cartesian_prod(torch.arange(q.shape[1]), torch.arange(q.shape[2]))
    window_indices = (coordinates - torch.tensor(layer.shift)) // torch.tensor(layer.window)
    same_window = (window_indices[:, None] == window_indices).all(2)
    bias = layer.position((coordinates[:, None] - coordinates).float()).permute(2, 0, 1)
    heads = (x.flatten(1, 2).unflatten(2, (layer.heads, -1)).transpose(1, 2) for x in (q, k, v))
    attended = F.scaled_dot_product_attention(*heads, bias.masked_fill(~same_window, -torch.inf))
    return attended.transpose(1, 2).reshape(v.shape)[:, :height, :width]


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("window", [(2, 8), (8, 2), (4, 4), (3, 9), (1, 5), (1, 1)])
@torch.no_grad()
def test_window_attention_matches_its_definition(window, shifted):
    torch.manual_seed(0)
    layer, rng = WindowAttention(2, window, shifted, hidden=3), random.Random(0)
    for _ in range(5):
        q, k, v = torch.randn(3, rng.randint(1, 3), rng.randint(1, 17), rng.randint(1, 17), 6)
        torch.testing.assert_close(layer(q, k, v), attend_by_definition(layer, q, k, v))


def test_channel_attention_is_invariant_to_gains_of_q_and_k_and_equivariant_to_pixel_order():
    torch.manual_seed(0)
    (q, k, v), temperature, gains = torch.randn(3, 2, 5, 7, 12), 5 * torch.rand(3, 1, 1), torch.rand(12) + 0.1
    expected = compute_channel_attention(q, k, v, temperature)
    torch.testing.assert_close(compute_channel_attention(q * gains, k / gains, v, temperature), expected)
    flipped = compute_channel_attention(q.flip(1), k.flip(1), v.flip(1), temperature)
    torch.testing.assert_close(flipped, expected.flip(1))
