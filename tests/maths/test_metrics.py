"""PSNR and SSIM: comparisons with independent implementations, and properties."""

import math

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torch.testing import assert_close

from cdsr.errors import CdsrError
from cdsr.files.samples import load_sample
from cdsr.maths import fast_metrics, metrics
from cdsr.maths.metrics import SKIMAGE_WINDOW
from cdsr.maths.resample import quantize

pytestmark = pytest.mark.parametrize(
    "psnr, ssim",
    [(metrics.psnr, metrics.ssim), (fast_metrics.compute_psnr, fast_metrics.compute_ssim)],
    ids=["plain", "fast"],
)
seeded = settings(max_examples=25, deadline=None, derandomize=True, database=None)


def make_noise(*shape, dtype=torch.float32):
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=dtype)


@seeded
@given(st.integers(19, 110), st.integers(19, 110), st.integers(0, 4))
@example(299, 451, 4)  # several chunks
def test_scores_match_scikit_image(psnr, ssim, height, width, shave):
    hr = load_sample("cat")[..., :height, :width]
    sr = hr + (make_noise(*hr.shape) - 0.5) / 4
    arrays = (quantize(image)[0].permute(1, 2, 0).double().numpy() for image in (hr, sr))
    x, y = (rgb2ycbcr(array)[shave : height - shave, shave : width - shave, 0] for array in arrays)
    gaussian = structural_similarity(x, y, data_range=255, gaussian_weights=True, use_sample_covariance=False)
    assert psnr(sr, hr, shave).item() == pytest.approx(peak_signal_noise_ratio(x, y, data_range=255), abs=1e-4)
    assert ssim(sr, hr, shave).item() == pytest.approx(gaussian, abs=1e-5)
    flat = structural_similarity(x, y, data_range=255)
    assert ssim(sr, hr, shave, SKIMAGE_WINDOW).item() == pytest.approx(flat, abs=1e-5)


def test_scores_are_symmetric_per_image_and_perfect_for_a_copy(psnr, ssim):
    x = make_noise(3, 3, 20, 50).requires_grad_()
    y = x.detach() ** 2
    for score, perfect in ((psnr, math.inf), (ssim, 1)):
        assert_close(score(x, y), torch.cat([score(y[i : i + 1], x[i : i + 1]) for i in range(3)]))
        assert (score(x, x) == perfect).all()


def test_autocast_does_not_change_the_result(psnr, ssim):
    x = make_noise(8, 3, 48, 48)

    def compute():
        return ssim(x, x.flip(0))

    with torch.autocast("cpu", torch.bfloat16):
        actual = compute()
    assert_close(actual, compute(), rtol=0, atol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_cuda_matches_the_cpu(psnr, ssim):
    x = make_noise(8, 3, 64, 64)
    assert_close(ssim(x.cuda(), x.flip(0).cuda()).cpu(), ssim(x, x.flip(0)))


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda psnr, ssim, x: psnr(x, x[:1]), "cannot compare"),
        (lambda psnr, ssim, x: psnr(x, x, 4), "must leave 1×1"),
        (lambda psnr, ssim, x: psnr(x.byte(), x.byte()), "must be floats"),
        (lambda psnr, ssim, x: ssim(x, x), "must leave 11×11"),
    ],
)
def test_bad_input_is_named(psnr, ssim, call, cause):
    with pytest.raises(CdsrError, match=cause):
        call(psnr, ssim, make_noise(2, 3, 8, 8))


@pytest.mark.parametrize("bit_depth, error", [(8, 0), (12, 1 / 4095), (None, 3e-4)])
def test_bit_depth_decides_the_rounding(psnr, ssim, bit_depth, error):
    hr = torch.full((1, 3, 12, 12), 0.2)  # a whole level at 8 and at 12 bits
    expected = -20 * math.log10(error * 219 / 255) if error else math.inf
    assert psnr(hr + 3e-4, hr, bit_depth=bit_depth).item() == pytest.approx(expected, abs=0.01)
    assert ssim(hr + 3e-4, hr, bit_depth=bit_depth).item() == pytest.approx(1, abs=1e-5)
