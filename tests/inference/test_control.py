"""Any scale and size, `deblur` and `denoise`, the value range, and `cdsr inspect`."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import cdsr
from cdsr.cli.main import main
from cdsr.files.samples import load_sample
from cdsr.maths.metrics import psnr
from cdsr.maths.resample import downsample, resize
from cdsr.models.base import SRModel

HR = load_sample("astronaut", 192, (30, 130))


class Bicubic(SRModel):
    halo = 4

    def restore(self, lr, prior):
        return resize(lr, self.scale)


def to_array(image):
    return (255 * image[0]).round().byte().permute(1, 2, 0).numpy()


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.integers(1, 30), st.integers(1, 30), st.floats(1, 16), st.integers(2, 4), st.integers(1, 4))
def test_any_scale_gives_the_rounded_size_whatever_the_tiles(height, width, scale, model_scale, channel_count):
    image = 0.2 + 0.6 * torch.rand(channel_count, height, width, generator=torch.Generator().manual_seed(0))
    tiled, whole = (cdsr.upscale(image, scale, Bicubic(model_scale), tile=tile) for tile in (16, 1000))
    assert whole.shape == (channel_count, int(height * scale + 0.5), int(width * scale + 0.5))
    torch.testing.assert_close(tiled, whole, atol=1e-5, rtol=0)


@pytest.mark.parametrize("model, scale", [("wavecd", 1.5), ("wavecd", 6), ("wavecd", 8), ("wavecd-large", 2)])
def test_other_scales_beat_bicubic(model, scale):
    lr = F.interpolate(HR, scale_factor=1 / scale, mode="bicubic", antialias=True).clamp(0, 1)
    bicubic = F.interpolate(lr, 192, mode="bicubic", antialias=True)
    assert psnr(cdsr.upscale(lr, scale, model), HR, 8) > psnr(bicubic, HR, 8) + 0.3


def test_scale_1_restores_without_enlarging():
    degraded = cdsr.degrade(HR, 1, width=0.8, noise=8)
    assert psnr(cdsr.upscale(degraded, 1), HR) > psnr(degraded, HR) + 2


def test_deblur_and_denoise_are_monotonic():
    blurred, noisy = cdsr.degrade(HR, 4, width=2.4), cdsr.degrade(HR, 4, noise=8)
    sharpness = [cdsr.upscale(blurred, deblur=factor).diff().abs().mean() for factor in (0, 0.5, 1, 1.3)]
    change = [(downsample(cdsr.upscale(noisy, denoise=factor), 4) - noisy).abs().mean() for factor in (0, 1, 2)]
    assert sharpness == sorted(set(sharpness)) and change == sorted(set(change))
    assert sharpness[2] > 1.2 * sharpness[0] and change[1] > 1.5 * change[0]


def test_an_output_past_the_limit_is_refused_before_any_work():
    with pytest.raises(cdsr.CdsrError, match="48000×32000 is past the limit of 1,000 megapixels"):
        cdsr.upscale(np.zeros((2000, 3000), np.uint8), 16)


@pytest.mark.parametrize(
    "dtype, black, white",
    [("u2", 0, 1023), ("u2", 0, 4095), ("u2", 0, 16383), ("u2", 30000, 34000), ("f4", 0, 0.02), ("f4", 0, 1e-5)],
)
def test_a_narrow_range_gains_what_the_full_range_gains(dtype, black, white):
    lr = downsample(HR, 4).clamp(0, 1)
    stored = black + (white - black) * lr[0].permute(1, 2, 0).numpy()
    result = cdsr.upscale((stored.round() if dtype == "u2" else stored).astype(dtype))
    sr = (torch.from_numpy(result.astype("f4")).permute(2, 0, 1)[None] - black) / (white - black)
    assert result.dtype == dtype and psnr(sr, HR, 4) > psnr(cdsr.upscale(lr), HR, 4) - 0.3
    assert dtype == "f4" or black or result.max() <= white


def test_a_dark_8_bit_image_gives_the_same_result_in_any_dtype():
    dark = to_array(cdsr.degrade(HR, 4) / 8)
    expected = cdsr.upscale(dark, precision="float32")
    for stored, white in (dark * np.uint16(257), 65535), (dark / np.float32(255), 1):
        assert np.abs(cdsr.upscale(stored) * (255 / white) - expected).max() < 0.51


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("channel_count", [3, 4])
def test_grey_stored_as_rgb_stays_grey(dtype, channel_count):
    grey = to_array(HR)[60:90, 60:90, :1].astype(dtype)
    grey = grey / 255 if dtype == "f4" else grey
    result = cdsr.upscale(np.dstack([grey] * channel_count), 2.5)
    assert (result[..., :3] == result[..., :1]).all() and result[..., 0].std() > 0


def test_the_command_takes_a_size_and_does_not_confuse_jobs(tmp_path, capsys):
    Image.fromarray(to_array(HR)[:20, :30]).save(source := tmp_path / "a.png")
    command = ["upscale", str(source), "-o", str(tmp_path / "b.png")]
    assert main([*command, "--size", "100x50"]) == main([*command, "--size", "100x50"]) == 0
    assert Image.open(tmp_path / "b.png").size == (100, 50) and "already done" in capsys.readouterr().out
    for other in ["--size", "100x51"], ["--size", "100x50", "--deblur", "0"], ["--scale", "3.5"]:
        assert main([*command, *other]) == 1 and "--overwrite" in capsys.readouterr().err


def test_inspect_reads_back_what_degrade_did(tmp_path, capsys):
    hr = to_array(load_sample("coffee"))
    Image.fromarray(cdsr.degrade(hr, 4, width=3, width2=1.5, angle=90)).save(tmp_path / "blur.png")
    Image.fromarray(cdsr.degrade(hr, 4, noise=10)).save(tmp_path / "noise.png")
    Image.fromarray(cdsr.degrade(hr, 4)).save(tmp_path / "quality.jpg", quality=60)
    (tmp_path / "truncated.png").write_bytes(b"\x89PNG")
    assert main(["inspect", str(tmp_path), "--json"]) == 1
    output = capsys.readouterr()
    blur, noise, jpeg = json.loads(output.out)
    assert "truncated.png" in output.err
    assert (blur["width"], blur["width2"]) == pytest.approx((3, 1.5), abs=0.5) and abs(blur["angle"] - 90) < 10
    assert abs(noise["noise"] - 10) < 1.5 and noise["quality"] == 0 and abs(jpeg["quality"] - 60) < 10
    assert main(["inspect", str(tmp_path / "quality.jpg")]) == 0
    assert f"JPEG quality {jpeg['quality']}" in capsys.readouterr().out
