"""Random degradations: their distributions, their priors, and the training batches made with them."""

from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from cdsr.errors import CdsrError
from cdsr.maths.degradation import RESAMPLERS, Degradation, Processing, SharpRegions
from cdsr.maths.degradation_sampling import degrade_batch, sample_degradation
from cdsr.maths.degradation_settings import DEGRADATION_TYPES
from cdsr.maths.psf import normalize_kernel
from cdsr.maths.resample import downsample, quantize


def make_generator(seed=0):
    return torch.Generator().manual_seed(seed)


def make_images(count, height=24, width=24):
    return torch.rand(count, 3, height, width, generator=make_generator(count))


def add_processing(degradation, **settings):
    neutral = dict(resampler_index=0, sharpening=0.0, binarize=False, shared_noise=False, earlier_quality=0.0)
    tensors = {name: torch.tensor([value]) for name, value in (neutral | settings).items()}
    return replace(degradation, processing=Processing(**tensors))


@pytest.mark.parametrize(
    "degradation_type, expected",
    [
        ("bicubic", [15.4962, 0.0, 0.0123]),
        ("isotropic", [6.9274, 6.7864, 0.0123]),
        ("anisotropic", [15.619, 11.2235, 0.692]),
        ("general", [8.7592, 12.9887, 0.3796]),
    ],
)
def test_a_generator_gives_the_values_that_saved_runs_depend_on(degradation_type, expected):
    generator = make_generator()
    hr = torch.rand(8, 3, 48, 48, generator=generator)
    lr, _, prior = degrade_batch(hr, degradation_type, 4, generator)
    actual = [255 * lr.diff().abs().mean().item(), prior.sum().item(), torch.rand(1, generator=generator).item()]
    assert actual == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize("degradation_type, sharp, anisotropic", [("general", 0.2, 0.32), ("real", 0.3, 0.28)])
def test_blur_noise_and_jpeg_have_the_documented_shares(degradation_type, sharp, anisotropic):
    d, limits = sample_degradation(degradation_type, 40_000, 4, make_generator()), DEGRADATION_TYPES[degradation_type]
    shares = torch.stack([d.width == 0, d.width != d.width2, d.noise > 0, d.quality > 0]).float().mean(1)
    assert shares.tolist() == pytest.approx([sharp, anisotropic, 0.45, 0.45], abs=0.01)
    assert (d.quality[d.quality > 0].min(), d.quality.max()) == (limits.min_quality, 98)
    assert d.noise.max() == pytest.approx(limits.max_noise, abs=0.1)


def test_the_steps_of_real_have_the_documented_shares():
    degradation = sample_degradation("real", 40_000, 4, make_generator())
    p = degradation.processing
    assert (p.resampler_index.bincount() / 40_000).tolist() == pytest.approx(
        [0.47, 0.14, 0.09, 0.14, 0.10, 0.02, 0.03, 0.01], abs=0.006
    )
    shares = torch.stack([p.sharpening > 0, p.binarize, p.shared_noise, p.earlier_quality > 0]).float().mean(1)
    assert shares.tolist() == pytest.approx([0.09, 0.105, 0.25, 0.135], abs=0.006)
    assert not degradation.width[p.binarize | (p.sharpening > 0)].any()
    assert degradation.quality[p.earlier_quality > 0].all()


@pytest.mark.parametrize(
    "settings, quality, expected_blur, effective_quality",
    [
        ({}, 0, 0.5, 0),
        ({"resampler_index": 4}, 0, 0.34, 0),
        ({"resampler_index": 7}, 0, 2.3, 0),
        ({"sharpening": 0.5}, 0, 0.05, 0),
        ({"earlier_quality": 60.0}, 80, 0.5, 60),
        ({"earlier_quality": 35.0}, 30, 0.5, 10),
    ],
)
def test_the_prior_is_the_one_that_the_pretrained_weights_learned(settings, quality, expected_blur, effective_quality):
    prior = add_processing(Degradation.of(4, 2, quality=quality), **settings).to_vector()
    compression = 2 * (1 - effective_quality / 105) ** 0.5 * (quality > 0)
    assert prior[0].tolist() == pytest.approx([expected_blur, 0, 0, 0, compression], abs=1e-6)


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("index", range(len(RESAMPLERS)))
def test_a_resampler_keeps_flat_images_and_does_not_shift(index, scale):
    degradation, hr = add_processing(Degradation.of(scale), resampler_index=index), make_images(1, 36, 48)
    assert_close(degradation(0 * hr + 0.3, None, False), downsample(0 * hr + 0.3, scale))
    assert_close(degradation(hr.flip(2, 3), None, False), degradation(hr, None, False).flip(2, 3))


def test_neutral_processing_is_the_classical_model():
    degradation, hr = Degradation.of(3, 2, 1, 30, noise=5), make_images(2, 30, 45)
    assert_close(add_processing(degradation)(hr, make_generator(), False), degradation(hr, make_generator(), False))


def test_only_a_two_tone_image_is_binarized_and_its_prior_says_so():
    hr = make_images(2)
    hr[0] = (torch.arange(24) // 7 % 2).float()
    lr, _, prior = add_processing(Degradation.of(2), binarize=True).make_batch(hr)
    assert lr[0].unique().tolist() == [0, 1] and len(lr[1].unique()) > 50
    assert prior[:, 0].tolist() == pytest.approx([-0.4, 0])


def test_a_grey_image_gets_grey_noise():
    lr = add_processing(Degradation.of(2, noise=10))(torch.full((1, 3, 64, 64), 0.5), make_generator())
    assert torch.equal(lr[:, 0], lr[:, 2]) and 255 * lr.std() == pytest.approx(10, abs=0.7)


def test_a_sharp_region_is_in_the_ground_truth_and_is_not_blurred():
    hr, overlay = make_images(2), make_images(1)
    regions = SharpRegions(slice(1, None), torch.ones(1, 1, 24, 24), overlay)
    lr, ground_truth, _ = Degradation.of(2, 2).make_batch(hr, None, False, regions)
    assert_close(ground_truth, torch.cat([hr[:1], overlay]))
    assert_close(lr, torch.cat([Degradation.of(2, 2)(hr[:1], None, False), downsample(overlay, 2).clamp(0, 1)]))


def test_overlays_and_fading_reach_their_shares_in_batches_of_one_too():
    hr, generator = make_images(1, 16, 16), make_generator()
    changed = [not degrade_batch(hr, "real", 4, generator, fade=0).hr.equal(hr) for _ in range(200)]
    assert sum(changed) / 200 == pytest.approx(0.1, abs=0.05)  # the other sharp regions leave the ground truth as it is
    hr = make_images(2000, 8, 8)
    gains = degrade_batch(hr, "bicubic", 4, generator, fade=0.2).hr.std((1, 2, 3)) / hr.std((1, 2, 3))
    assert (gains < 1).float().mean() == pytest.approx(0.2, abs=0.025) and gains.min() == pytest.approx(0.1, abs=0.005)


@pytest.mark.parametrize("shape", [(1, 4, 4), (7, 9, 50), (12, 43, 30)])
@pytest.mark.parametrize("degradation_type", DEGRADATION_TYPES)
def test_a_batch_follows_from_its_seed_and_mutates_nothing(degradation_type, shape):
    (count, height, width), hr, state = shape, make_images(*shape), torch.get_rng_state()
    first, again = (degrade_batch(hr, degradation_type, 4, make_generator()) for _ in range(2))
    assert_close(first, again, atol=0, rtol=0)
    assert first.lr.shape == (count, 3, height // 4, width // 4) and first.prior.shape == (count, 5)
    assert first.hr.shape == (count, 3, height // 4 * 4, width // 4 * 4) and torch.equal(first.lr, quantize(first.lr))
    assert torch.equal(hr, make_images(*shape)) and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("degradation_type", DEGRADATION_TYPES)
def test_without_rounding_only_jpeg_gives_8_bit_levels(degradation_type):
    lr, _, prior = degrade_batch(make_images(16), degradation_type, 2, make_generator(), round_to_8_bits=False)
    assert (lr == quantize(lr)).flatten(1).all(1).tolist() == (prior[:, 4] > 0).tolist()
    assert lr.min() >= 0 and lr.max() <= 1


@pytest.mark.parametrize("degradation_type", ["bicubic", "isotropic"])
def test_a_kernel_replaces_the_sampled_blur(degradation_type):
    hr, kernel = make_images(3), normalize_kernel(torch.ones(5, 5).tril())
    batch = degrade_batch(hr, degradation_type, 2, make_generator(), kernel=kernel, round_to_8_bits=False)
    assert_close(batch, Degradation.of(2, kernel=kernel).make_batch(hr, round_to_8_bits=False))


class MetaGenerator(torch.Generator):
    device = torch.device("meta")


class HostTensorDetector(TorchDispatchMode):
    """Fails on any operation that has both a host tensor and a device tensor, or that builds a tensor from a list."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        tensors = [x for x in (*args, result) if isinstance(x, torch.Tensor) and x.ndim]
        assert len({x.device for x in tensors}) <= 1 and "lift_fresh" not in str(function), function
        return result


@pytest.mark.parametrize("degradation_type", DEGRADATION_TYPES)
def test_a_batch_on_a_device_needs_no_synchronization_or_copy(degradation_type, monkeypatch):
    """Meta tensors have no values, so reading one on the host raises an error."""
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: nullcontext())  # it has no meta form
    hr = torch.empty(1000, 3, 280, 280, device="meta")
    degrade_batch(hr, degradation_type, 4, MetaGenerator())  # caches the constants
    with HostTensorDetector():
        batch = degrade_batch(hr, degradation_type, 4, MetaGenerator())
    assert batch.lr.shape == (1000, 3, 70, 70) and all(x.is_meta for x in batch)


@pytest.mark.parametrize("degradation_type", DEGRADATION_TYPES)
def test_the_steps_for_a_gpu_give_the_values_of_those_for_a_cpu(degradation_type, monkeypatch):
    hr, degradation = make_images(16, 40, 48), sample_degradation(degradation_type, 16, 2, make_generator())
    expected = degradation.make_batch(hr, make_generator())
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    actual = degradation.make_batch(hr, make_generator())
    assert (actual.lr - expected.lr).abs().mean() < 0.02 / 255 and torch.equal(actual.prior, expected.prior)


@pytest.mark.parametrize(
    "hr, cause", [(torch.rand(5, 1, 8, 8), "needs 3 channels, not 1"), (torch.rand(5, 3, 3, 8), "too small")]
)
def test_unusable_images_are_refused(hr, cause):
    with pytest.raises(CdsrError, match=cause):
        degrade_batch(hr, "real", 4)
