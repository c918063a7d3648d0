"""The encoders and the diffusion estimator: laws that hold for any number of steps, and invalid input."""

import numpy as np
import pytest
import torch

from cdsr.errors import CdsrError
from cdsr.layers.diffusion import Diffusion, compute_posterior_coefficients, make_beta_schedule
from cdsr.layers.prior import ConditionEncoder, TeacherEncoder

STEPS = [1, 2, 4, 8, 50]


@pytest.mark.parametrize("steps", STEPS)
def test_a_reverse_step_with_the_true_prior_matches_the_forward_process(steps):
    _, alpha_bar = make_beta_schedule(steps)
    alpha_bar_previous = np.append(1, alpha_bar[:-1])
    clean_weight, noisy_weight, noise_weight = np.array(compute_posterior_coefficients(steps)).T
    np.testing.assert_allclose(clean_weight + noisy_weight * alpha_bar**0.5, alpha_bar_previous**0.5)
    np.testing.assert_allclose(noisy_weight**2 * (1 - alpha_bar) + noise_weight**2, 1 - alpha_bar_previous, atol=1e-12)
    assert alpha_bar[-1] < 0.0101, "the chain must be able to start from pure noise"


@pytest.mark.parametrize("steps", STEPS)
def test_eval_estimate_ignores_the_batch_and_preserves_the_rng_state(steps):
    torch.manual_seed(0)
    model, c = Diffusion(3, 2, 8, 2, steps).eval(), torch.randn(4, 2)
    state = torch.get_rng_state()
    torch.testing.assert_close(model(c), torch.cat([model(row[None]) for row in c]))
    assert torch.equal(torch.get_rng_state(), state)


def test_the_gradient_goes_back_through_the_whole_chain():
    torch.manual_seed(0)
    z0 = torch.randn(4, 3, requires_grad=True)
    Diffusion(3, 2, 8, 2)(torch.randn(4, 2), z0).sum().backward()
    assert z0.grad.all()


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_teacher_takes_any_size_and_ignores_the_rest_of_the_batch(scale):
    torch.manual_seed(0)
    teacher = TeacherEncoder(scale, 6, 2, 1).eval()
    lr, hr = torch.rand(2, 3, 5, 9), torch.rand(2, 3, 5 * scale, 9 * scale)
    torch.testing.assert_close(teacher(lr, hr)[1:], teacher(lr[1:], hr[1:]))


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda: Diffusion(steps=0), "steps"),
        (lambda: Diffusion(steps=2.5), "steps"),
        (lambda: Diffusion(depth=0), "depth"),
        (lambda: ConditionEncoder(blocks=-1), "blocks"),
        (lambda: TeacherEncoder(4, degradation=False, content=False), "branch"),
        (lambda: TeacherEncoder(4, 2, 2, 0)(torch.rand(1, 3, 4, 4), torch.rand(1, 3, 17, 16)), "16, 16"),
        (lambda: TeacherEncoder(2, 2, 2, 0)(torch.rand(1, 3, 3, 4), torch.rand(1, 3, 6, 8)), "7×7"),
    ],
)
def test_invalid_input_raises_an_error_with_its_cause(call, cause):
    with pytest.raises(CdsrError, match=cause):
        call()
