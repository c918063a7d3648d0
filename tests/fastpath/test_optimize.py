"""`optimize_for_inference` against the plain model, and the accuracy of reduced precision."""

import copy

import numpy as np
import pytest
import torch

import cdsr
from cdsr.files.reading import find_images, read_tensor
from cdsr.maths.metrics import psnr
from cdsr.maths.resample import crop_to_multiple
from cdsr.models.pretrained import list_pretrained

WAVECD_OPTIONS = [
    {"scale": 3, "thirds": "pairs"},
    {"haar": False, "dwa": False, "equalisers": 0, "prior": "none"},
    {"scale": 2, "cdrbs": 2, "tail": 1, "prior": "images", "equalisers": 1},
]


def build_random_wavecd(options):
    torch.manual_seed(0)
    model = cdsr.build("wavecd", width=16, blocks=1, **options).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.05)
    return model


@torch.no_grad()
@pytest.mark.parametrize("key", [*list_pretrained(), *WAVECD_OPTIONS], ids=str)
def test_the_copy_agrees_with_the_plain_model_and_shares_nothing(key):
    model = build_random_wavecd(key) if isinstance(key, dict) else cdsr.load(*key)
    lr = torch.rand(2, 3, 21, 13, generator=torch.Generator().manual_seed(0))
    expected, optimized = model(lr), cdsr.optimize_for_inference(model)
    assert torch.equal(model(lr), expected)
    for parameter in model.parameters():
        parameter.zero_()
    for batch in slice(2), slice(1):
        torch.testing.assert_close(optimized(lr[batch]), expected[batch], atol=2e-5, rtol=0)
    assert torch.equal(cdsr.optimize_for_inference(optimized)(lr), optimized(lr))


def test_a_reduced_model_follows_its_copy():
    optimized, lr = cdsr.optimize_for_inference(cdsr.load("wavecd"), "bfloat16"), torch.rand(1, 3, 9, 9)
    expected, clone = optimized(lr), copy.deepcopy(optimized)
    optimized.head.conv.weight.zero_()
    assert torch.equal(clone(lr), expected) and expected.dtype == torch.float32


DEFAULTS = [("wavecd", 2), ("wavecd", 3), ("wavecd", 4), ("wavecd-large", 4), ("wavecd-iso", 4), ("cdformer-tiny", 4)]


@pytest.mark.parametrize("name, scale", DEFAULTS)
def test_automatic_precision_is_within_one_level_on_smooth_gradients(name, scale):
    y, x = np.mgrid[0:1:48j, 0:1:64j]
    for gradient in [x, y, (x + y) / 2], [0.8 + 0.1 * x] * 3, [0.3 * np.hypot(x, y), 0.5 + 0.4 * np.sin(5 * x), y**2]:
        image = np.uint8(255 * np.dstack(gradient))
        automatic, exact = (cdsr.upscale(image, scale, name, precision=p) for p in ("auto", "float32"))
        assert np.abs(automatic.astype(int) - exact).max() <= 1


@pytest.mark.parametrize("name, scale", DEFAULTS)
def test_automatic_precision_is_within_0_02_db(shared, name, scale):
    differences = []
    for index, path in enumerate(find_images(shared / "data/val")):
        hr = crop_to_multiple(read_tensor(path), scale)
        lr = cdsr.degrade((255 * hr).round().byte(), scale, width=0.3 * (index % 4) * scale)
        automatic, exact = (cdsr.upscale(lr, scale, name, precision=p) / 255 for p in ("auto", "float32"))
        differences.append(psnr(automatic, hr, scale) - psnr(exact, hr, scale))
    print(f"{name} ×{scale}: {torch.cat(differences).mean():+.4f} dB")
    assert torch.cat(differences).mean().abs() < 0.02


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("avx512_bf16 sse4a", torch.bfloat16),
        ("avx512_bf16 amx_bf16", torch.bfloat16),
        ("avx512_bf16", torch.float32),
        ("avx2 sse4a", torch.float32),
    ],
)
def test_auto_selects_bfloat16_only_where_it_is_faster(monkeypatch, flags, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(flags.split(), True))
    assert cdsr.optimize_for_inference(cdsr.load("wavecd"), "auto").inference_dtype == expected
