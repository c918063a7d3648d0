"""The robust estimator's crops, its candidates, the models that use it, and the script that trains it."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file

import cdsr
from cdsr.files.samples import load_sample, read_sample
from cdsr.inference.robust_prior import RobustEstimator, apply_caution, estimate_robust_prior, select_detailed_crops
from cdsr.maths.degradation import Degradation
from cdsr.models.base import sample_crop_grid
from scripts import train_blur_selector

SIDES = st.integers(1, 12) | st.integers(90, 500)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(SIDES, SIDES)
def test_any_size_gives_as_many_crops_as_the_grid_and_a_finite_prior(height, width):
    image = torch.rand(1, 3, height, width, generator=torch.Generator().manual_seed(0))
    assert select_detailed_crops(image).shape == sample_crop_grid(image, 96, 3).shape[1:]
    assert estimate_robust_prior(cdsr.load("wavecd"), image).isfinite().all()


@pytest.mark.parametrize(("top", "left"), [(5, 5), (230, 770), (570, 310)])
def test_a_small_detail_is_in_a_crop_wherever_it_lies(top, left):
    image = torch.zeros(1, 3, 600, 800)
    image[..., top : top + 20 : 2, left : left + 20] = 1
    assert select_detailed_crops(image).sum() == image.sum()


def test_caution_lowers_the_blur_and_nothing_else():
    prior = Degradation.of(4, 3, 1, 30, noise=8, quality=70).to_vector().expand(9, -1)
    candidates = apply_caution(prior, torch.linspace(0, 1, 9)[:, None])
    assert candidates[0, 0] > prior[0, 0] > 0 > candidates[-1, 0] and (candidates[:, 0].diff() < 0).all()
    assert torch.equal(candidates[0, 1:], prior[0, 1:]) and torch.equal(candidates[:, 3:], prior[:, 3:])
    assert not candidates[-1, 1:3].any()


def test_only_the_pretrained_real_models_use_the_robust_estimator(tmp_path):
    lr = cdsr.degrade(load_sample("cat", 192), 4, width=2)
    robust = [estimate_robust_prior(cdsr.load(name), lr) for name in ("wavecd", "wavecd-large")]
    assert torch.equal(*robust) and not torch.equal(robust[0], cdsr.load("wavecd").estimate_prior(lr))
    tuned = cdsr.train("wavecd", out=tmp_path, init="wavecd", steps=1, batch=2, patch=16, device="cpu")
    for model in tuned.eval(), cdsr.load("wavecd-iso"), cdsr.build("wavecd").eval():
        assert torch.equal(estimate_robust_prior(model, lr), model.estimate_prior(lr))


def test_the_script_writes_an_estimator_that_loads(tmp_path):
    Image.fromarray(read_sample("coffee")).save(tmp_path / "coffee.png")
    path = tmp_path / "estimator.safetensors"
    train_blur_selector.main(["--data", str(tmp_path), "--samples", "24", "--epochs", "1", "--out", str(path)])
    estimator = RobustEstimator().eval()
    estimator.load_state_dict(load_file(path))
    assert estimator(load_sample("cat", 64), 4).isfinite().all()
