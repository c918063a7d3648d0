"""Local attribution maps: completeness, the receptive field, the diffusion index and invalid input."""

import math
from functools import partial

import pytest
import torch
from scipy import ndimage
from torch import nn
from torch.testing import assert_close

from cdsr.errors import CdsrError
from cdsr.evaluation.attribution import (
    compute_diffusion_index,
    compute_lam,
    integrate_gradients,
    make_blur_path,
    measure_edge_strength,
    render_lam,
)
from cdsr.maths.resample import resize
from cdsr.models.registry import build

upsample = partial(resize, factor=2)


@pytest.fixture
def lr():
    torch.manual_seed(0)
    return torch.rand(1, 3, 14, 17)


def build_random_model(architecture, **options):
    """A ×2 model in eval mode, with noise added so that no zero-initialised layer hides the others."""
    model = build(architecture, 2, **options).eval()
    for parameter in model.parameters():
        parameter.data += 0.03 * torch.randn_like(parameter)
    return model


@pytest.mark.parametrize(
    "architecture, options",
    [("dwsr-dwa", {"depth": 3, "width": 4}), ("mwcnn", {"widths": [4, 4]}), ("wavecd", {"width": 8})],
)
def test_attributions_add_up_to_the_change_in_edge_strength(lr, architecture, options):
    model = build_random_model(architecture, **options)
    before, after = measure_edge_strength(model(make_blur_path(lr, steps=1)), 9, 6, 8).detach()
    assert_close(compute_lam(model, lr, 9, 6, 8, steps=25).sum(), after - before, rtol=0.005, atol=0)
    assert all(parameter.grad is None for parameter in model.parameters())


def test_integrated_gradients_of_a_quadratic_are_exact_on_any_path():
    path = torch.randn(5, 7, generator=torch.Generator().manual_seed(0))
    assert_close(integrate_gradients(lambda x: x.square().sum(1), path), path[-1] ** 2 - path[0] ** 2)


@pytest.mark.parametrize("radius", [0, 1, 3])
def test_the_support_of_the_map_is_the_receptive_field(lr, radius):
    model = nn.Sequential(nn.Conv2d(3, 12, 2 * radius + 1, padding=radius), nn.PixelShuffle(2)).eval()
    expected = torch.zeros(14, 17, dtype=torch.bool)
    expected[4 - radius : 6 + radius, 7 - radius : 9 + radius] = True  # SR rows 8 to 11, columns 14 to 17
    assert torch.equal(compute_lam(model, lr, 8, 14, 3, steps=3) != 0, expected)


def test_the_path_matches_scipy_and_ends_at_the_image(lr):
    path = make_blur_path(lr, 1.5, 3)
    for image, width in zip(path, (1.5, 1.0, 0.5, 0.0), strict=True):
        expected = ndimage.gaussian_filter(lr[0].numpy(), (0, width, width), mode="mirror", radius=10)
        assert_close(image, torch.from_numpy(expected))
    assert torch.equal(path[-1:], lr)


def test_transposing_the_image_transposes_the_map(lr):
    assert_close(compute_lam(upsample, lr.mT, 3, 9, 6, steps=4), compute_lam(upsample, lr, 9, 3, 6, steps=4).T)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_grad_mode_of_the_caller_does_not_change_the_map(lr, mode):
    expected = compute_lam(upsample, lr, 2, 2, steps=2)
    with mode():
        assert torch.equal(compute_lam(upsample, lr.clone(), 2, 2, steps=2), expected)


def test_a_black_image_gives_a_map_of_zeros_without_nan():
    lam = compute_lam(upsample, torch.zeros(1, 3, 12, 12), 0, 0, steps=2)
    assert not lam.any() and compute_diffusion_index(lam) == 0 and render_lam(lam).max() < 0.02


@pytest.mark.parametrize("active_count", [1, 7, 50])
def test_the_diffusion_index_is_the_percentage_of_equally_used_pixels(active_count):
    lam = -3.0 * (torch.randperm(50, generator=torch.Generator().manual_seed(0)) < active_count)
    assert compute_diffusion_index(lam.view(5, 10)) == pytest.approx(2 * active_count)


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ({"top": -1}, "top=-1"),
        ({"top": 12}, "SR image of 34×28"),
        ({"left": 18}, "left=18"),
        ({"size": 0}, "size=0"),
        ({"steps": 0}, "steps"),
        ({"blur_width": math.nan}, "blur_width"),
        ({"blur_width": 5}, "blur_width"),
        ({"lr": torch.zeros(2, 3, 14, 17)}, "batch of 2"),
        ({"lr": torch.zeros(3, 14, 17)}, "B×C×H×W"),
        ({"model": nn.Dropout()}, "eval"),
    ],
)
def test_invalid_input_raises_an_error_with_its_cause(lr, arguments, cause):
    with pytest.raises(CdsrError, match=cause):
        compute_lam(**({"model": upsample, "lr": lr, "top": 0, "left": 0, "steps": 1} | arguments))
