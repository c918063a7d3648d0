"""The pretrained weights do what their cards promise."""

import io
from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image

import cdsr
from cdsr.files.reading import find_images, read_rgb
from cdsr.maths.degradation import Degradation
from cdsr.maths.metrics import psnr
from cdsr.maths.resample import crop_to_multiple, resize
from cdsr.models.pretrained import list_pretrained

WIDTHS = (0, 1.2, 2.4, 3.6)


@pytest.fixture(autouse=True)
def disable_gradients():
    with torch.no_grad():
        yield


def to_tensor(pixels):
    return torch.from_numpy(np.array(pixels)).permute(2, 0, 1)[None] / 255


def read_images(directory, scale):
    return [crop_to_multiple(to_tensor(read_rgb(path)), scale) for path in find_images(directory)]


@cache
def compute_mean_psnr(name, directory):
    return np.mean([result.psnr for result in cdsr.evaluate(name, directory, width=WIDTHS).results])


def test_cdformer_tiny_reaches_its_minimum_score(shared):
    assert compute_mean_psnr("cdformer-tiny", shared / "data/test/Set5") >= 30.3


@pytest.mark.parametrize("name, expected", [("Set5", 31.86), ("Set14", 28.58), ("BSD100", 27.51)])
def test_wavecd_iso_has_its_published_score(shared, name, expected):
    assert compute_mean_psnr("wavecd-iso", shared / "data/test" / name) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("name", ["Set5", "Set14", "BSD100"])
def test_wavecd_iso_scores_what_its_card_says(shared, name):
    [stated] = [
        score for label, score in cdsr.load("wavecd-iso").card["scores"].items() if label.startswith(f"{name},")
    ]
    assert compute_mean_psnr("wavecd-iso", shared / "data/test" / name) == pytest.approx(
        float(stated.split()[0]), abs=0.01
    )


@pytest.mark.parametrize("name", ["cdformer-tiny", "wavecd-iso"])
def test_the_prior_of_the_sharp_version_costs_half_a_decibel(shared, name):
    model, costs = cdsr.load(name), []
    for hr in read_images(shared / "data/test/Set5", 4):
        sharp, blurred = Degradation.of(4, 0)(hr), Degradation.of(4, 3.6)(hr)
        costs.append(psnr(model(blurred), hr, 4) - psnr(model(blurred, prior=model.estimate_prior(sharp)), hr, 4))
    assert torch.cat(costs).mean() >= 0.5


def compress_jpeg(lr):
    file = io.BytesIO()
    Image.fromarray((lr[0] * 255).round().byte().permute(1, 2, 0).numpy()).save(file, "jpeg", quality=70)
    return to_tensor(Image.open(file))


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("blur, is_compressed, min_gain", [(0, False, 0.9), (0.6, False, 2.4), (0.25, True, 0.5)])
def test_wavecd_beats_bicubic_on_photos_it_has_not_seen(shared, scale, blur, is_compressed, min_gain):
    model, generator, gains = cdsr.load("wavecd", scale), torch.Generator().manual_seed(0), []
    for hr in read_images(shared / "data/val", scale):
        lr = Degradation.of(scale, blur * scale, noise=4 * is_compressed)(hr, generator)
        lr = compress_jpeg(lr) if is_compressed else lr
        gains.append(psnr(model(lr), hr, scale) - psnr(resize(lr, scale), hr, scale))
    assert torch.cat(gains).mean() >= min_gain


WAVECDS = [key for key in list_pretrained() if key[0].startswith("wavecd")]


@pytest.mark.parametrize("name, scale", WAVECDS)
def test_a_crop_of_a_blurred_photo_is_restored_almost_as_well_as_within_the_whole(shared, name, scale):
    model, hr = cdsr.load(name, scale), torch.cat(read_images(shared / "data/val", scale))
    lr, inner = Degradation.of(scale, 0.9 * scale)(hr), (..., *[slice(3 * scale, -3 * scale)] * 2)
    loss = psnr(model(lr)[inner], hr[inner], scale) - psnr(model(lr[..., 3:-3, 3:-3]), hr[inner], scale)
    assert loss.mean() < 0.25


@pytest.mark.parametrize("name, scale", WAVECDS)
def test_a_flat_image_stays_flat(name, scale):
    corners = torch.cartesian_prod(*[torch.tensor([0, 255])] * 3)
    colors = torch.cat([corners, torch.randint(256, (8, 3), generator=torch.Generator().manual_seed(0))]) / 255
    for size in [(1, 1), (3, 20), (40, 40)]:
        flat = colors[..., None, None].expand(-1, -1, *size)
        assert (cdsr.load(name, scale)(flat).clamp(0, 1) - colors[..., None, None]).abs().max() <= 3 / 255


@pytest.mark.parametrize("name, scale", list_pretrained())
def test_loading_and_running_repeat_and_leave_the_random_state_alone(name, scale):
    lr, state = torch.rand(2, 3, 13, 10), torch.get_rng_state()
    assert torch.equal(cdsr.load(name, scale)(lr), cdsr.load(name, scale)(lr))
    assert torch.equal(torch.get_rng_state(), state)


def test_the_files_are_small():
    sizes = {key: path.stat().st_size for key, path in list_pretrained().items()}
    assert sizes["cdformer-tiny", 4] < 4e6 and sum(sizes.values()) < 20e6
    assert cdsr.load("cdformer-tiny").teacher is not None
