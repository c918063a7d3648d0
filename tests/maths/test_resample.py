"""Padding and bicubic resizing: comparisons with independent implementations, and properties."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.testing import assert_close

from cdsr.errors import CdsrError
from cdsr.maths.resample import downsample, pad, resize

seeded = settings(max_examples=25, deadline=None, derandomize=True, database=None)
sides, scales = st.integers(1, 40), st.integers(2, 4)


def make_noise(*shape, dtype=torch.float32):
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=dtype)


@seeded
@given(sides, sides, st.integers(0, 12), st.integers(0, 12))
def test_padding_matches_numpy(height, width, before, after):
    x = make_noise(1, 2, height, width)
    for edges, numpy_mode in {"symmetric": "symmetric", "reflect": "reflect", "replicate": "edge"}.items():
        assert np.array_equal(pad(x, before, after, edges), np.pad(x, [(0, 0)] * 2 + [(before, after)] * 2, numpy_mode))


@pytest.mark.parametrize("factor", [2, 3, 4, Fraction(3, 2), Fraction(1, 2), Fraction(1, 3), Fraction(1, 4)])
def test_resize_matches_pillow_away_from_the_edges(factor):
    x = make_noise(1, 1, 36, 48)
    actual = resize(x, factor)[0, 0]
    expected = Image.fromarray(x[0, 0].numpy()).resize(actual.shape[::-1], Image.Resampling.BICUBIC)
    inner = slice(edge := math.ceil(2 * max(factor, 1)), -edge)
    np.testing.assert_allclose(actual[inner, inner], np.array(expected)[inner, inner], atol=1e-5)


@seeded
@given(sides, sides, scales)
def test_resize_keeps_constant_images_and_commutes_with_flips(height, width, scale):
    x = make_noise(2, 3, height, width)
    assert_close(resize(x.flip(3).mT, scale), resize(x, scale).flip(3).mT)
    assert_close(downsample(resize(torch.full_like(x, 0.3), scale), scale), torch.full_like(x, 0.3))
    assert_close(resize(x, 3)[..., 1::3, 1::3], x)


def test_gradients_pass_gradcheck():
    x = make_noise(1, 1, 4, 5, dtype=torch.float64).requires_grad_()
    for function in (lambda x: resize(x, 3), lambda x: downsample(x, 2)):
        assert torch.autograd.gradcheck(function, x)


def test_autocast_does_not_change_the_result():
    x = make_noise(8, 3, 48, 48)

    def compute():
        return resize(x, 2)

    with torch.autocast("cpu", torch.bfloat16):
        actual = compute()
    assert_close(actual, compute(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda x: resize(x, 0.5), "positive integer or Fraction"),
        (lambda x: resize(x, 2, "wrap"), "unsupported edges"),
        (lambda x: downsample(x, 9), "too small"),
    ],
)
def test_invalid_input_raises_an_error_with_its_cause(call, cause):
    with pytest.raises(CdsrError, match=cause):
        call(make_noise(2, 3, 8, 8))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_resize_keeps_the_dtype(dtype):
    x = make_noise(1, 2, 6, 9)
    assert_close(resize(x.to(dtype), 3), resize(x, 3).to(dtype), rtol=0, atol=max(4 * torch.finfo(dtype).eps, 1e-6))
