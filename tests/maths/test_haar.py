"""The Haar transform: comparisons with independent implementations, and properties."""

import numpy as np
import pytest
import pywt
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from cdsr.errors import CdsrError
from cdsr.maths.haar import dwt, idwt

seeded = settings(max_examples=25, deadline=None, derandomize=True, database=None)
sides = st.integers(1, 40)


def make_noise(*shape, dtype=torch.float32):
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=dtype)


@seeded
@given(sides, sides, st.integers(1, 3))
def test_haar_matches_pywavelets_at_any_size_and_depth(height, width, levels):
    x = make_noise(2, 3, height, width)
    expected = x.numpy()
    for _ in range(levels):
        approximation, details = pywt.dwt2(expected, "haar")
        expected = np.concatenate([approximation, *details], 1)
    assert_close(dwt(x, levels), torch.from_numpy(expected))
    assert_close(idwt(dwt(x, levels), levels)[..., :height, :width], x)


@seeded
@given(st.integers(1, 6), st.integers(1, 6), st.integers(0, 3))
def test_haar_keeps_energy_in_any_memory_layout(height, width, levels):
    x = make_noise(2, 3, height << levels, width << levels, dtype=torch.float64)
    bands = dwt(x.contiguous(memory_format=torch.channels_last), levels)
    assert_close(bands.square().sum(), x.square().sum())
    assert_close(idwt(bands.contiguous(memory_format=torch.channels_last), levels), x)


def test_gradients_pass_gradcheck():
    x = make_noise(1, 1, 4, 5, dtype=torch.float64).requires_grad_()
    for function in (dwt, lambda x: idwt(x.view(1, 4, 1, 5))):
        assert torch.autograd.gradcheck(function, x)


def test_autocast_does_not_change_the_result():
    x = make_noise(8, 3, 48, 48)

    def compute():
        return idwt(dwt(x))

    with torch.autocast("cpu", torch.bfloat16):
        actual = compute()
    assert_close(actual, compute(), rtol=0, atol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_cuda_matches_the_cpu():
    x = make_noise(8, 3, 64, 64)
    assert_close(dwt(x.cuda()).cpu(), dwt(x))


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda x: idwt(x), "multiple of 4 channels"),
    ],
)
def test_invalid_input_raises_an_error_with_its_cause(call, cause):
    with pytest.raises(CdsrError, match=cause):
        call(make_noise(2, 3, 8, 8))
