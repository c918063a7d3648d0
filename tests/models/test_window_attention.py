"""WaveCD's `attention_windows`."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import cdsr


@pytest.mark.parametrize("prepare", [lambda model: model, cdsr.optimize_for_inference], ids=["plain", "optimized"])
def test_the_output_is_that_of_the_network_that_was_trained(prepare):
    """The file holds every third pixel of the output of the GPU prototype that trained `wavecd-large`."""
    stored = load_file(Path(__file__).parents[1] / "data/window_attention.safetensors")
    with torch.no_grad():
        sr = prepare(cdsr.load("wavecd-large"))(stored["lr"] / 255)
    torch.testing.assert_close(sr[..., ::3, ::3], stored["sr"], atol=1e-5, rtol=0)


@pytest.mark.parametrize("size", [(1, 1), (2, 19), (8, 8), (13, 5)])
def test_any_size_works_and_a_batch_does_not_mix_images(size):
    torch.manual_seed(0)
    model, lr = (
        cdsr.build("wavecd", 2, width=32, blocks=4, attention_windows=[4, 8, 4, 8]).eval(),
        torch.rand(2, 3, *size),
    )
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.05)
    assert model(lr).shape == (2, 3, 2 * size[0], 2 * size[1])
    torch.testing.assert_close(model(lr)[1:], model(lr[1:]))


@pytest.mark.parametrize("options", [{"width": 48}, {"blocks": 1}, {"attention_windows": [0]}])
def test_impossible_options_are_refused(options):
    with pytest.raises(cdsr.CdsrError, match="attention_windows"):
        cdsr.build("wavecd", **{"attention_windows": [8, 8]} | options)
