"""The optimised CDRBs against the plain ones. Each transformation's own check is in its notebook."""

import copy
import random

import pytest
import torch
from torch import nn

import cdsr
from cdsr.fastpath.precision import disable_tf32
from cdsr.fastpath.transformer import optimize_transformer_layers
from cdsr.fastpath.window_attention import FastSpatialAttention, index_subwindows
from cdsr.layers.attention import WindowAttention
from cdsr.layers.cdrb import SpatialAttention

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
WINDOWS = [(2, 8), (4, 4), (3, 9), (1, 5), (1, 1)]
SMALL = {"width": 20, "groups": 2, "blocks": 3, "heads": 4, "window": (4, 8), "prior": 6, "encoder_width": 2}
MODELS = {
    "cdformer": ("cdformer", SMALL),
    "no-prior": ("cdformer-tiny", SMALL | {"content": False, "degradation": False}),
    "wavecd": ("wavecd", {"width": 16, "blocks": 0, "cdrbs": 2, "encoder": 2}),
}


@pytest.fixture(autouse=True)
def use_exact_float32():
    with disable_tf32():
        yield


def sample_sizes(count):
    rng = random.Random(0)
    return [(rng.randint(1, 3), rng.randint(1, 40), rng.randint(1, 40)) for _ in range(count)]


def build_perturbed(key, device="cpu"):
    """A model in eval mode in which no gain is 1, and no weight or bias is 0."""
    torch.manual_seed(0)
    model = cdsr.build(MODELS[key][0], 3, **MODELS[key][1]).eval().requires_grad_(False)
    for value in model.state_dict().values():
        if value.is_floating_point():
            value += 0.03 * torch.randn_like(value)
    return model.to(device)


def optimize_copy(model):
    optimize_transformer_layers(optimized := copy.deepcopy(model))
    return optimized


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("window", WINDOWS)
def test_each_pixel_lies_in_exactly_one_subwindow(window, shifted):
    for batch, height, width in sample_sizes(8):
        subwindows = index_subwindows(WindowAttention(1, window, shifted, 3), (batch, height, width))
        indices = torch.cat([windows.flatten() for windows in subwindows.values()])
        assert torch.equal(indices[indices >= 0].sort().values, torch.arange(batch * height * width))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("window", WINDOWS)
def test_subwindows_match_masked_windows(window, shifted, device):
    torch.manual_seed(0)
    plain = SpatialAttention(12, 4, window, shifted).requires_grad_(False).to(device)
    fast = FastSpatialAttention(plain)
    for size in sample_sizes(8):
        x = torch.randn(*size, 12, device=device)
        torch.testing.assert_close(fast.attend(x), plain.attend(x))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("key", MODELS)
def test_optimized_model_matches_plain_model(key, device):
    plain = build_perturbed(key, device)
    optimized = optimize_copy(plain)
    assert sum(isinstance(layer, FastSpatialAttention) for layer in optimized.modules()) == (
        2 if key == "wavecd" else 4
    )
    for batch, height, width in (1, 1, 1), (3, 9, 21), (1, 101, 90):  # the last is split into row chunks
        lr = torch.rand(batch, 3, height, width, device=device)
        torch.testing.assert_close(optimized(lr), plain(lr))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("key", MODELS)
def test_autocast_is_close_and_does_not_affect_later_calls(key, dtype, device):
    plain, lr = build_perturbed(key, device), torch.rand(1, 3, 33, 40, device=device)
    optimized, expected = optimize_copy(plain), plain(lr)
    with torch.autocast(device, dtype):
        error = (optimized(lr) - expected).norm() / expected.norm()
    assert 0 < error < torch.finfo(dtype).eps
    torch.testing.assert_close(optimized(lr), expected)


def test_caches_survive_inference_mode_copying_and_conversion():
    plain, lr = build_perturbed("cdformer"), torch.rand(1, 3, 35, 31)
    optimized = optimize_copy(plain)
    with torch.inference_mode():
        optimized(lr)
    lr.requires_grad_()
    torch.testing.assert_close(*(torch.autograd.grad(model(lr).mean(), lr) for model in (optimized, plain)))
    lr = lr.detach().double()
    torch.testing.assert_close(copy.deepcopy(optimized).double()(lr), plain.double()(lr), atol=1e-5, rtol=0)


def test_replaced_and_hooked_layers_still_run():
    plain, lr = build_perturbed("cdformer"), torch.rand(1, 3, 9, 12)
    first, second, _ = plain.groups[0].blocks
    first.attn.qkv = nn.Sequential(first.attn.qkv, nn.Tanh())
    second.ffn.fc1.register_forward_hook(lambda _, inputs, output: 2 * output)
    plain.head.insert(3, nn.ReLU())
    torch.testing.assert_close(optimize_copy(plain)(lr), plain(lr))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_cuda_graph_replays_after_the_index_cache_has_been_evicted(dtype):
    optimized, graph = optimize_copy(build_perturbed("cdformer", "cuda")), torch.cuda.CUDAGraph()
    lr = torch.rand(1, 3, 21, 30, device="cuda")
    with torch.autocast("cuda", dtype, enabled=dtype != torch.float32, cache_enabled=False):
        optimized(lr)
        with torch.cuda.graph(graph):
            sr = optimized(lr)
        for height in range(1, 9):
            optimized(torch.rand(1, 3, height, 30, device="cuda"))
        lr.uniform_()
        graph.replay()
        torch.testing.assert_close(sr, optimized(lr), atol=1e-3, rtol=0)


def test_optimizing_and_running_leave_the_random_state_unchanged():
    plain, lr = build_perturbed("cdformer"), torch.rand(1, 3, 17, 43)
    state = torch.get_rng_state()
    optimize_copy(plain)(lr)
    assert torch.equal(torch.get_rng_state(), state)
