"""The degradation model: comparisons with independent implementations, and properties."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, signal
from torch.testing import assert_close

from cdsr.errors import CdsrError
from cdsr.evaluation.protocols import KERNELS
from cdsr.maths.degradation import Degradation
from cdsr.maths.degradation_sampling import sample_degradation
from cdsr.maths.degradation_settings import DEGRADATION_TYPES
from cdsr.maths.degradation_steps import blur, gaussian_kernel
from cdsr.maths.fast_blur import blur_and_downsample, blur_by_fft
from cdsr.maths.psf import fit_gaussian, normalize_kernel
from cdsr.maths.resample import downsample, quantize

seeded = settings(max_examples=25, deadline=None, derandomize=True, database=None)
sides = st.integers(1, 40)


def make_generator(number=0):
    return torch.Generator().manual_seed(number)


def make_image(*shape, dtype=torch.float32):
    return torch.rand(shape, generator=make_generator(sum(shape)), dtype=dtype)


def test_degradation_matches_the_released_code(shared):
    reference = np.load(shared / "reference" / "degradation.npz")
    hr = torch.from_numpy(reference["hr"]) / 255
    names = [name for name in reference if name.startswith("x")]
    assert len(names) >= 12
    for name in names:
        scale, degradation_type, value = name[1:].split("_")
        degradation = Degradation.of(
            int(scale), *(KERNELS[int(value) - 1] if degradation_type == "aniso" else [float(value)])
        )
        difference = ((degradation(hr) * 255).round() - torch.from_numpy(reference[name])).abs()
        assert difference.max() <= 1 and (difference == 0).float().mean() > 0.99, name
    for number, kernel in enumerate(gaussian_kernel(*torch.tensor(KERNELS).T), 1):
        np.testing.assert_allclose(kernel, reference[f"kernel_{number}"].squeeze(), atol=1e-6)


def test_blur_matches_scipy():
    x, kernel = make_image(1, 1, 7, 30), gaussian_kernel(*torch.tensor([[4], [1.5], [120]]))
    np.testing.assert_allclose(blur(x, kernel)[0, 0], ndimage.convolve(x[0, 0], kernel[0], mode="mirror"), atol=1e-6)


@seeded
@given(sides, sides, st.integers(1, 5), st.sampled_from(["isotropic", "anisotropic"]), st.sampled_from([1, 6]))
def test_the_folded_blur_matches_the_definition(height, width, scale, degradation_type, count):
    x, d = (
        make_image(6, 3, height * scale, width * scale),
        sample_degradation(degradation_type, count, scale, make_generator(height)),
    )
    kernel = gaussian_kernel(d.width, d.width2, d.angle)
    assert_close(
        blur_and_downsample(x, kernel, scale, degradation_type == "isotropic"), downsample(blur(x, kernel), scale)
    )


@seeded
@given(sides, sides, st.integers(0, 16))
def test_blur_is_a_convolution_for_any_odd_kernel(height, width, radius):
    x, kernel = make_image(1, 1, height, width), normalize_kernel(make_image(2 * radius + 1, 2 * radius + 1))
    padded = np.pad(x[0, 0], radius, "reflect")
    expected = signal.convolve2d(padded, kernel, "valid")
    for function in blur, blur_by_fft:
        np.testing.assert_allclose(function(x, kernel[None])[0, 0], expected, atol=1e-5)


@seeded
@given(st.integers(1, 12), st.integers(1, 12))
def test_a_symmetric_kernel_of_any_size_does_not_shift_the_image(height, width):
    psf = make_image(height, width)
    kernel = normalize_kernel(psf + psf.flip(0, 1))
    assert len(kernel) == kernel.shape[1] and len(kernel) % 2 == 1 and kernel.sum() == pytest.approx(1)
    assert_close(kernel, kernel.flip(0, 1))


@pytest.mark.parametrize("origin", [9, 9.5, 10])
def test_an_even_kernel_blurs_as_the_odd_one_does_in_each_convention(origin):
    profile = torch.exp(-((torch.arange(20) - origin) ** 2) / (2 * 1.5**2))
    x, even = make_image(1, 3, 48, 48), Degradation.of(2, kernel=profile[:, None] * profile)
    assert_close(even(x, None, False), Degradation.of(2, 1.5)(x, None, False), atol=0.25 / 255, rtol=0)


@seeded
@given(st.floats(0.8, 3), st.floats(0.8, 3), st.floats(0, 180), st.integers(2, 4))
def test_a_gaussian_psf_has_the_prior_of_its_settings(width, width2, angle, scale):
    gaussian = Degradation.of(scale, width, width2, angle)
    kernel = gaussian_kernel(gaussian.width, gaussian.width2, gaussian.angle)[0]
    assert_close(Degradation.of(scale, kernel=kernel).to_vector(), gaussian.to_vector(), atol=0.01, rtol=0.02)


def test_a_noise_floor_barely_changes_the_fitted_gaussian():
    kernel = torch.nn.functional.pad(gaussian_kernel(*torch.tensor([[2.0], [2], [0]]))[0], [20] * 4)
    width, width2, _ = fit_gaussian(normalize_kernel(kernel + 1e-5 * make_image(61, 61)), 4)
    assert (width, width2) == pytest.approx((2, 2), abs=0.1)  # the second moments give 3.1
    assert fit_gaussian(torch.ones(1, 1), 4)[:2] == pytest.approx((0, 0), abs=1e-6)


@pytest.mark.parametrize("degradation_type", DEGRADATION_TYPES)
def test_a_seed_repeats_a_degradation_and_leaves_the_global_state(degradation_type):
    x, state = make_image(8, 3, 50, 43), torch.get_rng_state()
    first, again = (
        sample_degradation(degradation_type, 8, 4, generator)(x, generator)
        for generator in (make_generator(), make_generator())
    )
    assert first.shape == (8, 3, 12, 10) and torch.equal(first, again) and torch.equal(first, quantize(first))
    assert torch.equal(state, torch.get_rng_state())


def test_each_image_of_a_batch_gets_its_own_settings():
    x, rows = make_image(3, 3, 64, 64), torch.tensor([[0, 0, 0, 0, 0], [3, 1, 40, 0, 0], [2, 2, 0, 0, 50]])
    alone = torch.cat([Degradation.of(2, *row)(image[None]) for image, row in zip(x, rows, strict=True)])
    assert (Degradation.of(2, *rows.T)(x) != alone).float().mean() < 0.002


def test_autocast_does_not_change_the_result():
    x = make_image(8, 3, 48, 48)

    def compute():
        return [
            sample_degradation(degradation_type, 8, 2, make_generator())(x, make_generator())
            for degradation_type in ("isotropic", "general")
        ]

    with torch.autocast("cpu", torch.bfloat16):
        actual = compute()
    assert_close(actual, compute(), rtol=0, atol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_cuda_matches_the_cpu():
    x = make_image(8, 3, 64, 64)
    for degradation_type in DEGRADATION_TYPES:
        on_cpu, on_cuda = (
            sample_degradation(degradation_type, 8, 4, make_generator())(image, make_generator())
            for image in (x, x.cuda())
        )
        assert on_cuda.is_cuda and (on_cpu - on_cuda.cpu()).abs().mean() < 0.3 / 255


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda x: Degradation.of(4, -1), "width must be 0 or more, not -1"),
        (lambda x: Degradation.of(4, math.nan), "width must be 0 or more, not nan"),
        (lambda x: Degradation.of(4, 1, torch.tensor([1, math.inf])), "width2 must be 0 or more, not inf"),
        (lambda x: Degradation.of(4, angle=math.nan), "angle must be"),
        (lambda x: Degradation.of(4, noise=-2), "noise must be"),
        (lambda x: Degradation.of(4, quality=101), "quality must be"),
        (lambda x: Degradation.of(4, 1, kernel=torch.ones(3, 3)), "either kernel, or width"),
        (lambda x: Degradation.of(0), "scale must be a whole number"),
        (lambda x: Degradation.of(2.5), "scale must be a whole number"),
        (lambda x: Degradation.of(4)(x[..., :3]), "3×8 pixels is too small to downsample by 4"),
        (lambda x: Degradation.of(4)(x.byte()), "must be floats"),
        (lambda x: sample_degradation("isotropic", 3, 4)(x), "settings for 3 images, but 2"),
        (lambda x: sample_degradation("motion", 3, 4), "unsupported degradation"),
        (lambda x: Degradation.of(2, quality=50)(x[:, :1]), "JPEG needs 3 channels"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(CdsrError, match=cause):
        call(make_image(2, 3, 8, 8))
