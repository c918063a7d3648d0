"""`cdsr.upscale` on images in memory."""

import gc
import io
import weakref

import numpy as np
import pytest
import torch
from PIL import Image

import cdsr
from cdsr import CdsrError
from cdsr.files.samples import load_sample
from cdsr.inference.loading import get_model_family
from cdsr.inference.robust_prior import estimate_robust_prior

CAT = load_sample("cat")[..., 100:112, 150:167]
RGB = (CAT[0].permute(1, 2, 0) * 255).round().byte().numpy()


@pytest.fixture(scope="module")
def model():
    """The plain default model, under the prior that `upscale` estimates."""
    network = cdsr.load("wavecd", 2).requires_grad_(False)
    return lambda lr: network(lr, estimate_robust_prior(network, lr))


@pytest.fixture(scope="module")
def expected(model):
    """What the default model makes of `CAT`, channels last."""
    return model(CAT).clamp(0, 1)[0].permute(1, 2, 0).numpy()


@pytest.mark.parametrize(
    "dtype, white, tolerance",
    [("u1", 255, 0.501), ("u2", 65535, 0.6), (">u2", 65535, 0.6), ("f2", 1, 3e-3), ("f4", 1, 1e-5), ("f8", 1, 1e-5)],
)
def test_an_array_keeps_its_type(dtype, white, tolerance, expected):
    big = cdsr.upscale((RGB * (white / 255)).astype(dtype), 2, precision="float32")
    assert type(big) is np.ndarray and big.dtype == dtype and big.flags.c_contiguous and big.flags.writeable
    assert np.abs(big - expected * white).max() <= tolerance


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (200, 3), (5, 7, 1), (5, 7, 2), (3, 200, 3), (1, 1, 4)])
def test_an_array_keeps_its_channels_at_any_size(shape):
    assert cdsr.upscale(np.full(shape, 99, np.uint8)).shape == (4 * shape[0], 4 * shape[1], *shape[2:])


@pytest.mark.parametrize("name", ["wavecd", "cdformer-tiny", "dwsr-dwa-s1"])
def test_one_pixel_and_a_strip_work_with_every_family(name):
    for height, width in (1, 1), (3, 200):
        assert cdsr.upscale(torch.full((3, height, width), 0.5), model=name).shape == (3, 4 * height, 4 * width)


def test_grey_is_the_mean_of_three_equal_channels(model):
    grey = CAT[0, 1]
    torch.testing.assert_close(cdsr.upscale(grey, 2), model(grey.expand(1, 3, -1, -1))[0].mean(0).clamp(0, 1))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.float16, torch.bfloat16, torch.float64])
def test_a_tensor_keeps_its_type(dtype, expected):
    white = 1 if dtype.is_floating_point else torch.iinfo(dtype).max
    big = cdsr.upscale((torch.from_numpy(RGB).permute(2, 0, 1).double() * (white / 255)).to(dtype), 2)
    assert big.dtype == dtype and big.is_contiguous()
    assert np.abs(big.double().permute(1, 2, 0).numpy() / white - expected).max() < 0.02


def test_each_image_of_a_batch_is_on_its_own():
    batch = torch.cat([CAT, 1 - CAT]).requires_grad_()
    big = cdsr.upscale(batch, 3)
    assert big.shape == (2, 3, 36, 51) and not big.requires_grad
    assert torch.equal(big[1], cdsr.upscale(batch[1], 3))
    arrays = cdsr.upscale(batch.detach().permute(0, 2, 3, 1).numpy(), 3)
    assert np.allclose(arrays, big.permute(0, 2, 3, 1), atol=1e-5)


def test_views_and_read_only_arrays_work_and_are_left_alone():
    view = RGB.copy()[::-1, ::2, ::-1]
    view.flags.writeable = False
    assert np.array_equal(cdsr.upscale(view, 2), cdsr.upscale(view.copy(), 2))
    floats, state = torch.cat([CAT * 2 - 0.2, CAT[:, :1].round()], 1), torch.get_rng_state()
    before = floats.clone()
    assert torch.equal(cdsr.upscale(floats), cdsr.upscale(floats))
    assert torch.equal(floats, before) and torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "I;16", "I;16B", "I", "F"])
def test_a_pil_image_keeps_its_mode(mode):
    pixels = {"I;16": "<u2", "I;16B": ">u2", "I": "i4", "F": "f4"}
    grey = (RGB[..., 1] / (255 if mode == "F" else 1)).astype(pixels.get(mode, "u1"))
    image = Image.fromarray(grey) if mode in pixels else Image.fromarray(RGB).convert(mode)
    big = cdsr.upscale(image, 2)
    assert (image.mode, big.mode, big.size) == (mode, mode, (34, 24))
    assert np.array_equal(big, cdsr.upscale(np.array(image, np.uint16 if mode == "I" else None), 2))


@pytest.mark.parametrize(
    "mode, expected_mode", [("1", "L"), ("P", "RGB"), ("PA", "RGBA"), ("CMYK", "RGB"), ("HSV", "RGB")]
)
def test_a_pil_mode_that_cannot_hold_the_result_is_widened(mode, expected_mode):
    image = Image.fromarray(RGB).convert("P" if mode == "PA" else "RGB").convert(mode)
    big = cdsr.upscale(image, 2)
    assert big.mode == expected_mode and np.array_equal(big, cdsr.upscale(image.convert(expected_mode), 2))


def test_a_pil_image_is_rotated_upright_once_and_keeps_its_profile():
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(RGB).save(file, "PNG", exif=exif, icc_profile=b"profile")
    big = cdsr.upscale(Image.open(file), 2)
    assert np.array_equal(big, cdsr.upscale(np.rot90(RGB, -1), 2))
    assert not big.getexif() and big.info["icc_profile"] == b"profile"


def test_an_animated_pil_image_is_refused():
    Image.fromarray(RGB).save(file := io.BytesIO(), "GIF", save_all=True, append_images=[Image.fromarray(~RGB)])
    with pytest.raises(CdsrError, match="animated"):
        cdsr.upscale(Image.open(file))
    assert cdsr.upscale(Image.open(file).copy()).size == (68, 48)


def test_hidden_colour_has_no_effect():
    alpha = np.uint8(np.random.default_rng(0).choice([0, 0, 90, 255], (12, 17, 1)))
    one, other = (cdsr.upscale(np.dstack([np.where(alpha, RGB, hidden), alpha]), 2) for hidden in (0, ~RGB))
    assert np.array_equal(one, other)
    assert (cdsr.upscale(np.dstack([RGB / 255, np.ones((12, 17))]), 3)[..., 3] == 1).all()


@pytest.mark.parametrize(
    "image, cause",
    [
        (RGB.astype(np.float32), r"must lie in \[0, 1\]"),
        (CAT * 0 - 1, "run from -1 to -1"),
        (np.float32([[0, np.nan]]), "NaN"),
        (torch.tensor([[0, torch.inf]]), "infinite"),
        (np.zeros((3, 8, 8), np.uint8), "ambiguous.*channels last"),
        (torch.zeros(8, 8, 3), "ambiguous.*channels first"),
        (np.zeros((0, 8), np.uint8), "empty"),
        (np.zeros(8, np.uint8), "shape"),
        (np.zeros((8, 8), np.int64), "not int64"),
        (torch.zeros(8, 8, dtype=torch.bool), "not torch.bool"),
        ("photo.jpg", "not str"),
    ],
)
def test_a_bad_image_gets_a_clear_error(image, cause):
    with pytest.raises(CdsrError, match=cause):
        cdsr.upscale(image)


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"scale": 17}, "from 1 to 16, not 17"),
        ({"scale": 0.5}, "from 1 to 16"),
        ({"scale": float("nan")}, "from 1 to 16"),
        ({"scale": "2"}, "from 1 to 16"),
        ({"scale": 2, "size": (40, 40)}, "only one"),
        ({"size": (16, 40)}, "16×40 is not 1 to 16 times 17×12"),
        ({"size": 40}, "width, height"),
        ({"deblur": -1}, "deblur must be"),
        ({"denoise": 0, "model": "cdformer-tiny"}, "not cdformer-tiny"),
        ({"precision": "int8"}, "precision 'int8'"),
        ({"model": "esrgan"}, "unknown model 'esrgan'"),
        ({"model": torch.nn.Identity()}, "scale of Identity is unknown"),
        ({"model": 4}, "not int"),
        ({"device": "abacus"}, "cannot use the device abacus"),
        ({"device": "cuda:99"}, "cannot use the device cuda:99"),
        ({"tile": 0}, "tile size"),
        ({"tile": 2.5}, "tile size"),
    ],
)
def test_a_bad_option_gets_a_clear_error(options, cause):
    with pytest.raises(CdsrError, match=cause):
        cdsr.upscale(RGB, **options)


def test_a_model_of_the_callers_is_not_modified():
    training = cdsr.load("wavecd", 2).train()
    assert np.array_equal(cdsr.upscale(RGB, model=training), cdsr.upscale(RGB, 2, device="cpu")) and training.training


def test_self_ensemble_is_the_mean_of_eight_views(model):
    views = [model(CAT.rot90(k, (2, 3))).rot90(-k, (2, 3)) for k in range(4)]
    views += [model(CAT.flip(3).rot90(k, (2, 3))).rot90(-k, (2, 3)).flip(3) for k in range(4)]
    torch.testing.assert_close(cdsr.upscale(CAT, 2, ensemble=True), torch.stack(views).mean(0).clamp(0, 1))


def test_a_module_is_optimised_once_and_again_after_any_change():
    module = cdsr.load("wavecd", 2)
    before, family = cdsr.upscale(CAT, model=module), get_model_family(module)
    assert get_model_family(module) is family
    module.head.conv.weight.data.copy_(module.head.conv.weight.flip(3))
    with torch.no_grad():
        expected = module(CAT, estimate_robust_prior(module, CAT)).clamp(0, 1)
        torch.testing.assert_close(after := cdsr.upscale(CAT, model=module), expected)
    assert not torch.equal(after, before)
    reference = weakref.ref(module)
    del module
    gc.collect()
    assert reference() is None
